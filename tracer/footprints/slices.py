"""The part of a kernel that decides where it stores: the instructions that lead to its branches, and to the
addresses of its stores to global memory. One that is not plain integer arithmetic has an unknown result.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, addresses_of, callee_of, has, space_of
from zluda_trace.tracer.footprints.intervals import OPERATIONS, OPPOSITES, TYPES, Type, Value, compared

_HARMLESS_EXTERNS = ("vprintf", "__assertfail")
_ONLY_NAMES_AN_ADDRESS = ("prefetch", "prefetchu")
_ENDS = ("ret", "exit", "trap")
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
ANYTHING = ""
"""The name of a register that is never known."""


class Unbounded(Exception):
    """The kernel may write global memory other than by a plain store or atomic of its own."""


class Parameter(NamedTuple):
    offset: int
    type: Type


Source = str | int | Parameter
"""A register's key, a special register's name after a `%%`, a number, or a field of the parameters."""


class Comparison(NamedTuple):
    name: str
    type: Type
    sources: tuple[Source, Source]


class Condition(NamedTuple):
    predicate: str
    holds: bool
    """The value that the predicate must have."""
    if_true: tuple[Comparison, ...]
    if_false: tuple[Comparison, ...]
    """What holds of the registers as they are now, if the condition is met and if it is not."""


class Assign(NamedTuple):
    guard: Condition | None
    register: str
    bits: int
    operation: Callable[..., Value]
    sources: tuple[Source, ...]


class Store(NamedTuple):
    guard: Condition | None
    base: str
    offset: int
    size: int


class Branch(NamedTuple):
    guard: Condition | None
    target: str | None
    """None if the thread ends."""


Statement = Assign | Store | Branch


def _stores_globally(instruction: ptx.Instruction) -> bool:
    """Or may, for all that is known of its opcode."""
    if not has(instruction, Effect.STORE):
        is_known = has(instruction, Effect.LOAD | Effect.IMAGE | Effect.FENCE)
        return bool(addresses_of(instruction)) and not (
            is_known or instruction.opcode in _ONLY_NAMES_AN_ADDRESS
        )
    has_one_target = not has(instruction, Effect.SPREAD) or instruction.opcode == "stmatrix"
    return not (has_one_target and space_of(instruction.modifiers) in ("shared", "local", "param"))


def _store_of(instruction: ptx.Instruction) -> Store:
    addresses, types = addresses_of(instruction), instruction.types
    is_plain = instruction.opcode in ("st", "atom", "red") and not has(instruction, Effect.SPREAD)
    if not (is_plain and len(addresses) == len(types) == 1):
        raise Unbounded
    base = addresses[0].base
    if not isinstance(base, ptx.Register) or ptx.TYPE_BITS.get(base.type) != 64:
        raise Unbounded
    count = max(_VECTORS.get(modifier, 1) for modifier in instruction.modifiers)
    return Store(None, base.key, addresses[0].offset, count * ptx.TYPE_BITS[types[0]] // 8)


def _check_callees(kernel: ptx.Function) -> None:
    reached = ptx.reach(kernel.module, kernel)
    if reached.problems or not all(map(callee_of, reached.callees)):
        raise Unbounded
    for function in reached.functions[1:]:
        is_unknown = not function.defined and function.name not in _HARMLESS_EXTERNS
        if is_unknown or any(map(_stores_globally, function.body.instructions)):
            raise Unbounded


def _source_of(operand: ptx.Operand) -> Source:
    if isinstance(operand, ptx.Register):
        return ANYTHING if operand.negated or operand.selector else operand.key
    if isinstance(operand, ptx.Special):
        return f"%%{operand.name}"
    return operand.value if isinstance(operand, ptx.Immediate) and operand.kind == "int" else ANYTHING


def _comparison_of(instruction: ptx.Instruction) -> Comparison | None:
    if instruction.opcode != "setp" or len(instruction.modifiers) != 2 or len(instruction.operands) != 3:
        return None
    name, type = instruction.modifiers[0], TYPES.get(instruction.modifiers[1])
    if type and name in _UNSIGNED_COMPARISONS:
        name, type = _UNSIGNED_COMPARISONS[name], Type(type.bits, False)
    if not type or name not in OPPOSITES or not isinstance(instruction.operands[0], ptx.Register):
        return None
    return Comparison(name, type, (_source_of(instruction.operands[1]), _source_of(instruction.operands[2])))


def _converted(to: Type, source: Type, value: Value) -> Value:
    return to.read(source.read(value))


class Slice:
    """Raises `Unbounded`."""

    def __init__(self, kernel: ptx.Function) -> None:
        _check_callees(kernel)
        self.blocks: list[list[Statement]] = [[]]
        """Each starts at a label, and falls through to the next."""
        self.labels: dict[str, int] = {}
        self.bits: dict[str, int] = {}
        """Of each register."""
        self._parameters = set(kernel.signature.params)
        self._writers: defaultdict[str, list[ptx.Instruction]] = defaultdict(list)
        for instruction in kernel.body.instructions:
            for register in ptx.writes(instruction):
                self._writers[register.key].append(instruction)
        self._available: dict[str, ptx.Instruction] = {}
        """By register: the instruction of this block that wrote it, if its sources are unchanged since."""
        needed = self._needed(kernel.body.instructions)
        for statement in kernel.body.statements:
            if isinstance(statement, ptx.Label):
                self.labels[statement.name] = len(self.blocks)
                self.blocks.append([])
                self._available.clear()
            else:
                self._add(statement, needed)

    def _needed(self, instructions: list[ptx.Instruction]) -> set[str]:
        waiting: list[Source] = []
        for instruction in instructions:
            stores = _stores_globally(instruction)
            if stores:
                waiting.append(_store_of(instruction).base)
            if instruction.guard and (stores or has(instruction, Effect.CONTROL)):
                waiting.append(instruction.guard.key)
        needed: set[str] = set()
        while waiting:
            if isinstance(key := waiting.pop(), str) and key not in needed:
                needed.add(key)
                for writer in self._writers.get(key, ()):
                    waiting += [source for each in self._assignments(writer) for source in each.sources]
                    waiting += [writer.guard.key] if writer.guard else []
        return needed

    def _add(self, instruction: ptx.Instruction, needed: set[str]) -> None:
        found: list[Statement] = [_store_of(instruction)] if _stores_globally(instruction) else []
        if instruction.opcode in _ENDS:
            found.append(Branch(None, None))
        elif instruction.opcode == "bra" and isinstance(label := instruction.operands[0], ptx.LabelRef):
            found.append(Branch(None, label.name))
        elif instruction.opcode in ("bra", "brx"):
            raise Unbounded
        written = {register.key for register in ptx.writes(instruction)} & needed
        if written:
            found += [each for each in self._assignments(instruction) if each.register in written]
        guard = self._condition(instruction.guard) if found and instruction.guard else None
        for statement in found:
            if guard and len(written) > 1 and isinstance(statement, Assign):  # one may change the guard
                self.blocks[-1].append(statement._replace(operation=lambda: None, sources=()))
            else:
                self.blocks[-1].append(statement._replace(guard=guard))
        if written:
            self._available = {
                key: earlier
                for key, earlier in self._available.items()
                if key not in written and not any(each.key in written for each in ptx.reads(earlier))
            }
            if not instruction.guard and not any(each.key in written for each in ptx.reads(instruction)):
                self._available.update(dict.fromkeys(written, instruction))

    def _assignments(self, instruction: ptx.Instruction) -> Iterator[Assign]:
        registers = ptx.writes(instruction)
        known = self._loaded_parameters(instruction) or self._computed(instruction)
        for index, register in enumerate(registers):
            bits = self.bits[register.key] = ptx.TYPE_BITS.get(register.type, 64)
            operation, sources = known[index] if len(known) == len(registers) else (lambda: None, ())
            yield Assign(None, register.key, bits, operation, sources)

    def _computed(
        self, instruction: ptx.Instruction
    ) -> list[tuple[Callable[..., Value], tuple[Source, ...]]]:
        types = [TYPES.get(name) for name in instruction.types]
        if not (types and types[0] and types[-1] and isinstance(instruction.operands[0], ptx.Register)):
            return []
        name = ".".join(word for word in instruction.name.split(".") if word not in TYPES)
        sources = tuple(map(_source_of, instruction.operands[1:]))
        if comparison := _comparison_of(instruction):
            return [(partial(compared, comparison.name, comparison.type), sources)]
        if name == "cvt" and len(types) == 2:
            return [(partial(_converted, types[0], types[-1]), sources)]
        if name == "sub" and (divided := self._division_undone(instruction)):
            return [(partial(OPERATIONS["rem"], divided[0]), divided[1])]
        return [(partial(OPERATIONS[name], types[0]), sources)] if name in OPERATIONS else []

    def _division_undone(self, sub: ptx.Instruction) -> tuple[Type, tuple[Source, ...]] | None:
        """Compilers write `a % b` as `a - a / b * b`, where intervals would lose that both `a` are one."""
        dividend, product = (_source_of(operand) for operand in sub.operands[1:])
        multiply = self._available.get(product) if isinstance(product, str) else None
        if not multiply or not multiply.name.startswith("mul.lo."):
            return None
        factors = [_source_of(operand) for operand in multiply.operands[1:]]
        for quotient, divisor in (factors, factors[::-1]):
            divide = self._available.get(quotient) if isinstance(quotient, str) else None
            is_division = divide and divide.opcode == "div" and divide.modifiers[0] in TYPES
            if divide and is_division and [*map(_source_of, divide.operands[1:])] == [dividend, divisor]:
                is_named = all(isinstance(each, int) or each in self._writers for each in (dividend, divisor))
                return (TYPES[divide.modifiers[0]], (dividend, divisor)) if is_named else None
        return None

    def _loaded_parameters(
        self, instruction: ptx.Instruction
    ) -> list[tuple[Callable[..., Value], tuple[Source, ...]]]:
        if instruction.opcode != "ld" or space_of(instruction.modifiers) != "param":
            return []
        (address,), type = addresses_of(instruction), TYPES.get(instruction.modifiers[-1])
        base, offset = address.base, address.offset
        if isinstance(base, ptx.Register) and len(writers := self._writers.get(base.key, [])) == 1:
            (move,) = writers
            moved = move.operands[-1]
            if move.opcode == "mov" and not move.guard and isinstance(moved, ptx.VariableRef):
                base, offset = moved.variable, offset + moved.offset
        target = instruction.operands[0]
        count = len(target.items) if isinstance(target, ptx.Vector) else 1
        if not (type and isinstance(base, ptx.Variable) and base in self._parameters):
            return []
        if count != len(ptx.writes(instruction)) or not 0 <= offset <= base.size - count * type.bits // 8:
            return []
        fields = (Parameter(base.offset + offset + index * type.bits // 8, type) for index in range(count))
        return [(lambda value: value, (field,)) for field in fields]

    def _condition(self, guard: ptx.Register) -> Condition:
        holds = not guard.negated
        return Condition(guard.key, holds, self._implied(guard, True), self._implied(guard, False))

    def _implied(self, predicate: ptx.Operand, value: bool) -> tuple[Comparison, ...]:
        if not isinstance(predicate, ptx.Register) or not (writer := self._available.get(predicate.key)):
            return ()
        value ^= predicate.negated
        if comparison := _comparison_of(writer):
            return (comparison if value else comparison._replace(name=OPPOSITES[comparison.name]),)
        if writer.name == "not.pred":
            return self._implied(writer.operands[1], not value)
        if writer.name == ("and.pred" if value else "or.pred"):
            return tuple(each for operand in writer.operands[1:] for each in self._implied(operand, value))
        return ()
