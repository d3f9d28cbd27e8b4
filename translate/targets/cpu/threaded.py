"""Quick code as call-threaded code: vectors stay in memory, and arithmetic on them is a call.

LLVM's fast instruction selector takes only scalars, and its other one costs as much for each piece of a
warp's vector as the fast one does for a whole call. So each form of instruction is compiled once, as a
function of pointers to its operands. A kernel has dozens of forms, and thousands of instructions.
"""

from collections.abc import Callable, Hashable, Sequence
from copy import copy

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure, leaves
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import WARP, Builder, Value, spell
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, uses
from zluda_trace.translate.targets.cpu.analysis import KernelAnalysis
from zluda_trace.translate.targets.cpu.flow import WarpFlow
from zluda_trace.translate.targets.cpu.lanes import Affine, to_lanes, to_mask

_Body = Callable[["ThreadedFlow", list[Value]], Sequence[Value]]


class Stored(Value):
    """A vector in a stack slot, to which `text` points. Predicates are kept as the bits of a word."""

    __slots__ = ()

    def __init__(self, b: Builder, type: str, pointer: str) -> None:
        super().__init__(b, type, pointer, WARP)

    def load(self) -> Value:
        if self.type == "i1":
            return to_lanes(self.mask())
        return self.b.emit(self.type, WARP, f"load {self.llvm_type}, ptr {self.text}, align 16")

    def mask(self) -> Value:
        return self.b.emit("i32", 1, f"load i32, ptr {self.text}")

    def store(self, value: Value) -> None:
        if self.type == "i1":
            self.b.do(f"store {to_mask(value)}, ptr {self.text}")
        else:
            self.b.do(f"store {self.b.widen(value, WARP)}, ptr {self.text}, align 16")


class ThreadedFlow(WarpFlow):
    def __init__(
        self, target: Target, routine: Routine, kernel: KernelAnalysis, functions: dict[Hashable, str]
    ) -> None:
        """`functions` are the kernel's, by form."""
        super().__init__(target, routine, kernel)
        self._functions = functions
        self._temporaries = 0

    # Registers

    def _stored(self, name: str, type: str) -> Stored:
        slot = self.slot(f"{name} {type}", "i32" if type == "i1" else f"{spell(type, WARP)}, align 16")
        return Stored(self.b, type, slot.removeprefix("ptr "))

    def _temporary(self, type: str) -> Stored:
        self._temporaries += 1
        return self._stored(f"temporary {self._temporaries}", type)

    def _varies(self, register: ptx.Register) -> bool:
        return self.shapes.registers.get(register.key) is None

    def fetch(self, register: ptx.Register) -> Value:
        if self._varies(register):
            return self._stored(register.key, storage(register))
        return super().fetch(register)

    def clear(self, register: ptx.Register) -> None:
        if self._varies(register):
            self._assign(register, self.zero(register))
        else:
            super().clear(register)

    def keep(self, block: Block, register: ptx.Register, value: Value) -> None:
        if not self._varies(register):
            super().keep(block, register, value)
        elif self.routine.bit(register) & self.linear.live_in_waiting(block):
            home = self._stored(register.key, storage(register))
            self._call("blend", _blend, [self.mask, value, home], [home])
        else:
            self._assign(register, value)

    def _assign(self, register: ptx.Register, value: Value) -> None:
        home = self._stored(register.key, storage(register))
        self._call("move", lambda flow, values: [flow.plain(values[0])], [value], [home])

    def plain(self, base: Value) -> Value:
        return base.load() if isinstance(base, Stored) else super().plain(base)

    def address(self, register: ptx.Register) -> Value:
        if isinstance(value := self._held(register), Stored):
            self.site_key = register.key
            return value.load().as_int()
        return super().address(register)

    def lanes_where(self, condition: ptx.Register) -> Value:
        if isinstance(value := self._held(condition), Stored):
            return ~value.mask() if condition.negated else value.mask()
        return super().lanes_where(condition)

    def _held(self, register: ptx.Register) -> Value:
        return Flow.get(self, register)

    # Instructions

    def lower_block(self, block: Block) -> None:
        self._temporaries = 0
        super().lower_block(block)

    def lower(self, instruction: ptx.Instruction) -> None:
        if self.shapes.results[instruction]:
            super().lower(instruction)
        elif is_pure(instruction) and not any(map(_is_variable, leaves(instruction.operands))):
            self._lower_as_call(instruction)
        else:
            self._lower_in_line(instruction)

    def _lower_in_line(self, instruction: ptx.Instruction) -> None:
        """In a basic block of its own, since the slow selector takes all of a block up to its last vector."""
        self.b.do(f"br label %{(label := self.b.name('vectors'))}")
        self.b.start(label)
        super().lower(instruction)
        for register in definitions(instruction):
            value = self.values.get(register.key)
            if value is not None and value.lanes == WARP and not isinstance(value, Stored):
                slot = self._temporary(storage(register))
                slot.store(value)
                self.put(register, slot)

    def _lower_as_call(self, instruction: ptx.Instruction) -> None:
        outputs = definitions(instruction)
        read = uses(instruction) + outputs if instruction.guard else uses(instruction)
        inputs = {register.key: register for register in read}
        numbers = {key: n for n, key in enumerate(inputs | {r.key: r for r in outputs})}
        operands = (instruction.guard, *instruction.operands)
        form = instruction.opcode, instruction.modifiers, *(_form(each, numbers) for each in operands)

        def body(flow: ThreadedFlow, values: list[Value]) -> list[Value]:
            flow.values, flow.changed = dict(zip(inputs, values, strict=True)), {}
            Flow.lower(flow, instruction)
            return [flow.get(register) for register in outputs]

        results = [self._temporary(storage(register)) for register in outputs]
        self._call(form, body, [*map(self._held, inputs.values())], results)
        for register, result in zip(outputs, results, strict=True):
            self.put(register, result)

    # Functions

    def _call(self, form: Hashable, body: _Body, inputs: list[Value], results: list[Stored]) -> None:
        """`form` tells all that `body` depends on, apart from the types and shapes of its values."""
        values = [*inputs, *results]
        key = form, *map(_kind, values)
        if key not in self._functions:
            self._functions[key] = f"form{len(self._functions)}"
            self._define(self._functions[key], body, inputs, results)
        self.b.do(f"call void @{self._functions[key]}({_listed(values)})")

    def _define(self, symbol: str, body: _Body, inputs: list[Value], results: list[Stored]) -> None:
        target, inner = self.target, copy(self)
        b = inner.b = Builder(target.unit)
        inner._slots, inner._expanded = {}, {}
        params = [_parameter(b, value) for value in inputs]
        slots = [Stored(b, result.type, b.name("%a")) for result in results]
        target.flow = inner
        try:
            for slot, value in zip(slots, body(inner, params), strict=True):
                slot.store(value)
        finally:
            target.flow = self
        b.do("ret void")
        header = f"internal void @{symbol}({_listed([*params, *slots])}) nounwind {target.unit.attributes}"
        target.unit.add(symbol, b.define(header))


