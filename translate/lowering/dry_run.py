"""A target that keeps no code. Running each form of instruction on it finds all that the rules refuse."""

from collections.abc import Callable, Hashable
from typing import Any

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.lowering.target import WIDE_SPECIALS, Target
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.calls import word_count

_PASSED: set[Hashable] = set()
"""Forms that are known to lower, in any kernel."""
_MAX_PASSED = 1 << 16


def _stub(result: str = "i32", *, needs: Effect | None = None) -> Callable[..., Any]:
    """A method that gives any value of a type."""

    def method(self: "DryRunTarget", *arguments: object) -> Value:
        if needs:
            self._expect(needs)
        return self._some(result)

    return method


class DryRunTarget(Target):
    flow: Flow

    def blockers(self) -> list[Blocker]:
        found = []
        for routine in self.plan.routines.values():
            self.flow = self.make_flow(routine)
            for block in routine.blocks:
                for instruction in block.instructions:
                    if reason := self._refusal(instruction):
                        found.append(Blocker(reason, instruction.line, instruction.text))
        return found

    def _refusal(self, instruction: ptx.Instruction) -> str:
        form = (instruction.opcode, instruction.modifiers, *map(_form, instruction.operands))
        if form in _PASSED:
            return ""
        self._instruction = instruction
        try:
            self.flow.lower(instruction)
        except Unsupported as error:
            return str(error)
        except ptx.PtxError as error:
            return error.blocker.reason
        if instruction.opcode != "call" and len(_PASSED) < _MAX_PASSED:
            _PASSED.add(form)
        return ""

    def _some(self, type: str) -> Value:
        return Value(self.b, type, "undef")

    def _expect(self, effects: Effect) -> None:
        """Passes trust the table of effects, so a rule that does more than it says would be miscompiled."""
        if not has(self._instruction, effects):
            raise Unsupported(f"{self._instruction.name} needs {effects} in common/ptx/effects.py")

    def make_flow(self, routine: Routine) -> Flow:
        return _NoFlow(self, routine)

    def hardware_register(self, name: str) -> Value:
        return self._some("i64" if name in WIDE_SPECIALS else "i32")

    def load(self, access: Access) -> list[Value]:
        self._expect(Effect.LOAD | Effect.IMAGE | Effect.CONTROL)
        return [self._some(access.type)] * access.count

    def atomic(self, access: Access, update: Update) -> Value:
        self._expect(Effect.ATOMIC)
        return update.combine(self._some(access.type), *update.operands)

    symbol_at = variable_address = service = allocate = save_stack = _stub("i64")
    active = trap = restore_stack = _stub()
    store = _stub(needs=Effect.STORE | Effect.CONTROL)
    fence = _stub(needs=Effect.FENCE)
    barrier = _stub(needs=Effect.BARRIER)
    sync_warp = ballot = shuffle = fold = match = _stub(needs=Effect.MEET)


class _NoFlow(Flow):
    def emit(self) -> None:
        pass

    def fetch(self, register: ptx.Register) -> Value:
        return Value(self.b, storage(register), "undef")

    def keep(self, block: Block, register: ptx.Register, value: Value) -> None:
        pass

    def call(self, callee: Routine, words: list[Value]) -> list[Value]:
        return [self.b.const("i32", 0)] * word_count(callee.results)


def _form(operand: ptx.Operand | ptx.Variable | None) -> Hashable:
    """All of an operand that a rule's refusal may depend on."""
    if isinstance(operand, ptx.Register):
        return operand.type, operand.negated, operand.selector
    if isinstance(operand, ptx.Address):
        return "[]", _form(operand.base), *map(_form, operand.more)
    if isinstance(operand, ptx.Vector):
        return "{}", *map(_form, operand.items)
    if isinstance(operand, ptx.Pair):
        return "|", _form(operand.first), _form(operand.second)
    if isinstance(operand, ptx.VariableRef):
        return _form(operand.variable)
    if isinstance(operand, ptx.Variable):
        return operand.space, operand.type
    return operand
