"""Runs the rules over a block. How blocks follow one another is up to each target's subclass."""

from collections.abc import Iterator

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.function import FunctionState
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import uses

_LONG_BLOCK = 1000
"""Lines of IR."""


class Flow(FunctionState):
    def __init__(self, target: Target, routine: Routine) -> None:
        super().__init__(target.unit, routine)
        self.target = target
        self._last_uses: dict[str, int] = {}

    def lower_block(self, block: Block) -> None:
        self.values, self.changed, self._last_uses = {}, {}, {}
        start = len(self.b.lines)
        for done, instruction in enumerate(block.instructions, 1):
            self.line = instruction.line
            self.lower(instruction)
            if len(self.b.lines) - start > _LONG_BLOCK:
                self.target.cut_block(self._still_needed(block, done))
                start = len(self.b.lines)
        for register in self.changed.values():
            if self.routine.bit(register) & block.live_out:
                self.keep(block, register, self.values[register.key])

    def _still_needed(self, block: Block, done: int) -> Iterator[Value]:
        """What the block's first instructions have made for those after them."""
        if not self._last_uses:
            self._last_uses = {r.key: n for n, each in enumerate(block.instructions) for r in uses(each)}
        for key, register in self.changed.items():
            if self._last_uses.get(key, -1) >= done or self.routine.bit(register) & block.live_out:
                yield self.values[key]

    def lower(self, instruction: ptx.Instruction) -> None:
        """Only pure instructions still have guards: see `passes.guards`."""
        op = Op(self.target, self.b, instruction.opcode, instruction.modifiers, instruction.operands)
        self.perform(op)
        guard = self.condition(instruction.guard) if instruction.guard else None
        for register, value in op.writes:
            self.put(register, value if guard is None else guard.select(value, self.get(register)))

    def perform(self, op: Op) -> None:
        op.run()
