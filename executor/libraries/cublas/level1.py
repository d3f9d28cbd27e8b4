"""Vector routines. They refuse nothing: a length below one, or a step that makes no sense, is no work."""

from functools import partial
from typing import Any

from zluda_trace.executor.libraries.cublas.request import Request, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.translate.mathlib import vectors
from zluda_trace.translate.mathlib.operands import Operand


def _pair(r: Request) -> dict[str, Any]:
    return {name: r.vector(name, max(r["n"], 0), zero_step=True) for name in "xy"}


def _single(r: Request) -> Operand:
    return r.vector("x", max(r["n"], 0) if r["incx"] > 0 else 0, zero_step=True)


@routine("{S,D,C,Z}copy", "CopyEx")
def copy(r: Request) -> Routine:
    return partial(vectors.copy, **_pair(r))


@routine("{S,D,C,Z}swap", "SwapEx")
def swap(r: Request) -> Routine:
    return partial(vectors.swap, **_pair(r))


@routine("{S,D,C,Z,Cs,Zd}scal", "ScalEx")
def scal(r: Request) -> Routine:
    return partial(vectors.scal, alpha=r.scalar("alpha"), x=_single(r))


@routine("{S,D,C,Z}axpy", "AxpyEx")
def axpy(r: Request) -> Routine:
    return partial(vectors.axpy, alpha=r.scalar("alpha"), **_pair(r))


@routine("{S,D}dot", "{C,Z}dot{u,c}", "Dot{,c}Ex")
def dot(r: Request) -> Routine:
    return partial(vectors.dot, **_pair(r), result=r.result(), conjugate="otc" in r.stem)


@routine("{S,D,Sc,Dz}nrm2", "Nrm2Ex")
def nrm2(r: Request) -> Routine:
    return partial(vectors.nrm2, x=_single(r), result=r.result())


@routine("{S,D,Sc,Dz}asum", "AsumEx")
def asum(r: Request) -> Routine:
    return partial(vectors.asum, x=_single(r), result=r.result())


@routine("I{s,d,c,z}a{max,min}", "Ia{max,min}Ex")
def extreme(r: Request) -> Routine:
    return partial(vectors.extreme, x=_single(r), result=r.result(), greatest="max" in r.stem)


@routine("{S,D,C,Z,Cs,Zd}rot", "RotEx")
def rot(r: Request) -> Routine:
    return partial(vectors.rot, **_pair(r), c=r.scalar("c"), s=r.scalar("s"))


@routine("{S,D}rotm")
def rotm(r: Request) -> Routine:
    return partial(vectors.rotm, **_pair(r), param=r.scalar("param", shape=(5,)))


@routine("{S,D,C,Z}rotg")
def rotg(r: Request) -> Routine:
    a, b = (r.result(name, read=True) for name in "ab")
    return partial(vectors.rotg, a=a, b=b, c=r.result("c"), s=r.result("s"))


@routine("{S,D}rotmg")
def rotmg(r: Request) -> Routine:
    d1, d2, x1 = (r.result(name, read=True) for name in ("d1", "d2", "x1"))
    return partial(vectors.rotmg, d1=d1, d2=d2, x1=x1, y1=r.scalar("y1"), param=r.result("param", (5,), True))