def _blend(flow: ThreadedFlow, values: list[Value]) -> list[Value]:
    mask, new, old = map(flow.plain, values)
    return [to_lanes(mask).select(new, old)]


def _is_variable(operand: ptx.Operand) -> bool:
    """A local variable's address depends on the frame."""
    return isinstance(operand, ptx.VariableRef | ptx.Address)


def _form(operand: ptx.Operand | None, numbers: dict[str, int]) -> Hashable:
    if isinstance(operand, ptx.Register):
        return numbers[operand.key], operand.type, operand.negated, operand.selector
    if isinstance(operand, ptx.Vector | ptx.Group | ptx.Pair):
        return type(operand).__name__, *(_form(item, numbers) for item in leaves([operand]))
    return operand


def _kind(value: Value) -> Hashable:
    if isinstance(value, Affine) and not value.shape.uniform:
        shape, room = value.shape, value.headroom
        return value.llvm_type, shape.offsets, shape.wrap, shape.rows, None if room is None else room.lanes
    return value.llvm_type, isinstance(value, Stored)


def _parameter(b: Builder, value: Value) -> Value:
    """What stands for `value` in a function that it is passed to."""
    if isinstance(value, Stored):
        return Stored(b, value.type, b.name("%a"))
    base = Value(b, value.type, b.name("%a"), value.lanes)
    if not isinstance(value, Affine) or value.shape.uniform:
        return base
    room = value.headroom
    return Affine(base, value.shape, None if room is None else Value(b, "i32", b.name("%a"), room.lanes))


def _listed(values: list[Value]) -> str:
    parts = ["ptr %warp"]
    for value in values:
        parts.append(f"ptr {value.text}" if isinstance(value, Stored) else str(value))
        if isinstance(value, Affine) and not value.shape.uniform and value.headroom is not None:
            parts.append(str(value.headroom))
    return ", ".join(parts)
