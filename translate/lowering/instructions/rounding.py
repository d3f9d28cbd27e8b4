"""Rounding in every mode, on machines that only round to nearest.

Switching the machine's mode is slow on GPUs, and LLVM moves arithmetic across the switch. So an operation is
done to nearest, the *sign* of its error is found exactly, and the result steps to its neighbour if the mode
asks for that. An `error` here is any float with the sign of `exact - nearest`: zero or NaN if they are equal.

The mode `odd` truncates, and sets the last bit if anything was lost. Rounding such a result again, to a
format with at least two bits fewer, gives what one rounding of the exact value would.
"""

from zluda_trace.translate.lowering.function import LLVM_TYPES
from zluda_trace.translate.lowering.instructions.bits import leading_zeros
from zluda_trace.translate.lowering.instructions.formats import (
    FORMATS,
    absolute,
    compare,
    fma,
    format_of,
    is_nan,
    magnitude,
    name_of,
    with_sign,
)
from zluda_trace.translate.lowering.instructions.integer import extreme
from zluda_trace.translate.lowering.ir import Value

MODES = "rn|rz|rm|rp"


def step(nearest: Value, error: Value, mode: str) -> Value:
    bits = nearest.as_int()
    above, below, negative = compare("ogt", error, 0.0), compare("olt", error, 0.0), bits.slt(0)
    if mode in ("rz", "odd"):
        bits -= negative.select(above, below).resize(bits.bits)
        bits = bits | (above | below).resize(bits.bits) if mode == "odd" else bits
    else:
        upwards = bits.ashr(bits.bits - 1) | 1
        bits = above.select(bits + upwards, bits) if mode == "rp" else below.select(bits - upwards, bits)
    return bits.bitcast(nearest.type)


def sum_error(a: Value, b: Value, nearest: Value) -> Value:
    """Dekker's: the larger term minus the rounded sum is exact."""
    ordered = compare("oge", absolute(a), absolute(b))
    return ordered.select(a, b) - nearest + ordered.select(b, a)


