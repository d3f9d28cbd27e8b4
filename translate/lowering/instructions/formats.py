"""Floating-point formats, and what the modifiers `.ftz`, `.sat` and `.relu` do to a number.

A number's LLVM type tells its format: `half`, `float`, `double`, and `i16` for bf16, whose own LLVM type
calls run-time functions that no target has.
"""

from collections.abc import Callable
from typing import NamedTuple

from zluda_trace.translate.lowering.function import LLVM_TYPES
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op


class Format(NamedTuple):
    exponent: int
    fraction: int
    """Both in bits."""

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.fraction

    @property
    def infinity(self) -> int:
        return self.sign - (1 << self.fraction)

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1


FORMATS = {
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "f32": Format(8, 23),
    "f64": Format(11, 52),
    "e4m3": Format(4, 3),
    "e5m2": Format(5, 2),
    "e3m2": Format(3, 2),
    "e2m3": Format(2, 3),
    "e2m1": Format(2, 1),
}
_NAMES = {"half": "f16", "i16": "bf16", "float": "f32", "double": "f64"}
HALVES = "f16|f16x2"
BFLOATS = "bf16|bf16x2"


def name_of(x: Value) -> str:
    return _NAMES[x.type]


def format_of(x: Value) -> Format:
    return FORMATS[name_of(x)]


def widen(x: Value) -> Value:
    """A 16-bit number as a `float`. Others stay as they are."""
    if x.type == "i16":
        return (x.resize(32) << 16).bitcast("float")
    return x.cast("fpext", "float") if x.type == "half" else x


def compare(predicate: str, a: Value, b: Value | float) -> Value:
    """`predicate` is one of `fcmp`'s."""
    if a.type == "i16":
        a, b = widen(a), widen(b) if isinstance(b, Value) else b
    return a.b.compare(predicate, a, b)


def is_nan(x: Value) -> Value:
    return compare("uno", x, 0.0)


def magnitude(x: Value) -> Value:
    """The bits without the sign."""
    return x.as_int() & format_of(x).sign - 1


def absolute(x: Value) -> Value:
    return magnitude(x) if x.type == "i16" else x.b.intrinsic("fabs", x)


def negative(x: Value) -> Value:
    return x ^ 0x8000 if x.type == "i16" else -x


def with_sign(x: Value, source: Value) -> Value:
    """`x` with the top bit of `source`."""
    return (magnitude(x) | source.as_int() & format_of(x).sign).bitcast(x.type)


def nan_like(x: Value) -> Value:
    return x.b.from_bits(x.type, format_of(x).sign - 1)


def fma(a: Value | float, b: Value | float, c: Value) -> Value:
    return c.b.intrinsic("fma", a, b, c)


class Flushed(Value):
    """A number that is known not to be subnormal. In fast-math code that saves half of all flushes."""

    __slots__ = ()

    def __init__(self, x: Value) -> None:
        super().__init__(x.b, x.type, x.text, x.lanes)


def flush(x: Value) -> Value:
    """A subnormal becomes a zero of its sign. LLVM's denormal modes only permit that: they do not do it."""
    if isinstance(x, Flushed):
        return x
    form, bits = format_of(x), x.as_int()
    if x.constant is not None:
        return x if x.constant & form.infinity else x.b.from_bits(x.type, x.constant & form.sign)
    return Flushed((bits & form.infinity).eq(0).select(bits & form.sign, bits).bitcast(x.type))


def flush_rounded(x: Value, doubled: Value) -> Value:
    """Flush a result. It counts as subnormal if it would be with all its bits, which twice its value
    shows."""
    form = format_of(x)
    tiny = compare("olt", absolute(doubled), 2.0 ** (2 - form.bias))
    return Flushed(tiny.select((x.as_int() & form.sign).bitcast(x.type), x))


def finish(op: Op, x: Value) -> Value:
    """Apply the instruction's `.sat`, which makes NaN zero, or its `.relu`, which keeps NaN."""
    if op.has("sat"):
        return compare("ogt", x, 0.0).select(compare("olt", x, 1.0).select(x, 1.0), 0.0)
    if op.has("relu"):  # On the bits: ptxas makes a `max` of the comparison, which fills all 32 with NaN.
        return (x.as_int() - format_of(x).sign).ule(format_of(x).infinity).select(0, x)
    return x


def unpack(value: Value, type: str) -> list[Value]:
    """The numbers in a value of a PTX type: two if it is packed."""
    if not type.endswith("x2"):
        return [value]
    return [part.bitcast(LLVM_TYPES[type[:-2]]) for part in value.split(value.bits // 2)]


def numbers(op: Op, index: int) -> list[Value]:
    """The numbers in a source, flushed if the instruction says `.ftz`."""
    return [flush(x) if op.has("ftz") else x for x in unpack(op.source(index), op.type)]


def elementwise(op: Op, count: int, function: Callable[..., Value]) -> Value:
    """`function` of the instruction's `count` sources, or of each half of them if they are packed."""
    op.sources(count)
    sources = [numbers(op, index + 1) for index in range(count)]
    results = [function(*elements) for elements in zip(*sources, strict=True)]
    return results[0] if len(results) == 1 else op.b.join(results)
