"""The arithmetic of a texture unit, as measured on the H100.

A coordinate is rounded to 1/256 of a texel. The weight 256 is split among mip levels, slices, columns and
rows in turn, each time into whole numbers. Four texels at a time are aligned to the largest and cut 4 bits
below its last, and their weighted sum is rounded, half away from zero, to the texels' own format. 8-bit
integers are filtered as 16-bit ones. Every step is exact in a double.
"""

from functools import cache, reduce
from pathlib import Path

from zluda_trace.translate.device import FLOAT, SIGNED
from zluda_trace.translate.lowering.instructions.formats import absolute, compare, flush, is_nan, with_sign
from zluda_trace.translate.lowering.instructions.integer import clamp_index, extreme
from zluda_trace.translate.lowering.instructions.tables import look_up
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.textures import AS_INTEGER, BORDER, MIRROR, NORMALIZED, SRGB, WRAP

ONE = 256


def _floor(x: Value) -> Value:
    return x.b.intrinsic("floor", x)


def _at_least(x: Value, low: Value | float) -> Value:
    return compare("ogt", x, low).select(x, low)


def _at_most(x: Value, high: Value | float) -> Value:
    return compare("olt", x, high).select(x, high)


def position(x: Value, size: Value, mode: Value, flags: Value, linear: Value) -> Value:
    """An `i64` in 256ths of a texel: of the texel itself, or of the first of the two that are blended."""
    x = is_nan(x).select(0.0, flush(x))
    x = _at_most(_at_least(x, -(2.0**30)), 2.0**30).cast("fpext", "double")
    # A normalised coordinate has 21 bits of fraction, or more if 256ths of a texel need them.
    grid = _at_least(_binade((size * 2 - 1).cast("sitofp", "double")) * ONE, 2.0**21)
    unit = (mode.eq(WRAP) | mode.eq(MIRROR)).select(
        x - _floor(x * 0.5) * 2.0, _at_most(_at_least(x, -2.0), 2.0)
    )
    x = (flags & NORMALIZED).eq(0).select(x, _floor(unit * grid) / grid * size.cast("sitofp", "double"))
    return linear.select(_floor(x * ONE - 127.5), _floor(x) * ONE).cast("fptosi", "i64")


def fold(index: Value, size: Value, mode: Value) -> Value:
    """The texel that an index stands for, or -1 for the border."""
    # `position` leaves an index at most one period outside the range, and an offset adds a few texels.
    period = extreme("max", True, mode.eq(MIRROR).select(size * 2, size), 1)
    wrapped = index.b.binary("urem", index + period * 16, period)
    wrapped = wrapped.ult(size).select(wrapped, period - 1 - wrapped)
    clamped = clamp_index(index, size - 1)
    clamped = (mode.eq(BORDER) & clamped.ne(index)).select(-1, clamped)
    return (mode.eq(WRAP) | mode.eq(MIRROR)).select(wrapped, clamped)


def share(weight: Value, fraction: Value) -> Value:
    return weight * fraction + ONE // 2 >> 8


@cache
def _srgb() -> list[float]:
    _, *rows = Path(__file__).with_name("srgb.txt").read_text().splitlines()
    return [int(number) * 2.0**-14 for row in rows for number in row.split()]


def number(bits: Value, kind: Value, size: Value, flags: Value) -> Value:
    """A channel as a `float`: integers as they are, not normalised."""
    spare = 32 - size * 8
    whole = kind.eq(SIGNED).select((bits << spare).ashr(spare), bits)
    real = size.eq(2).select(bits.resize(16).bitcast("half").cast("fpext", "float"), bits.bitcast("float"))
    value = kind.eq(FLOAT).select(real, whole.cast("sitofp", "float"))
    value = (flags & AS_INTEGER).eq(0).select(value, whole.bitcast("float"))
    return bits.b.rarely((flags & SRGB).ne(0), lambda: look_up("srgb", "float", _srgb(), bits & 0xFF), value)


def _is_fixed(kind: Value, flags: Value) -> Value:
    return kind.ne(FLOAT) & (flags & AS_INTEGER + SRGB).eq(0)


def _normalise(value: Value, kind: Value, size: Value) -> Value:
    largest = (1 << size * 8 - kind.eq(SIGNED).resize(32)) - 1
    return _at_least(value / largest.cast("sitofp", "float"), -1.0)


def unfiltered(bits: Value, kind: Value, size: Value, flags: Value) -> Value:
    value = number(bits, kind, size, flags)
    return _is_fixed(kind, flags).select(_normalise(value, kind, size), value).as_int()


def _binade(x: Value) -> Value:
    """The power of two at or below the size of a double."""
    return (x.as_int() & 0x7FF << 52).bitcast("double")


def _last_place(x: Value, kind: Value, size: Value, flags: Value) -> Value:
    short = (kind.eq(FLOAT) & size.eq(2)) | (flags & SRGB).ne(0)
    binade = _at_most(_binade(x), 2.0**127)
    return short.select(_at_least(binade, 2.0**-14) * 2.0**-10, _at_least(binade, 2.0**-127) * 2.0**-23)


def blend(
    kind: Value, size: Value, flags: Value, weight: Value, across: Value, down: Value, *corners: Value
) -> Value:
    """The weighted sum of the channels of four texels, in 256ths. The left and top ones come first."""
    right = share(weight, across)
    top_left, bottom_right = share(weight - right, ONE - down), share(right, down)
    weights = (top_left, right - bottom_right, weight - right - top_left, bottom_right)
    values = [
        w.eq(0)
        .select(-0.0, flush(bits.b.outline("texel.number", number, bits, kind, size, flags)))
        .cast("fpext", "double")
        for bits, w in zip(corners, weights, strict=True)
    ]
    quantum = _last_place(reduce(_at_least, map(_binade, values)), kind, size, flags) * 2.0**-4
    scale = 1.0 / quantum
    terms = (
        x.b.intrinsic("trunc", x * scale) * w.cast("sitofp", "double")
        for x, w in zip(values, weights, strict=True)
    )
    return reduce(Value.__add__, terms) * quantum


def filtered(total: Value, kind: Value, size: Value, flags: Value) -> Value:
    """From the sum of what `blend` gave."""
    mean = total * (1 / ONE)
    last = _last_place(mean, kind, size, flags)
    real = flush(with_sign(_floor(absolute(mean) / last + 0.5) * last, mean).cast("fptrunc", "float"))
    fixed = _is_fixed(kind, flags)
    whole = fixed.select(total, 0.0).cast("fptosi", "i32")
    widened = kind.eq(SIGNED).select(
        whole + (whole.ashr(4) + whole.ashr(12) + 4).ashr(3), share(whole, whole.b.const("i32", 257))
    )
    whole = size.eq(1).select(widened, (whole + ONE // 2).ashr(8))
    return fixed.select(
        _normalise(whole.cast("sitofp", "float"), kind, size.b.const("i32", 2)), real
    ).as_int()
