"""Where local variables are: each call has a frame in the thread's local memory, after its caller's."""

from graphlib import CycleError, TopologicalSorter

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has, leaves
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.plan import Plan

MAX_LOCAL_BYTES = 512 << 10
"""CUDA's own limit for one thread. A kernel that recurses or uses `alloca` gets all of it."""


class FrameLayout:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        variables = {routine: self._variables(routine) for routine in plan.routines.values()}
        self.align = max([16, *(variable.align for found in variables.values() for variable in found)])
        self.offsets: dict[Routine, dict[ptx.Variable, int]] = {}
        self.sizes: dict[Routine, int] = {}
        for routine, found in variables.items():
            self.offsets[routine], size = {}, 0
            for variable in found:
                size += -size % max(variable.align, 4)
                self.offsets[routine][variable] = size
                size += variable.size
            self.sizes[routine] = size + -size % self.align
        self.dynamic = {r for r in variables if any(has(i, Effect.STACK) for i in r.instructions)}
        deepest = self._deepest()
        self.recursive = deepest is None
        if (deepest or max(self.sizes.values())) > MAX_LOCAL_BYTES:
            raise Untranslated(f"a thread needs more than {MAX_LOCAL_BYTES} bytes of local memory")
        self.local_bytes = MAX_LOCAL_BYTES if deepest is None or self.dynamic else deepest

    def _variables(self, routine: Routine) -> list[ptx.Variable]:
        found = dict.fromkeys((*routine.params, *routine.results))
        for instruction in routine.instructions:
            for operand in leaves(instruction.operands):
                if isinstance(operand, ptx.VariableRef):
                    found[operand.variable] = None
                elif isinstance(operand, ptx.Address) and isinstance(operand.base, ptx.Variable):
                    found[operand.base] = None
        return [variable for variable in found if self._plan.space_of(variable) == "local"]

    def _deepest(self) -> int | None:
        """The most that a chain of calls takes; None if there is recursion."""
        routines, callees = self._plan.routines, self._plan.callees
        need: dict[str, int] = {}
        try:
            for name in TopologicalSorter(callees).static_order():
                need[name] = self.sizes[routines[name]] + max((need[c] for c in callees[name]), default=0)
        except CycleError:
            return None
        return max(need.values())
