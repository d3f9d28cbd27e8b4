"""Matrix-matrix routines other than GEMM, and the batched factorisations."""

from functools import partial

from zluda_trace.executor.libraries.common import operation
from zluda_trace.executor.libraries.cublas.request import INVALID_VALUE, NOT_SUPPORTED, Request, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib import matrices
from zluda_trace.translate.mathlib.dtypes import I32
from zluda_trace.translate.mathlib.lapack import lu, qr
from zluda_trace.translate.mathlib.matrices import Term, multiply
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, PointerBatch, apply_op
from zluda_trace.translate.mathlib.workspace import Workspace

LARGEST_MATINV = 32


def _multiply(r: Request, c: Operand, *terms: Term) -> Routine:
    beta = r.scalar("beta") if "beta" in r.call else HostValue(c.dtype)
    eager = [term._replace(skipped_at_zero=False) for term in terms]
    return partial(multiply, terms=eager, beta=beta, c=c, precision=r.precision(c.dtype, tensor_cores=True))


def _sided(r: Request) -> tuple[Operand, Operand]:
    """The square matrix A, which stands on the given side of B; and B."""
    m, n = r.size("m"), r.size("n")
    order = n if r.choice("side") else m
    return operation(r.call, r.half(r.matrix("A", order, order)), r.call.get("trans", 0)), r.matrix("B", m, n)


@routine("{S,D,C,Z}{symm,trmm}", "{C,Z}hemm")
def symm(r: Request) -> Routine:
    a, b = _sided(r)
    left, right = (b, a) if r["side"] else (a, b)
    return _multiply(r, r.matrix("C", r["m"], r["n"]), Term(r.scalar("alpha"), left, right))


@routine("{S,D,C,Z}trsm{,Batched}")
def trsm(r: Request) -> Routine:
    a, b = _sided(r)
    upper, precision = r.choice("uplo") != bool(r["trans"]), r.precision(b.dtype, tensor_cores=True)
    alpha = r.scalar("alpha")
    return partial(
        matrices.solve, alpha=alpha, a=a, upper=upper, b=b, left=not r["side"], precision=precision
    )


@routine("{S,D,C,Z}syr{k,2k,kx}", "{C,Z}her{k,2k,kx}")
def rank_k(r: Request) -> Routine:
    n, k, hermitian = r.size("n"), r.size("k"), r.stem[0] == "h"
    trans = r["trans"]
    require(trans in range(3), INVALID_VALUE)
    trans = trans and 1 + hermitian
    alpha, a = r.scalar("alpha"), r.matrix("A", n, k, trans)
    b = r.matrix("B", n, k, trans) if "B" in r.call else a
    terms = [Term(alpha, a, apply_op(b, conjugate=hermitian))]
    if r.stem.endswith("2k"):
        terms.append(Term(alpha, b, apply_op(a, conjugate=hermitian), conjugate_alpha=hermitian))
    return _multiply(r, r.half(r.matrix("C", n, n)), *terms)


@routine("{S,D,C,Z}geam")
def geam(r: Request) -> Routine:
    m, n = r.size("m"), r.size("n")
    a, b, c = r.matrix("A", m, n, r["transa"]), r.matrix("B", m, n, r["transb"]), r.matrix("C", m, n)
    return partial(matrices.geam, alpha=r.scalar("alpha"), a=a, beta=r.scalar("beta"), b=b, c=c)


@routine("{S,D,C,Z}dgmm")
def dgmm(r: Request) -> Routine:
    m, n, right = r.size("m"), r.size("n"), r.choice("mode")
    x = apply_op(r.vector("x", n if right else m, zero_step=True), transpose=right)
    return partial(matrices.dgmm, a=r.matrix("A", m, n), x=x, c=r.matrix("C", m, n))


def _pivots(r: Request, name: str) -> Array | None:
    address = r.call.word(name)
    return Array(address, I32, (r["batchSize"], r["n"]), (r["n"], 1)) if address else None


@routine("{S,D,C,Z}{getrf,getri,matinv}Batched")
def factor(r: Request) -> Routine | None:
    n = r.size("n")
    a, info = r.matrix("A", n, n), Array(r.call.word("info"), I32, (r["batchSize"],), (1,))
    work: Routine
    if "Ainv" in r.call:
        require(n <= LARGEST_MATINV, INVALID_VALUE)
        work = partial(lu.matinv, a=a, c=r.matrix("Ainv", n, n), info=info)
    elif "C" in r.call:
        work = partial(lu.getri, a=a, pivots=_pivots(r, "P"), c=r.matrix("C", n, n), info=info)
    else:
        work = partial(lu.getrf, a=a, pivots=_pivots(r, "P"), info=info)
    return work if a.size else None


@routine("{S,D,C,Z}getrsBatched")
def getrs(r: Request) -> Routine:
    n, trans = r.size("n"), r["trans"]
    require(trans in range(3), INVALID_VALUE)
    a, b, pivots = r.matrix("A", n, n), r.matrix("B", n, r.size("nrhs")), _pivots(r, "devIpiv")
    r.call.set("info", 0)

    def run(space: Workspace) -> None:
        if b.size:
            lu.getrs(space, a, pivots, b, trans != 0, trans == 2)

    return run


@routine("{S,D,C,Z}geqrfBatched")
def geqrf(r: Request) -> Routine | None:
    m, n = r.size("m"), r.size("n")
    a = r.matrix("A", m, n)
    tau = PointerBatch(r.call.word("TauArray"), a.shape[0], Array(0, a.dtype, (min(m, n),), (1,)))
    r.call.set("info", 0)
    return partial(qr.geqrf, a=a, tau=tau) if a.size else None


@routine("{S,D,C,Z}gelsBatched")
def gels(r: Request) -> Routine | None:
    m, n = r.size("m"), r.size("n")
    require(m >= n and not r["trans"], NOT_SUPPORTED)
    a, c, address = r.matrix("A", m, n), r.matrix("C", m, r.size("nrhs")), r.call.word("devInfoArray")
    info = Array(address, I32, a.shape[:1], (1,)) if address else HostValue(I32, shape=a.shape[:1])
    r.call.set("info", 0)
    return partial(qr.gels, a=a, c=c, info=info) if a.size and c.size else None
