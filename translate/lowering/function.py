"""The function that is being lowered, as rules and targets see it: its registers and its calls.

A register that crosses blocks lives in a stack slot, which LLVM turns into SSA values. The others never
leave Python.
"""

from abc import ABC, abstractmethod

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import Unit, Value
from zluda_trace.translate.passes.blocks import Block, Routine

LLVM_TYPES = {name: f"i{width}" for name, width in ptx.TYPE_BITS.items()}
LLVM_TYPES |= {"f16": "half", "f32": "float", "f64": "double"}


def storage(register: ptx.Register) -> str:
    """The LLVM type that a register is kept in."""
    return "i16" if register.type == "f16" else LLVM_TYPES[register.type]


class FunctionState(ABC):
    def __init__(self, unit: Unit, routine: Routine) -> None:
        self.routine = routine
        self.b = unit.builder(unit)
        self.line = routine.function.line
        """Of the instruction that is being lowered."""
        self.values: dict[str, Value] = {}
        """Registers that this block has read or written."""
        self.changed: dict[str, ptx.Register] = {}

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
