"""Floats of 8, 6 and 4 bits, and the powers of two that scale blocks of them."""

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.formats import (
    FORMATS,
    absolute,
    compare,
    finish,
    is_nan,
    magnitude,
    unpack,
    widen,
)
from zluda_trace.translate.lowering.instructions.integer import extreme
from zluda_trace.translate.lowering.instructions.rounding import round_off
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "e3m2": 28.0, "e2m3": 7.5, "e2m1": 6.0}
_PAIRS = "|".join(f"{name}x2" for name in LARGEST)
_NAN_SCALE = 0xFF


def _to_small(x: Value, to: str) -> Value:
    """A `float`, to nearest and saturated, in an `i32`. In a format with no NaN, that gives the largest."""
    form, size = FORMATS[to], absolute(x)
    size = compare("olt", size, LARGEST[to]).select(size, LARGEST[to])
    lost = 23 - form.fraction
    normal = (round_off(size.as_int(), lost, "rn") >> lost) - (127 - form.bias << form.fraction)
    # Beside this number, a float's last bit is worth as much as a subnormal's.
    subnormal = (size + 2.0 ** (24 - form.bias - form.fraction)).as_int() & form.sign - 1
    bits = compare("olt", size, 2.0 ** (1 - form.bias)).select(subnormal, normal)
    return is_nan(x).select(form.sign - 1, bits | (x.as_int() >> 31) * form.sign)


def from_small(bits: Value, type: str) -> Value:
    """The lowest of an integer's bits as a `half`, which holds all these formats exactly."""
    form, bits = FORMATS[type], bits.resize(16)
    if type == "e5m2":
        return (bits << 8).bitcast("half")
    sign, size = (bits & form.sign) << 15 - form.exponent - form.fraction, bits & form.sign - 1
    scaled = (sign | size << 10 - form.fraction).bitcast("half") * 2.0 ** (15 - form.bias)
    return size.eq(0x7F).select(bits.b.from_bits("half", 0x7FFF), scaled) if type == "e4m3" else scaled


def from_scale(byte: Value) -> Value:
    """A `ue8m0` as a bf16."""
    bits = byte.resize(16)
    return bits.eq(_NAN_SCALE).select(0x7FFF, bits.eq(0).select(0x40, bits << 7))


def _pair(op: Op) -> list[Value]:
    """Two `float`s, the one for the low bits first."""
    return list(map(widen, op.sources(2)[::-1] if op.type == "f32" else unpack(op.sources(1)[0], op.type)))


@rule(f"cvt rn satfinite {{relu}} {_PAIRS} f32|f16x2|bf16x2")
def to_small_floats(op: Op) -> Value:
    to = op.types[0]
    low, high = (_to_small(finish(op, x), to[:4]) for x in _pair(op))
    return (low | high << ptx.TYPE_BITS[to] // 2).resize(ptx.TYPE_BITS[to])


@rule(f"cvt rn {{relu}} f16x2 {_PAIRS}")
def from_small_floats(op: Op) -> Value:
    (pair,) = op.sources(1)
    return op.b.join([finish(op, from_small(bits, op.type[:4])) for bits in (pair, pair >> pair.bits // 2)])


@rule("cvt rz|rp {satfinite} ue8m0x2 f32|bf16x2")
def to_scales(op: Op) -> Value:
    """The sign is ignored. The smallest scale is a subnormal float, and there is no zero."""

    def convert(x: Value) -> Value:
        size = magnitude(x)
        exponent = size.ule(1 << 22).select(0, round_off(size, 23, op.choice("rz|rp")) >> 23)
        exponent = extreme("min", False, exponent, _NAN_SCALE - op.has("satfinite"))
        return is_nan(x).select(_NAN_SCALE, exponent).resize(8)

    return op.b.join(list(map(convert, _pair(op))))


@rule("cvt rn bf16x2 ue8m0x2")
def from_scales(op: Op) -> Value:
    return op.b.join(list(map(from_scale, op.sources(1)[0].split(8))))
