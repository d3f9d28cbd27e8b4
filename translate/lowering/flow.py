"""The part of lowering a function that all targets share: registers, guards, and running the rules.

A register that crosses blocks lives in a stack slot, which LLVM turns into SSA values. The others never
leave Python. How blocks follow one another is the subclass's business.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op, storage
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import uses

if TYPE_CHECKING:
    from zluda_trace.translate.lowering.target import Target

_LONG_BLOCK = 1000
"""Lines of IR."""


class Flow(ABC):
    def __init__(self, target: "Target", routine: Routine) -> None:
        self.target = target
        self.routine = routine
        self.b = target.unit.builder(target.unit)
        self.line = routine.function.line
        """Of the instruction that is being lowered."""
        self.values: dict[str, Value] = {}
        """Registers that this block has read or written."""
        self.changed: dict[str, ptx.Register] = {}
        self._last_uses: dict[str, int] = {}

    @abstractmethod
    def emit(self) -> None:
        """Add the function to the target's unit."""

    @abstractmethod
    def fetch(self, register: ptx.Register) -> Value:
        """What `register` held when this block began."""

    @abstractmethod
    def keep(self, block: Block, register: ptx.Register, value: Value) -> None:
        """Save `register` for the blocks that follow `block`."""

    @abstractmethod
    def call(self, callee: Routine, words: list[Value]) -> list[Value]:
        """Arguments and results travel as `i32`s: see `passes.calls`."""

    def get(self, register: ptx.Register) -> Value:
        value = self.values.get(register.key)
        if value is None:
            value = self.values[register.key] = self.fetch(register)
        return value

    def address(self, register: ptx.Register) -> Value:
        """`register` as the base of an `Access`."""
        return self.get(register).as_int()

    def plain(self, base: Value) -> Value:
        """The base of an `Access` as a value to compute with."""
        return base

    def put(self, register: ptx.Register, value: Value) -> None:
        self.values[register.key] = value
        self.changed[register.key] = register

    def condition(self, guard: ptx.Register) -> Value:
        return ~self.get(guard) if guard.negated else self.get(guard)

    def zero(self, register: ptx.Register) -> Value:
        return self.b.from_bits(storage(register), 0)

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
        self.target.perform(op)
        guard = self.condition(instruction.guard) if instruction.guard else None
        for register, value in op.writes:
            self.put(register, value if guard is None else guard.select(value, self.get(register)))
