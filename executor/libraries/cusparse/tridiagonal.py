"""The tridiagonal solvers. All of them pivot here."""

from functools import partial

from zluda_trace.executor.libraries.cusparse.descriptors import INVALID_VALUE
from zluda_trace.executor.libraries.cusparse.request import Request, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.sparse.tridiagonal import solve

_FEWEST_ROWS = 3


def _system(r: Request, batch: int, strides: tuple[int, int], b: Array) -> Routine:
    diagonals = [Array(r.call.word(name), r.dtype, (batch, r["m"]), strides) for name in ("dl", "d", "du")]
    return partial(solve, diagonals=diagonals, b=b)


def _batch(r: Request, strides: tuple[int, int]) -> Routine:
    count = r.size("batchCount")
    return _system(r, count, strides, Array(r.call.word("x"), r.dtype, (count, r["m"], 1), (*strides, 0)))


@routine("{S,D,C,Z}gtsv2{,_nopivot}")
def single(r: Request) -> Routine:
    require(r["m"] >= _FEWEST_ROWS, INVALID_VALUE)
    return _system(r, 1, (0, 1), r.loose("B", r["m"]).batched(1, 0))


@routine("{S,D,C,Z}gtsv2StridedBatch")
def strided(r: Request) -> Routine:
    require(_FEWEST_ROWS <= r["m"] <= r["batchStride"], INVALID_VALUE)
    return _batch(r, (r["batchStride"], 1))


@routine("{S,D,C,Z}gtsvInterleavedBatch")
def interleaved(r: Request) -> Routine:
    require(r["m"] >= 1 and r["algo"] in range(3), INVALID_VALUE)
    return _batch(r, (1, r["batchCount"]))
