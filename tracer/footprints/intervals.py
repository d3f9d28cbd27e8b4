"""PTX's integer arithmetic on intervals.

An interval stands for the bit patterns of its integers, modulo the register's size, so one that crosses zero
or the largest value is no special case. None stands for any value.
"""

from collections.abc import Callable
from typing import NamedTuple

Interval = tuple[int, int]
"""Both ends are included."""
Value = Interval | None


class Type(NamedTuple):
    bits: int
    signed: bool

    @property
    def bounds(self) -> Interval:
        low = -(1 << self.bits - 1) if self.signed else 0
        return low, low + (1 << self.bits) - 1

    def read(self, value: Value) -> Interval:
        """The numbers that an instruction of this type takes the patterns for."""
        low, high = bounds = self.bounds
        if value is None:
            return bounds
        shift = (value[0] - low) >> self.bits << self.bits
        return (value[0] - shift, value[1] - shift) if value[1] - shift <= high else bounds


TYPES = {"pred": Type(1, False)} | {
    f"{kind}{bits}": Type(bits, kind == "s") for kind in "bus" for bits in (8, 16, 32, 64)
}


def wrapped(value: Value, bits: int) -> Value:
    """The same patterns, starting as near to zero as can be."""
    if value is None or value[1] - value[0] >= (1 << bits) - 1:
        return None
    shift = (value[0] + (1 << bits - 1)) >> bits << bits
    return value[0] - shift, value[1] - shift


def hull(a: Value, b: Value) -> Value:
    return a and b and (min(a[0], b[0]), max(a[1], b[1]))


def add(a: Value, b: Value) -> Value:
    return a and b and (a[0] + b[0], a[1] + b[1])


def _negated(a: Value) -> Value:
    return a and (-a[1], -a[0])


def _corners(operation: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """For an operation that is monotonic in each operand."""
    results = [operation(x, y) for x in a for y in b]
    return min(results), max(results)


def _low_product(_: Type, a: Value, b: Value) -> Value:
    return a and b and _corners(int.__mul__, a, b)


def _wide_product(type: Type, a: Value, b: Value) -> Interval:
    return _corners(int.__mul__, type.read(a), type.read(b))


def _high_product(type: Type, a: Value, b: Value) -> Interval:
    low, high = _wide_product(type, a, b)
    return low >> type.bits, high >> type.bits


def _quotient(type: Type, a: Value, b: Value) -> Value:
    if (divisor := type.read(b))[0] <= 0:
        return None
    return _corners(lambda x, y: x // y if x >= 0 else -(-x // y), type.read(a), divisor)


def _remainder(type: Type, a: Value, b: Value) -> Value:
    (low, high), (least, most) = type.read(a), type.read(b)
    if least <= 0:
        return None
    if low >= 0 and (high < least or (least == most and low // least == high // least)):
        return low % least, high % least
    return (0, min(high, most - 1)) if low >= 0 else (1 - most, most - 1)


def _shift_count(type: Type, count: Value) -> Interval:
    low, high = TYPES["u32"].read(count)
    return min(low, type.bits), min(high, type.bits)


def _and(type: Type, a: Value, b: Value) -> Value:
    for value, mask in ((a, b), (b, a)):
        if value and mask and mask[0] == mask[1]:
            bits = Type(type.bits, True).read(mask)[0]
            clears_low_bits = bits < 0 and not ~bits & -bits
            keeps_low_bits = bits >= 0 and not bits & bits + 1 and value[0] & ~bits == value[1] & ~bits
            if value[0] == value[1] or clears_low_bits or keeps_low_bits:
                return value[0] & bits, value[1] & bits
    return 0, min(type.read(a)[1], type.read(b)[1])


def _or(type: Type, a: Value, b: Value) -> Value:
    x, y = type.read(a), type.read(b)
    if x[0] == x[1] and y[0] == y[1]:
        return x[0] | y[0], x[0] | y[0]
    return max(x[0], y[0]), min(x[1] + y[1], (1 << (x[1] | y[1]).bit_length()) - 1)


def _xor(type: Type, a: Value, b: Value) -> Value:
    x, y = type.read(a), type.read(b)
    if x[0] == x[1] and y[0] == y[1]:
        return x[0] ^ y[0], x[0] ^ y[0]
    return 0, min(x[1] + y[1], (1 << (x[1] | y[1]).bit_length()) - 1)


def _selected(_: Type, a: Value, b: Value, choice: Value) -> Value:
    low, high = TYPES["pred"].read(choice)
    return a if low else hull(a, b) if high else b


_PRODUCTS = {"lo": _low_product, "wide": _wide_product, "hi": _high_product}


def _with_addend(product: Callable[[Type, Value, Value], Value]) -> Callable[..., Value]:
    return lambda type, a, b, c: add(product(type, a, b), c)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "mov": lambda _, a: a,
    "cvta.global": lambda _, a: a,
    "cvta.to.global": lambda _, a: a,
    "add": lambda _, a, b: add(a, b),
    "sub": lambda _, a, b: add(a, _negated(b)),
    "neg": lambda _, a: _negated(a),
    "not": lambda _, a: add(_negated(a), (-1, -1)),
    **{f"mul.{part}": product for part, product in _PRODUCTS.items()},
    **{f"mad.{part}": _with_addend(product) for part, product in _PRODUCTS.items()},
    "div": _quotient,
    "rem": _remainder,
    "min": lambda type, a, b: _corners(min, type.read(a), type.read(b)),
    "max": lambda type, a, b: _corners(max, type.read(a), type.read(b)),
    "shl": lambda type, a, b: a and _corners(int.__lshift__, a, _shift_count(type, b)),
    "shr": lambda type, a, b: _corners(int.__rshift__, type.read(a), _shift_count(type, b)),
    "and": _and,
    "or": _or,
    "xor": _xor,
    "selp": _selected,
}
"""By an instruction's name less its type. Each takes the type, then the sources."""

OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


def where(comparison: str, a: Interval, b: Interval) -> tuple[Interval, Interval] | None:
    """What is left of the two if the comparison holds. None if it cannot."""
    if comparison in ("gt", "ge"):
        swapped = where("lt" if comparison == "gt" else "le", b, a)
        return swapped and (swapped[1], swapped[0])
    if comparison == "eq":
        a = b = max(a[0], b[0]), min(a[1], b[1])
    elif comparison == "ne":
        a, b = _without(a, b), _without(b, a)
    else:
        gap = comparison == "lt"
        a, b = (a[0], min(a[1], b[1] - gap)), (max(b[0], a[0] + gap), b[1])
    return (a, b) if a[0] <= a[1] and b[0] <= b[1] else None


def _without(a: Interval, b: Interval) -> Interval:
    return (a[0] + (a[0] == b[0]), a[1] - (a[1] == b[0])) if b[0] == b[1] else a


def compared(comparison: str, type: Type, a: Value, b: Value) -> Interval:
    a, b = type.read(a), type.read(b)
    return int(not where(OPPOSITES[comparison], a, b)), int(bool(where(comparison, a, b)))


def widened(old: Interval, new: Interval, bits: int) -> Value:
    """An end that has moved goes as far as a signed number can, so that a loop's analysis ends."""
    low, high = Type(bits, True).bounds
    if (new[0] < min(old[0], low)) or (new[1] > max(old[1], high)):
        return None
    return low if new[0] < old[0] else old[0], high if new[1] > old[1] else old[1]
