"""The GEMM family, and the compute types that cuBLASLt shares with it."""

from collections.abc import Sequence
from dataclasses import replace

from zluda_trace.executor.libraries.common import operation, scalar
from zluda_trace.executor.libraries.cublas.request import (
    INVALID_VALUE,
    NO_REDUCED_REDUCTION,
    NOT_SUPPORTED,
    Request,
    routine,
)
from zluda_trace.executor.libraries.on_device import multiplying
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib import hipblas
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64, I8, I32, U64, DType
from zluda_trace.translate.mathlib.fused import FusedProduct
from zluda_trace.translate.mathlib.matrices import Term
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, PointerBatch
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace

COMPUTE_32F = 68
COMPUTE_TYPES = {
    64: Precision(F16), 65: Precision(F16), COMPUTE_32F: Precision(F32), 69: Precision(F32),
    70: Precision(F64), 71: Precision(F64), 72: Precision(I32), 73: Precision(I32),
    74: Precision(F32, "f16"), 75: Precision(F32, "bf16"), 77: Precision(F32, "tf32"),
    78: Precision(F32, slack=2),
}  # fmt: skip
"""By `cublasComputeType_t`."""
_OLD_COMPUTE_TYPES = {0: COMPUTE_32F, 4: COMPUTE_32F, 1: 70, 5: 70, 2: 64, 10: 72}
"""Before CUDA 11 the compute type was a `cudaDataType`, and cuBLAS still takes one."""
_TYPES = {
    F16: {(F16, F16)},
    F32: {(F32, F32), (C64, C64), (F16, F16), (BF16, BF16), (F16, F32), (BF16, F32), (I8, F32)},
    F64: {(F64, F64), (C128, C128)},
    I32: {(I8, I32)},
}
"""For each accumulator: the types that A and B may have, with that of C."""
_TENSOR_OP_ALGORITHMS = range(99, 116)


def _precision(r: Request) -> tuple[Precision, DType]:
    """How the product is computed, and the type of alpha and beta."""
    a, b, c = map(r.dtype, "ABC")
    if "computeType" in r.call:
        code = _OLD_COMPUTE_TYPES.get(r["computeType"], r["computeType"])
        require(code in COMPUTE_TYPES, NOT_SUPPORTED)
        precision = COMPUTE_TYPES[code]
        if code == COMPUTE_32F:
            precision = r.precision(F32, tensor_cores=True)
            if r.call.get("algo") in _TENSOR_OP_ALGORITHMS and not precision.shortened:
                precision = replace(precision, shortened="f16")
        scalars = c if c.kind == "c" else precision.accumulator
    else:
        scalars = r.dtype("alpha" if "alpha" in r.call else "alpha_array")
        precision = Precision(F16) if scalars == F16 else r.precision(scalars, tensor_cores=True)
    accumulator = {C64: F32, C128: F64}.get(precision.accumulator, precision.accumulator)
    require(a == b and (a, c) in _TYPES[accumulator], NOT_SUPPORTED)
    return replace(precision, partial_sums=None if r.handle.math_mode & NO_REDUCED_REDUCTION else c), scalars


@routine(
    "{S,D,C,Z,H}gemm{,Batched,StridedBatched}",
    "{C,Z}gemm3m",
    "Cgemm3m{Batched,StridedBatched,Ex}",
    "{S,C}gemmEx",
    "Gemm{,Batched,StridedBatched}Ex",
)
def gemm(r: Request) -> Routine:
    m, n, k = map(r.size, "mnk")
    a, b, c = r.matrix("A", m, k, r["transa"]), r.matrix("B", k, n, r["transb"]), r.matrix("C", m, n)
    precision, scalars = _precision(r)
    term = Term(r.scalar("alpha", scalars), a, b, skipped_at_zero=not isinstance(c, PointerBatch))
    return _products([(term, r.scalar("beta", scalars), c)], precision)


@routine("{S,D}gemmGroupedBatched", "GemmGroupedBatchedEx")
def grouped(r: Request) -> Routine:
    """Each group is a batch of its own shape. The three tables run through all the groups."""
    count, call = r.size("group_count"), r.call
    require(not r.handle.pointer_mode, NOT_SUPPORTED)
    precision, scalars = _precision(r)
    alphas, betas = (scalar(r.thread, call, f"{n}_array", scalars, shape=(count,)) for n in ("alpha", "beta"))
    assert isinstance(alphas, HostValue) and isinstance(betas, HostValue)
    columns = [
        call[f"{name}_array"] or () for name in ("transa", "transb", "m", "n", "k", "lda", "ldb", "ldc")
    ]
    require(all(len(column) == count for column in (*columns, call["group_size"] or ())), INVALID_VALUE)
    products, first = [], 0
    for group, (transa, transb, m, n, k, lda, ldb, ldc) in enumerate(zip(*columns, strict=True)):
        size, matrices = call["group_size"][group], []
        require(min(m, n, k, size) >= 0, INVALID_VALUE)
        for name, shape, trans, leading in (
            ("A", (m, k), transa, lda),
            ("B", (k, n), transb, ldb),
            ("C", (m, n), 0, ldc),
        ):
            rows, across = shape[::-1] if trans else shape
            require(leading >= max(rows, 1), INVALID_VALUE)
            table = call.word(f"{name}array") + first * U64.itemsize
            member = Array.matrix(0, r.dtype(name), rows, across, leading)
            matrices.append(operation(call, PointerBatch(table, size, member), trans))
        alpha, beta = (HostValue.of(factors.values[group], scalars) for factors in (alphas, betas))
        products.append((Term(alpha, matrices[0], matrices[1]), beta, matrices[2]))
        first += size

    return _products(products, precision)


def _products(products: Sequence[tuple[Term, Operand, Operand]], precision: Precision) -> Routine:
    """Each has its term, its beta and its c."""

    def run(space: Workspace) -> None:
        for product in products:
            hipblas.gemm(space, *product, precision)

    jobs = [
        FusedProduct(
            [term.alpha], term.a, term.b, [beta], c, c, precision, skipped_at_zero=term.skipped_at_zero
        )
        for term, beta, c in products
    ]
    return multiplying(run, jobs)
