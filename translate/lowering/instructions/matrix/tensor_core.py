"""One element of a product of matrices, bit for bit as the H100's tensor cores compute it.

The products are exact, and are not normalised: each has the sum of its factors' exponents. They and the
accumulator are aligned to the largest exponent among them, and cut 25 bits below it. Their sum is exact, and
is then truncated to f32, or rounded to nearest for f16.

`wgmma` does the same with 32 products of 8-bit floats, but keeps only 13 bits of the terms and of an f32 sum.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from zluda_trace.translate.lowering.function import LLVM_TYPES
from zluda_trace.translate.lowering.instructions.formats import FORMATS, absolute, compare, fma, widen
from zluda_trace.translate.lowering.instructions.integer import extreme
from zluda_trace.translate.lowering.instructions.rounding import narrow
from zluda_trace.translate.lowering.instructions.small_floats import LARGEST, from_small
from zluda_trace.translate.lowering.ir import Value

TF32_BITS = -0x2000
KEPT_BITS, KEPT_OF_BYTES = 25, 13
LOWEST_EXPONENT = -133
ZERO_EXPONENT = -1000


class Number(NamedTuple):
    significand: Value
    """A `float` below 2, or 4 for a product. Infinities and NaNs stay as they are."""
    exponent: Value


def _decode(x: Value, type: str) -> Number:
    """A subnormal has the exponent of the smallest normal number."""
    lowest = 128 - FORMATS.get(type, FORMATS["f32"]).bias
    biased = extreme("min", False, extreme("max", False, x.as_int() >> 23 & 0xFF, lowest), 254)
    doubled = x * (255 - biased << 23).bitcast("float")
    return Number(doubled * 0.5, compare("oeq", x, 0.0).select(ZERO_EXPONENT, biased - 127))


def _floats(words: Sequence[Value], type: str) -> list[Value]:
    if type == "tf32":
        return [(word & TF32_BITS).bitcast("float") for word in words]
    if type in LARGEST:
        return [widen(from_small(byte, type)) for word in words for byte in word.split(8)]
    return [widen(half.bitcast(LLVM_TYPES[type])) for word in words for half in word.split(16)]


def _elements(words: Sequence[Value], type: str) -> list[Number]:
    return [_decode(x, type) for x in _floats(words, type)]


def plain_dot(
    types: Sequence[str], left: Sequence[Value], right: Sequence[Value], accumulator: Value
) -> Value:
    """`dot` for code that is not exact, as a chain of FMAs."""
    total = widen(accumulator)
    for a, b in zip(_floats(left, types[0]), _floats(right, types[1]), strict=True):
        total = fma(a, b, total)
    return total.cast("fptrunc", accumulator.type)


def _dot(types: Sequence[str], result: str, accumulator: Value, *words: Value) -> Value:
    lefts, rights = (
        _elements(words[: len(words) // 2], types[0]),
        _elements(words[len(words) // 2 :], types[1]),
    )
    kept = KEPT_OF_BYTES if types[0] in LARGEST else KEPT_BITS
    terms = [
        Number(a.significand * b.significand, a.exponent + b.exponent)
        for a, b in zip(lefts, rights, strict=True)
    ]
    terms.append(_decode(widen(accumulator), result))
    top = reduce(partial(extreme, "max", True), (term.exponent for term in terms))
    top = extreme("max", True, top, LOWEST_EXPONENT)
    # Only infinities and NaNs can make this sum anything but finite.
    special = reduce(Value.__add__, (term.significand for term in terms))
    finite = compare("olt", absolute(special), float("inf"))
    aligned = []
    for significand, exponent in terms:
        scale = extreme("max", True, exponent - (top - kept - 127), 0) << 23
        aligned.append(finite.select(significand * scale.bitcast("float"), 0.0).cast("fptosi", "i32"))
    # All the terms together could overflow 32 bits.
    first, second = (reduce(Value.__add__, aligned[n::2]).cast("sitofp", "double") for n in range(2))
    total = (first + second) * ((top + 1023 - kept).resize(64) << 52).bitcast("double")
    total = compare("olt", absolute(total), 2.0**128).select(total, total * float("inf"))
    rounded = narrow(
        finite.select(total, special.cast("fpext", "double")), result, "rz" if result == "f32" else "rn"
    )
    if result == "f32" and kept < FORMATS["f32"].fraction:
        rounded = (rounded.as_int() & -1 << FORMATS["f32"].fraction - kept).bitcast("float")
    return finished(rounded)


def finished(total: Value) -> Value:
    """A zero result has no sign."""
    return compare("oeq", total, 0.0).select(0.0, total)


def dot(types: Sequence[str], left: Sequence[Value], right: Sequence[Value], accumulator: Value) -> Value:
    """`left` and `right` are at most eight words each, of those `types`. `accumulator` is a `float` or a
    `half`."""
    result = "f32" if accumulator.type == "float" else "f16"
    b = accumulator.b
    operands = b.agree([accumulator, *left, *right])
    return b.outline(f"tensor.{'.'.join(types)}", partial(_dot, types, result), *operands)