def _underflow_scale(x: Value) -> tuple[Value, float]:
    """Whether an error term beside `x` could underflow, and a factor whose square prevents that."""
    form = format_of(x)
    lowest = form.bias + form.fraction - 1
    return compare("olt", absolute(x), 2.0 ** (2 * form.fraction + 4 - lowest)), 2.0 ** (lowest // 2 + 1)


def product_error(a: Value, b: Value, nearest: Value) -> Value:
    small, factor = _underflow_scale(nearest)
    scale = small.select(factor, 1.0, a.type)
    return fma(a * scale, b * scale, -(nearest * scale * scale))


def quotient_error(a: Value, b: Value, nearest: Value) -> Value:
    small, factor = _underflow_scale(a)
    scale = small.select(factor, 1.0, a.type)
    remainder = fma(-(nearest * scale), b, a * scale)
    return compare("olt", b, 0.0).select(-remainder, remainder)


def root_error(a: Value, nearest: Value) -> Value:
    small, factor = _underflow_scale(a)
    scale = small.select(factor, 1.0, a.type)
    return fma(-(nearest * scale), nearest * scale, a * scale * scale)


def short_fma_error(a: Value, b: Value, c: Value, nearest: Value) -> Value:
    """For factors with so few bits that their product is exact, or would be if it did not overflow."""
    product_leads = compare("oge", absolute(a * b), absolute(c))
    return product_leads.select(fma(a, b, -nearest) + c, fma(a, b, c - nearest))


def fma_error(a: Value, b: Value, c: Value, nearest: Value) -> Value:
    if a.type == "double":
        return a.b.outline("fma.error", _double_fma_error, a, b, c, nearest)
    a, b, c, nearest = (x.cast("fpext", "double") for x in (a, b, c, nearest))
    return sum_error(a * b, c, nearest)


def _double_fma_error(a: Value, b: Value, c: Value, nearest: Value) -> Value:
    """Boldo and Muller's exact error of an FMA, on operands scaled so that nothing overflows or underflows.

    A term that is far below the other matters only by its sign, so the distance between them is limited.
    """
    special = (
        ~(_is_finite(a) & _is_finite(b) & _is_finite(c)) | compare("oeq", a, 0.0) | compare("oeq", b, 0.0)
    )
    (a, a_exponent), (b, b_exponent), (c, c_exponent) = _normalise(a), _normalise(b), _normalise(c)
    origin = extreme("max", True, a_exponent + b_exponent, c_exponent - 120)
    c = c * _power(c_exponent - origin)
    fraction, exponent = _normalise(nearest)
    nearest = _is_finite(nearest).select(fraction * _power(exponent - origin), nearest)
    unbounded, product = fma(a, b, c), a * b
    product_rest = fma(a, b, -product)
    tail = c + product_rest
    head = product + tail
    error = head - unbounded + sum_error(product, tail, head) + sum_error(c, product_rest, tail)
    return special.select(0.0, compare("oeq", unbounded, nearest).select(error, unbounded - nearest))


def _is_finite(x: Value) -> Value:
    return magnitude(x).ult(format_of(x).infinity)


def _normalise(x: Value) -> tuple[Value, Value]:
    """A finite double as a fraction from 1 to 2 and an exponent. Zero gets a very low exponent."""
    tiny = magnitude(x).ult(1 << 52)
    bits = tiny.select(x * 2.0**64, x).as_int()
    exponent = (bits >> 52 & 0x7FF) - tiny.select(1023 + 64, 1023, "i64")
    fraction = (bits & ~(0x7FF << 52) | 1023 << 52).bitcast("double")
    zero = compare("oeq", x, 0.0)
    return zero.select(x, fraction), zero.select(-4000, exponent)


def _power(exponent: Value) -> Value:
    return (extreme("min", True, extreme("max", True, exponent, -250), 250) + 1023 << 52).bitcast("double")


def round_off(bits: Value, count: int, mode: str) -> Value:
    """Prepare the bits of a finite float for losing their lowest `count`."""
    mask = (1 << count) - 1
    if mode in ("rm", "rp"):
        return (bits.slt(0) if mode == "rm" else bits.sge(0)).select(bits + mask, bits)
    if mode == "rn":
        return bits + (mask >> 1) + (bits >> count & 1)
    return bits + (mask + 1 >> 1) if mode == "rna" else bits


def narrow(x: Value, to: str, mode: str = "rn") -> Value:
    """A `float` or `double` as an `f32`, `f16` or `bf16`."""
    if name_of(x) == to:
        return x
    if x.type == "double" and to != "f32":
        x = narrow(x, "f32", "odd")
    if to == "bf16":
        return is_nan(x).select(0x7FFF, round_off(x.as_int(), 16, mode) >> 16).resize(16)
    nearest = x.cast("fptrunc", LLVM_TYPES[to])
    return nearest if mode == "rn" else step(nearest, x - nearest.cast("fpext", x.type), mode)


def from_integer(value: Value, signed: bool, to: str, mode: str) -> Value:
    """As an `f32` or `f64`."""
    type, precision = LLVM_TYPES[to], FORMATS[to].fraction + 1
    exact = value.bits <= precision
    value = value.resize(max(value.bits, 32), signed)
    if mode == "rn" or exact:
        return value.cast("sitofp" if signed else "uitofp", type)
    negative = value.slt(0) if signed else value.b.const("i1", 0)
    size = negative.select(-value, value)
    lost = size & value.b.const(value.type, -1) >> precision >> leading_zeros(size | 1)
    truncated = (size - lost).cast("uitofp", type)
    truncated = negative.select(-truncated, truncated)
    return step(truncated, with_sign(lost.ne(0).select(1.0, 0.0, type), truncated), mode)
