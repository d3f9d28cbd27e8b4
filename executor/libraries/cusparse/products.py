"""Products and sums: SpMV, SpMM, SDDMM, SpGEMM, `csrgeam2`, `bsrmv` and `bsrmm`."""

from functools import partial

from zluda_trace.executor.libraries.common import WORK_BYTES, create_and_destroy, operation
from zluda_trace.executor.libraries.cusparse.descriptors import INVALID_VALUE, NOT_SUPPORTED
from zluda_trace.executor.libraries.cusparse.request import Request, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.sparse import products
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix
from zluda_trace.translate.mathlib.workspace import Workspace


class ProductPlan:
    """It holds nothing: the product is computed when it is copied out."""


create_and_destroy(ProductPlan, "cusparseSpGEMM_createDescr", "cusparseSpGEMM_destroyDescr", INVALID_VALUE)


def _times_dense(r: Request, a: SparseMatrix, op: str, b: Operand, c: Operand) -> Routine:
    # Some algorithms add into the output with atomics, and so round to its type at each addition.
    precision, alpha, beta = Precision(r.dtype, partial_sums=c.dtype), r.scalar("alpha"), r.scalar("beta")
    return partial(
        products.sparse_product, alpha=alpha, a=a, op_a=r.op(op), b=b, beta=beta, c=c, precision=precision
    )


@routine("Sp{MV,MM}{,_preprocess,_bufferSize}")
def times_dense(r: Request) -> Routine | None:
    known, result = ("vecX", "vecY") if "vecX" in r.call else ("matB", "matC")
    a, b, c = r.sparse("matA").matrix(), r.dense(known, r.call.get("opB", 0)), r.dense(result)
    require((c.shape[1], b.shape[1]) == a.shape[:: -1 if r["opA"] else 1], INVALID_VALUE)
    require(b.shape[2] == c.shape[2] and a.values.shape[0] == b.shape[0] == c.shape[0], INVALID_VALUE)
    work = _times_dense(r, a, "opA", b, c)
    return None if "_" in r.call.function.name else work


@routine("{S,D,C,Z}bsrm{v,m}")
def blocks_times_dense(r: Request) -> Routine:
    require(not r["transA"], INVALID_VALUE)
    (known, result), op = "BC" if "n" in r.call else "xy", r.call.get("transB", 0)
    a = r.sorted_matrix("bsr", "A", (r.size("mb"), r.size("kb" if "n" in r.call else "nb"))).resized(
        r.size("nnzb")
    )
    b, c = r.loose(known, a.shape[1], op).batched(1, 0), r.loose(result, a.shape[0]).batched(1, 0)
    return _times_dense(r, a, "transA", operation(r.call, b, op), c)


@routine("SDDMM{,_preprocess,_bufferSize}")
def sampled(r: Request) -> Routine | None:
    a, b, c = r.dense("matA", r["opA"]), r.dense("matB", r["opB"]), r.sparse("matC").matrix()
    require(a.shape[2] == b.shape[1] and c.shape == (a.shape[1], b.shape[2]), INVALID_VALUE)
    require({a.shape[0], b.shape[0]} <= {1, c.values.shape[0]}, INVALID_VALUE)
    alpha, beta, precision = r.scalar("alpha"), r.scalar("beta"), Precision(r.dtype)
    work = partial(products.sampled_product, alpha=alpha, a=a, b=b, beta=beta, c=c, precision=precision)
    return None if "_" in r.call.function.name else work


@routine("SpGEMM_{workEstimation,estimateMemory,compute,copy}")
def times_sparse(r: Request) -> Routine | None:
    """Each step but the last is called twice: without work space to learn its size, and then with it."""
    r.thread.get(ProductPlan, r.call.word("spgemmDescr"), INVALID_VALUE)
    result = r.sparse("matC")
    a, b, c = r.sparse("matA").matrix(), r.sparse("matB").matrix(), result.matrix()
    require(not (r["opA"] or r["opB"]) and a.layout == b.layout == c.layout == "csr", NOT_SUPPORTED)
    require(a.shape[1] == b.shape[0] and c.shape == (a.shape[0], b.shape[1]), INVALID_VALUE)
    if r.call.function.name.endswith("copy"):
        alpha, beta, precision = r.scalar("alpha"), r.scalar("beta"), Precision(r.dtype)
        return partial(products.multiply_sparse, alpha=alpha, a=a, b=b, beta=beta, c=c, precision=precision)
    for slot in r.call.function.pointees:
        if slot.name.startswith("bufferSize"):
            r.call.set(slot.name, WORK_BYTES)
    r.waits = bool(r.call.get("externalBuffer2"))

    def count(space: Workspace) -> None:
        result.count = len(products.product_places(space, a, b)[1])

    return count if r.waits else None


@routine("Xcsrgeam2Nnz", "{S,D,C,Z}csrgeam2")
def add(r: Request) -> Routine:
    shape = r.size("m"), r.size("n")
    a, b = (r.sorted_matrix("csr", letter, shape).resized(r.size(f"nnz{letter}")) for letter in "AB")
    c = r.sorted_matrix("csr", "C", shape)
    if "alpha" in r.call:
        return partial(products.add_sparse, alpha=r.scalar("alpha"), a=a, beta=r.scalar("beta"), b=b, c=c)
    total = r.count("nnzTotalDevHostPtr")

    def count(space: Workspace) -> None:
        places, _ = products.sum_places(space, a, b)
        c.store_offsets(space, places)
        space.store_exact(total, len(places[0]))

    return count
