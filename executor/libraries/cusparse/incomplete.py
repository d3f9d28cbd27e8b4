"""The incomplete factorisations `ilu02` and `ic02`, of CSR and BSR matrices."""

from dataclasses import dataclass

from zluda_trace.executor.libraries.common import create_and_destroy, scalar
from zluda_trace.executor.libraries.cusparse.descriptors import INVALID_VALUE
from zluda_trace.executor.libraries.cusparse.request import Request, routine
from zluda_trace.executor.libraries.cusparse.solves import SolvePlan
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.registry import handles
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import F64
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.sparse.incomplete import LU, Cholesky, Factorisation, factorise
from zluda_trace.translate.mathlib.sparse.triangular import SparseTriangle
from zluda_trace.translate.mathlib.workspace import Workspace


@dataclass
class FactorPlan(SolvePlan):
    boost: tuple[Operand, Operand] | None = None
    """The largest pivot to replace, and what with."""


create_and_destroy(
    FactorPlan,
    "cusparseCreate{Csr,Bsr}{ilu,ic}02Info",
    "cusparseDestroy{Csr,Bsr}{ilu,ic}02Info",
    INVALID_VALUE,
)


@handles("cusparse{S,D,C,Z}{csr,bsr}ilu02_numericBoost")
def set_boost(thread: Thread, call: Call) -> None:
    r, plan = Request(thread, call), thread.get(FactorPlan, call.word("info"), INVALID_VALUE)
    plan.boost = None
    if r["enable_boost"]:
        plan.boost = scalar(thread, call, "tol", F64, bool(r.handle.pointer_mode)), r.scalar("boost_val")


@routine("{S,D,C,Z}{csr,bsr}{ilu,ic}02{,_analysis}")
def incomplete(r: Request) -> Routine:
    plan, name = r.thread.get(FactorPlan, r.call.word("info"), INVALID_VALUE), r.call.function.name
    kind, order, count = ("csr", "m", "nnz") if "m" in r.call else ("bsr", "mb", "nnzb")
    matrix, boost = r.sorted_matrix(kind, "A", (r.size(order), r[order])).resized(r.size(count)), plan.boost

    def analyse(space: Workspace) -> None:
        plan.note(SparseTriangle(matrix, upper=False, unit=False).first_missing_pivot(space), matrix)

    def run(space: Workspace) -> None:
        how: Factorisation = Cholesky() if "ic02" in name else LU.boosted(space, *boost) if boost else LU()
        plan.note(factorise(space, matrix, how), matrix)

    return analyse if name.endswith("analysis") else run
