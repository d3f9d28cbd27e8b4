"""Where an address lies from the pointer that it grew from: an offset, and any multiple of a stride.

This is a congruence analysis that ignores control flow. A register is followed both as a number and as a
distance from a pointer, since PTX does not say which it holds.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from math import gcd
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_plain_load
from zluda_trace.common.ptx.syntax import TYPE_BITS

_FOLLOWED = {"mov", "cvta", "cvt", "selp", "add", "sub", "mul", "mad", "shl", "and", "or"}
_MOST_PASSES = 32
_LARGEST = 1 << 48


class Strided(NamedTuple):
    """`offset + n * stride`, for any whole n. With a stride of 0 it is one number."""

    offset: int
    stride: int = 0

    def plus(self, other: "Strided") -> "Strided":
        return _reduced(self.offset + other.offset, gcd(self.stride, other.stride))

    def times(self, other: "Strided") -> "Strided":
        stride = gcd(self.offset * other.stride, other.offset * self.stride, self.stride * other.stride)
        return _reduced(self.offset * other.offset, stride)

    def join(self, other: "Strided") -> "Strided":
        return _reduced(self.offset, gcd(self.stride, other.stride, self.offset - other.offset))


ANY = Strided(0, 1)


class _Value(NamedTuple):
    number: Strided
    distance: Strided | None = None
    """From a pointer, if it may have grown from one."""


class Strides:
    """Of one function."""

    def __init__(self, function: ptx.Function, addresses: Iterable[ptx.Address]) -> None:
        self.definitions: defaultdict[str, list[ptx.Instruction]] = defaultdict(list)
        for instruction in function.body.instructions:
            for register in ptx.writes(instruction):
                self.definitions[register.key].append(instruction)
        self._values: dict[str, _Value] = {}
        needed = self._behind(address.base for address in addresses)
        ordered = [instruction for instruction in function.body.instructions if instruction in needed]
        for _ in range(_MOST_PASSES):
            if not sum(map(self._update, ordered)):
                return
        self._values.clear()

    def of(self, address: ptx.Address) -> Strided:
        if isinstance(address.base, ptx.Variable):
            return Strided(address.offset)
        value = self._values.get(address.base.key) if address.base else None
        return value.distance.plus(Strided(address.offset)) if value and value.distance else ANY

    def _behind(self, operands: Iterable[object]) -> set[ptx.Instruction]:
        work, seen, found = list(operands), set(), set()
        while work:
            if isinstance(register := work.pop(), ptx.Register) and register.key not in seen:
                seen.add(register.key)
                for instruction in self.definitions[register.key]:
                    found.add(instruction)
                    work += ptx.reads(instruction) if _is_followed(instruction) else ()
        return found

    def _update(self, instruction: ptx.Instruction) -> bool:
        """Whether that told anything new."""
        value = _Value(ANY, Strided(0) if is_plain_load(instruction) else None)
        if _is_followed(instruction):
            bits = TYPE_BITS[instruction.types[-1]]
            sources = instruction.operands[1 : 3 if instruction.opcode == "selp" else None]
            known = [found for source in sources if (found := self._operand(source, bits))]
            if len(known) < len(sources):
                return False
            value = _compute(instruction.opcode, known)
        changed = False
        for register in ptx.writes(instruction):
            new = value if register.type.endswith("64") else _Value(value.number)
            old = self._values.get(register.key)
            self._values[register.key] = _either(old or new, new)
            changed |= self._values[register.key] != old
        return changed

    def _operand(self, operand: ptx.Operand, bits: int) -> _Value | None:
        """None while nothing is known of it."""
        if isinstance(operand, ptx.Register):
            return self._values.get(operand.key) if self.definitions[operand.key] else _Value(ANY)
        if isinstance(operand, ptx.Immediate):
            half = 1 << bits - 1
            return _Value(Strided((operand.value + half) % (2 * half) - half))
        return _Value(ANY, Strided(operand.offset) if isinstance(operand, ptx.VariableRef) else None)


def _is_followed(instruction: ptx.Instruction) -> bool:
    types, operands = instruction.types, instruction.operands
    return (
        instruction.opcode in _FOLLOWED
        and len(operands) > 1
        and isinstance(operands[0], ptx.Register)
        and bool(types)
        and all(name[0] in "bus" and name[1:] in ("16", "32", "64") for name in types)
        and not (instruction.opcode == "cvt" and TYPE_BITS[types[0]] < 32)
        and {"hi", "sat", "cc"}.isdisjoint(instruction.modifiers)
    )


def _compute(opcode: str, sources: list[_Value]) -> _Value:
    match opcode, sources:
        case "mov" | "cvta" | "cvt", [a]:
            return a
        case "selp", [a, b]:
            return _either(a, b)
        case "add", [a, b]:
            return _sum(a, b)
        case "sub", [a, b]:
            return _sum(a, _Value(b.number.times(Strided(-1))))
        case "mul", [a, b]:
            return _Value(a.number.times(b.number))
        case "mad", [a, b, c]:
            return _sum(_Value(a.number.times(b.number)), c)
        case "shl", [a, _Value(Strided(count, 0))] if 0 <= count < 64:
            return _Value(a.number.times(Strided(1 << count)))
        case "or", [a, _Value(Strided(bits, 0)) as b] if 0 <= bits < _lowest_bit(gcd(*a.number)):
            return _sum(a, b)
        case "and", [a, _Value(Strided(mask, 0))]:
            return _Value(Strided(0, _lowest_bit(mask)), a.distance and ANY)
    return _Value(ANY, ANY if any(source.distance for source in sources) else None)


def _sum(a: _Value, b: _Value) -> _Value:
    distances = (one.distance and one.distance.plus(other.number) for one, other in ((a, b), (b, a)))
    return _Value(a.number.plus(b.number), _joined(distances))


def _either(a: _Value, b: _Value) -> _Value:
    return _Value(a.number.join(b.number), _joined((a.distance, b.distance)))


def _joined(distances: Iterable[Strided | None]) -> Strided | None:
    found = [distance for distance in distances if distance]
    return reduce(Strided.join, found) if found else None


def _reduced(offset: int, stride: int) -> Strided:
    if max(abs(offset), stride) > _LARGEST:
        stride = gcd(stride, _LARGEST)
    return Strided(offset % stride if stride else offset, stride)


def _lowest_bit(number: int) -> int:
    return number & -number
