"""Matrix-vector routines. A name's first two letters give the matrix's kind and its storage."""

from functools import partial

from zluda_trace.executor.libraries.common import operation
from zluda_trace.executor.libraries.cublas.request import INVALID_VALUE, Request, routine
from zluda_trace.executor.libraries.on_device import multiplying
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.fused import FusedProduct
from zluda_trace.translate.mathlib.matrices import Term, multiply, solve
from zluda_trace.translate.mathlib.operands import HostValue, Operand, apply_op
from zluda_trace.translate.mathlib.structures import Band, Packed
from zluda_trace.translate.mathlib.vectors import copy


def _band(r: Request, rows: int, columns: int, below: int, above: int) -> Band:
    require(r["lda"] > below + above, INVALID_VALUE)
    return Band(r.call.word("A"), r.dtype("A"), rows, columns, below, above, r["lda"])


def _packed(r: Request) -> Packed:
    return Packed(r.call.word("AP"), r.dtype("AP"), r.size("n"), r.choice("uplo"))


def _square(r: Request) -> Operand:
    n = r.size("n")
    if "AP" in r.call:
        return r.half(_packed(r))
    if "k" in r.call:
        return r.half(_band(r, n, n, *((0, r.size("k")) if r.choice("uplo") else (r.size("k"), 0))))
    return r.half(r.matrix("A", n, n))


def _times_vector(r: Request, a: Operand, lenient: bool = False) -> Routine | None:
    rows, columns = a.shape[-2:]
    x, y = r.vector("x", columns, zero_step=lenient), r.vector("y", rows)
    term = Term(r.scalar("alpha"), a, x, skipped_at_zero=r.stem.startswith("gemv"))
    beta, precision = r.scalar("beta"), r.precision(a.dtype)
    work: Routine = partial(multiply, terms=[term], beta=beta, c=y, precision=precision)
    if r.stem.startswith("gemv"):
        work = multiplying(work, [FusedProduct([term.alpha], a, x, [beta], y, y, precision)])
    return work if columns else None


@routine("{S,D,C,Z}gemv", "{S,D,C,Z,HSH,HSS,TST,TSS}gemv{,Strided}Batched")
def gemv(r: Request) -> Routine | None:
    """cuBLAS 13.1 lets through sizes and steps that its manual forbids. So do we, if the recording did."""
    lenient = r.thread.recorded != INVALID_VALUE
    m, n = (max(r[name], 0) if lenient else r.size(name) for name in "mn")
    return _times_vector(r, operation(r.call, r.matrix("A", m, n), r["trans"]), lenient)


@routine("{S,D,C,Z}gbmv")
def gbmv(r: Request) -> Routine | None:
    return _times_vector(r, operation(r.call, _band(r, *map(r.size, ("m", "n", "kl", "ku"))), r["trans"]))


@routine("{S,D,C,Z}symv", "{S,D}s{b,p}mv", "{C,Z}h{e,b,p}mv")
def symv(r: Request) -> Routine | None:
    return _times_vector(r, _square(r))


@routine("{S,D,C,Z}t{r,b,p}{mv,sv}")
def triangular(r: Request) -> Routine:
    a, x = operation(r.call, _square(r), r["trans"]), r.vector("x", r["n"])
    one, precision = HostValue.of(1, x.dtype), r.precision(x.dtype)
    if r.stem.endswith("mv"):
        return partial(multiply, terms=[Term(one, a, x)], beta=HostValue(x.dtype), c=x, precision=precision)
    upper = r.choice("uplo") != bool(r["trans"])
    return partial(solve, alpha=one, a=a, upper=upper, b=x, left=True, precision=precision)


def _update(r: Request, a: Operand, *terms: Term) -> Routine:
    return partial(multiply, terms=terms, beta=HostValue.of(1, a.dtype), c=a, precision=r.precision(a.dtype))


@routine("{S,D}ger", "{C,Z}ger{u,c}")
def ger(r: Request) -> Routine:
    m, n = r.size("m"), r.size("n")
    row = apply_op(r.vector("y", n), conjugate=r.stem == "gerc")
    return _update(r, r.matrix("A", m, n), Term(r.scalar("alpha"), r.vector("x", m), row))


@routine("{S,D,C,Z}syr{,2}", "{S,D}spr{,2}", "{C,Z}h{e,p}r{,2}")
def syr(r: Request) -> Routine:
    a, alpha, x, hermitian = _square(r), r.scalar("alpha"), r.vector("x", r["n"]), r.stem[0] == "h"
    if "y" not in r.call:
        return _update(r, a, Term(alpha, x, apply_op(x, conjugate=hermitian)))
    y = r.vector("y", r["n"])
    mirrored = Term(alpha, y, apply_op(x, conjugate=hermitian), conjugate_alpha=hermitian)
    return _update(r, a, Term(alpha, x, apply_op(y, conjugate=hermitian)), mirrored)


@routine("{S,D,C,Z}{tpttr,trttp}")
def repack(r: Request) -> Routine:
    packed, full = _packed(r), r.half(r.matrix("A", r["n"], r["n"]), "triangular")
    return partial(copy, x=packed, y=full) if r.stem == "tpttr" else partial(copy, x=full, y=packed)
