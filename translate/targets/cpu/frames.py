"""Where local variables are: each call has a frame in the thread's local memory, after its caller's."""

from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has, leaves
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.targets.cpu.lanes import reduce, to_lanes

if TYPE_CHECKING:
    from zluda_trace.translate.targets.cpu.target import CpuTarget

MAX_LOCAL_BYTES = 512 << 10
"""CUDA's own limit for one thread. A kernel that recurses or uses `alloca` gets all of it."""
_TOP = "top of the frame"


class Frames:
    def __init__(self, target: "CpuTarget") -> None:
        self.target = target
        plan = target.plan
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
        return [variable for variable in found if self.target.plan.space_of(variable) == "local"]

    def _deepest(self) -> int | None:
        """The most that a chain of calls takes; None if there is recursion."""
        routines = self.target.plan.routines
        callees = {
            routine: {
                routines[operand.name]
                for instruction in routine.instructions
                if instruction.opcode == "call"
                for operand in instruction.operands
                if isinstance(operand, ptx.FunctionRef) and operand.name in routines
            }
            for routine in routines.values()
        }
        need: dict[Routine, int] = {}
        try:
            for routine in TopologicalSorter(callees).static_order():
                need[routine] = self.sizes[routine] + max((need[c] for c in callees[routine]), default=0)
        except CycleError:
            return None
        return max(need.values())

    def address(self, variable: ptx.Variable) -> Value:
        flow = self.target.flow
        offset = self.offsets[flow.routine][variable]
        return flow.b.const("i64", offset) if flow.is_kernel else (flow.frame + offset).resize(64)

    def enter(self) -> None:
        target, flow = self.target, self.target.flow
        end = flow.frame + self.sizes[flow.routine]
        if not flow.is_kernel and (self.recursive or self.dynamic):
            native = flow.b.call("llvm.stacksave.p0", "ptr").cast("ptrtoint", "i64")
            target.fault_if(
                end.ugt(self.local_bytes) | native.ult(target.fixed("stack_limit", type="i64")), "stack"
            )
        if flow.routine in self.dynamic:
            flow.write_slot(_TOP, flow.b.widen(end.resize(64), WARP))

    def end(self) -> Value:
        """Where a callee's frame starts."""
        flow = self.target.flow
        if flow.routine not in self.dynamic:
            return flow.frame + self.sizes[flow.routine]
        return reduce("umax", self.top()).resize(32) + (self.align - 1) & -self.align

    def top(self) -> Value:
        return self.target.flow.read_slot(_TOP, "i64", WARP)

    def set_top(self, top: Value) -> None:
        flow = self.target.flow
        top = to_lanes(flow.mask).select(top, self.top())
        self.target.fault_if(flow.b.any(top.ugt(self.local_bytes)), "stack")
        flow.write_slot(_TOP, top)

    def allocate(self, size: Value, align: int) -> Value:
        start = self.top() + (align - 1) & -align
        self.set_top(self.target.b.intrinsic("uadd.sat", start, size))
        return start
