"""Eigenproblems and singular value decompositions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import data_type
from zluda_trace.executor.libraries.cusolver.request import INVALID_VALUE, Request, check, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.dtypes import I32, Values, real_part
from zluda_trace.translate.mathlib.lapack import spectral
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, apply_op

ALL, BY_PLACE, BY_VALUE = 1001, 1002, 1003
LARGEST_JACOBI_BATCH = 32
_SQUARED_TOLERANCE = 2.0**-26
"""`gesvda` works on the square of its matrix, in doubles, and so keeps half their digits."""


@routine("{Ssy,Dsy,Che,Zhe}{evd,evj,evjBatched,gvd,gvj}", "Xsyev{d,Batched}")
def symmetric(r: Request) -> Routine:
    a, w, vectors = r.triangle("A", "hermitian"), r.vector("W", r["n"], real_part(r.dtype)), r.choice("jobz")
    if "B" not in r.call:
        return partial(spectral.syevd, a=a, w=w, vectors=vectors, info=r.info, method=r.method())
    check("itype", r["itype"] in (1, 2, 3))
    form, b = r["itype"], r.triangle("B")
    return partial(spectral.sygvd, form=form, a=a, b=b, w=w, vectors=vectors, info=r.info, method=r.method())


def _range(r: Request) -> Callable[[Values], Values]:
    """Which of the sorted eigenvalues are wanted: all, those at some places from 1, or those in (vl, vu]."""
    check("range", r["range"] in (ALL, BY_PLACE, BY_VALUE))
    if r["range"] == BY_VALUE:
        low, high = (_limit(r, name) for name in ("vl", "vu"))
        check("vu", low < high)
        return lambda values: (low < values) & (values <= high)
    first, last = (r["il"], r["iu"]) if r["range"] == BY_PLACE else (1, r["n"])
    check("il", 1 <= first <= max(r["n"], 1))
    check("iu", min(first, r["n"]) <= last <= r["n"])
    return lambda values: np.isin(np.arange(1, len(values) + 1), range(first, last + 1))


def _limit(r: Request, name: str) -> float:
    if r.index == I32:
        return float(r.call[name])
    check(name, data := r.call.arguments.inputs.get(name))
    return float(HostValue(real_part(r.dtype), data).values)


@routine("{Ssy,Dsy,Che,Zhe,Xsy}evdx")
def part_of_spectrum(r: Request) -> Routine:
    a, w, wanted = r.triangle("A", "hermitian"), r.vector("W", r["n"], real_part(r.dtype)), _range(r)
    assert isinstance(a.inner, Array)
    count = r.answers["meig" if "meig" in r.call else "meig64"] = HostValue(r.index)
    vectors = a.inner if r.choice("jobz") else None
    return partial(spectral.syevdx, a=a, wanted=wanted, w=w, vectors=vectors, count=count, info=r.info)


@routine("Xgeev")
def general(r: Request) -> Routine:
    if r.choice("jobvl"):
        raise Unsupported("left eigenvectors are not implemented")
    n, dtype = r.size("n"), data_type(r["dataTypeW"])
    require(dtype == r.dtype or real_part(dtype) == r.dtype, INVALID_VALUE)
    w = r.vector("W", n if dtype.kind == "c" else 2 * n, dtype)
    vectors = r.matrix("VR", n, n) if r.choice("jobvr") else None
    return partial(spectral.geev, a=r.matrix("A", n, n), w=w, vectors=vectors, info=r.info)


def _decompose(r: Request, rank: int, u: Operand | None, v: Operand | None) -> Routine:
    a, s, method = r.matrix("A", r["m"], r["n"]), r.vector("S", rank, real_part(r.dtype)), r.method()
    if "rank" in r.call:
        method = spectral.Method(_SQUARED_TOLERANCE)
    # These tell how far each library's own answer is from exact, so a replay does not compare them.
    for name, nothing in (("h_R_nrmF", [0.0] * r.batch), ("h_err_sigma", 0.0)):
        if name in r.call:
            r.call.set(name, nothing)
    return partial(spectral.gesvd, a=a, s=s, u=u, v=v, info=r.info, method=method)


@routine("{S,D,C,Z,X}gesvd")
def gesvd(r: Request) -> Routine:
    """A job is `A` for all vectors, `S` for the first ones, `O` for those in place of A, or `N` for none."""
    m, n, left, right = r.size("m"), r.size("n"), chr(r["jobu"] & 0xFF), chr(r["jobvt"] & 0xFF)
    check("jobu", left in "ASON")
    check("jobvt", right in "ASON" and left + right != "OO")
    check("m", m >= n)
    u = None if left == "N" else r.matrix("A" if left == "O" else "U", m, m if left == "A" else n)
    v = None if right == "N" else apply_op(r.matrix("A" if right == "O" else "VT", n, n), conjugate=True)
    return _decompose(r, n, u, v)


@routine("{S,D,C,Z}gesvdj{,Batched}", "Xgesvdp", "{S,D,C,Z}gesvdaStridedBatched")
def gesvdj(r: Request) -> Routine:
    m, n = r.size("m"), r.size("n")
    rank = r.call.get("rank", min(m, n))
    if "rank" in r.call:
        check("rank", 0 < rank <= n)
        check("m", m >= n)
    elif "batchSize" in r.call:
        check("m", m <= LARGEST_JACOBI_BATCH)
        check("n", n <= LARGEST_JACOBI_BATCH)
    if not r.choice("jobz"):
        return _decompose(r, rank, None, None)
    thin = "rank" in r.call or r.call.get("econ")
    return _decompose(r, rank, r.matrix("U", m, rank if thin else m), r.matrix("V", n, rank if thin else n))
