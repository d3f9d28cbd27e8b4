"""LU, Cholesky, LDL and QR: the factorisations, and what is done with their factors."""

from functools import partial

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.cusolver.request import Request, check, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.translate.mathlib.lapack import cholesky, ldl, lu, qr
from zluda_trace.translate.mathlib.operands import Array, apply_op


def _pivots(r: Request, count: int) -> Array | None:
    return r.vector("ipiv", count, r.index) if r.address("ipiv") else None


@routine("{S,D,C,Z,X}getrf")
def getrf(r: Request) -> Routine:
    m, n = r.size("m"), r.size("n")
    return partial(lu.getrf, a=r.matrix("A", m, n), pivots=_pivots(r, min(m, n)), info=r.info)


@routine("{S,D,C,Z,X}getrs")
def getrs(r: Request) -> Routine:
    n, trans = r.size("n"), r["trans"]
    check("trans", trans in range(3))
    a, b = r.matrix("A", n, n), r.matrix("B", n, r.size("nrhs"))
    return partial(lu.getrs, a=a, pivots=_pivots(r, n), b=b, transpose=trans != 0, conjugate=trans == 2)


@routine("{S,D,C,Z,X}potrf", "{S,D,C,Z}potrfBatched")
def potrf(r: Request) -> Routine:
    return partial(cholesky.potrf, a=r.triangle("A"), info=r.info)


@routine("{S,D,C,Z,X}potrs", "{S,D,C,Z}potrsBatched")
def potrs(r: Request) -> Routine:
    if "batchSize" in r.call:
        check("nrhs", r["nrhs"] == 1)
        r.info = r.info.at(0)  # One for the whole batch.
    return partial(cholesky.potrs, a=r.triangle("A"), b=r.matrix("B", r["n"], r.size("nrhs")))


@routine("{S,D,C,Z}potri")
def potri(r: Request) -> Routine:
    return partial(cholesky.potri, a=r.triangle("A"))


@routine("Xtrtri")
def trtri(r: Request) -> Routine:
    return partial(
        cholesky.trtri, a=r.triangle("A", "unit" if r.choice("diag") else "triangular"), info=r.info
    )


@routine("{S,D,C,Z}sytrf", "Xsytrs")
def indefinite(r: Request) -> Routine:
    a, pivots = r.triangle("A"), _pivots(r, r["n"])
    if pivots is None:
        raise Unsupported("a symmetric factorisation without pivots is not implemented")
    if "B" in r.call:
        return partial(ldl.sytrs, a=a, pivots=pivots, b=r.matrix("B", r["n"], r.size("nrhs")))
    return partial(ldl.sytrf, a=a, pivots=pivots, info=r.info)


@routine("{S,D,C,Z,X}geqrf")
def geqrf(r: Request) -> Routine:
    m, n = r.size("m"), r.size("n")
    return partial(qr.geqrf, a=r.matrix("A", m, n), tau=r.vector("tau", min(m, n), r.dtype))


@routine("{S,D}orgqr", "{C,Z}ungqr")
def orgqr(r: Request) -> Routine:
    m, n, k = map(r.size, "mnk")
    check("n", n <= m)
    check("k", k <= n)
    return partial(qr.orgqr, a=r.matrix("A", m, n), tau=r.vector("tau", k, r.dtype))


@routine("{S,D}ormqr", "{C,Z}unmqr")
def ormqr(r: Request) -> Routine:
    """`c @ q` is the adjoint of the product of their adjoints, from the left."""
    (m, n, k), right = map(r.size, "mnk"), r.choice("side")
    order = n if right else m
    check("trans", r["trans"] in (0, 2 if r.dtype.kind == "c" else 1))
    check("k", k <= order)
    a, tau, c = r.matrix("A", order, k), r.vector("tau", k, r.dtype), r.matrix("C", m, n)
    return partial(qr.ormqr, a=a, tau=tau, c=apply_op(c, right, right), conjugate=bool(r["trans"]) != right)
