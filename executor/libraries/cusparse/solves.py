"""Triangular solves: SpSV, SpSM, `bsrsv2` and `bsrsm2`. They need no analysis."""

from dataclasses import dataclass
from functools import partial

from zluda_trace.executor.libraries.common import create_and_destroy, operation
from zluda_trace.executor.libraries.cusparse.descriptors import INVALID_VALUE, ZERO_PIVOT
from zluda_trace.executor.libraries.cusparse.request import Request, routine
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix
from zluda_trace.translate.mathlib.sparse.triangular import SparseTriangle, solve
from zluda_trace.translate.mathlib.workspace import Workspace


@dataclass
class SolvePlan:
    zero_pivot: int = -1
    """The first row of blocks that was found to have one, in the matrix's own numbering."""

    def note(self, row: int | None, matrix: SparseMatrix) -> None:
        self.zero_pivot = -1 if row is None else row + matrix.base


create_and_destroy(
    SolvePlan, "cusparseSp{SV,SM}_createDescr", "cusparseSp{SV,SM}_destroyDescr", INVALID_VALUE
)
create_and_destroy(SolvePlan, "cusparseCreateBsrs{v,m}2Info", "cusparseDestroyBsrs{v,m}2Info", INVALID_VALUE)


@routine("Sp{SV,SM}_{bufferSize,analysis,solve}")
def generic(r: Request) -> Routine | None:
    plan, known, result = ("spsvDescr", "vecX", "vecY") if "vecX" in r.call else ("spsmDescr", "matB", "matC")
    r.thread.get(SolvePlan, r.call.word(plan), INVALID_VALUE)
    stored, b, x = r.sparse("matA"), r.single(known, r.call.get("opB", 0)), r.single(result)
    a = SparseTriangle(stored.matrix(), stored.upper, stored.unit)
    require(b.shape == x.shape and a.matrix.shape == (x.shape[0], x.shape[0]), INVALID_VALUE)
    if r.call.function.name.endswith("solve"):
        return partial(solve, alpha=r.scalar("alpha"), a=a, op=r.op("opA"), b=b, x=x)
    return None


@routine("{S,D,C,Z}bsrs{v,m}2_{analysis,solve}")
def blocks(r: Request) -> Routine:
    plan, settings = r.thread.get(SolvePlan, r.call.word("info"), INVALID_VALUE), r.legacy("descrA")
    matrix = r.sorted_matrix("bsr", "A", (r.size("mb"), r["mb"])).resized(r.size("nnzb"))
    a, op = SparseTriangle(matrix, bool(settings.FillMode), bool(settings.DiagType)), r.op("transA")

    if "alpha" not in r.call:
        return lambda space: plan.note(a.first_missing_pivot(space), matrix)
    alpha, turn = r.scalar("alpha"), r.call.get("transXY", 0)
    b, x = (
        operation(r.call, r.loose(n, matrix.shape[0], turn), turn) for n in ("BX" if "n" in r.call else "fx")
    )

    def run(space: Workspace) -> None:
        plan.note(a.first_zero_pivot(space), matrix)
        solve(space, alpha, a, op, b, x)

    return run


@handles("cusparseX{bsrsv2,bsrsm2,csrilu02,csric02,bsrilu02,bsric02}_zeroPivot", live_only=True)
def zero_pivot(thread: Thread, call: Call) -> int:
    """A replay does not ask: the answer is a status, and is known only once the solve has been run."""
    r, plan = Request(thread, call), thread.get(SolvePlan, call.word("info"), INVALID_VALUE)
    position = r.count("position")
    submit(
        thread,
        call,
        r.handle.stream,
        lambda space: space.store_exact(position, plan.zero_pivot),
        r.answers,
        True,
    )
    return ZERO_PIVOT if plan.zero_pivot >= 0 else 0
