"""`cvt`: between integers, between floats, and from each to the other."""

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.formats import (
    compare,
    finish,
    flush,
    flush_rounded,
    format_of,
    is_nan,
    magnitude,
    widen,
)
from zluda_trace.translate.lowering.instructions.integer import clamp, extreme
from zluda_trace.translate.lowering.instructions.rounding import MODES, from_integer, narrow, round_off
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule

INTEGERS = "u8|u16|u32|u64|s8|s16|s32|s64"
FLOATS = "f16|bf16|f32|f64"
WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _source(op: Op) -> Value:
    """A `float` or `double`. The hardware flushes only what has the range of an f32, and not on its way to
    f16."""
    x = widen(op.source(1))
    return flush(x) if op.has("ftz") and op.type in ("f32", "bf16") and op.types[0] != "f16" else x


def _range(type: str) -> tuple[int, int]:
    low = -(1 << ptx.TYPE_BITS[type] - 1) if type[0] == "s" else 0
    return low, low + (1 << ptx.TYPE_BITS[type]) - 1


@rule(f"cvt {{sat}} {INTEGERS} {INTEGERS}")
def integer_to_integer(op: Op) -> Value:
    (value,) = op.sources(1)
    if op.has("sat"):
        (low, high), (lowest, highest) = map(_range, op.types)
        value = extreme("max", op.signed, value, low) if low > lowest else value
        value = extreme("min", op.signed, value, high) if high < highest else value
    return value.resize(ptx.TYPE_BITS[op.types[0]], op.signed)


@rule(f"cvt {MODES} {{ftz}} {{sat}} {FLOATS} {INTEGERS}")
def integer_to_float(op: Op) -> Value:
    to, mode = op.types[0], op.choice(MODES)
    if to in ("f32", "f64"):
        return finish(op, from_integer(op.source(1), op.signed, to, mode))
    # What a float cannot hold exactly is out of range for f16 anyway.
    single = from_integer(op.source(1), op.signed, "f32", "rn" if to == "f16" else "odd")
    return finish(op, narrow(single, to, mode))


def truncate(x: Value, type: str) -> Value:
    """A `float` or `double` as the nearest integer of a PTX type towards zero. NaN gives 0.

    `llvm.fptosi.sat` means the same, but x86 does it one lane at a time.
    """
    low, high = _range(type)
    inside = compare("ogt", x, float(low)) & compare("olt", x, float(high + 1))
    wide = f"i{max(ptx.TYPE_BITS[type], 32)}"
    whole = inside.select(x, 0.0).cast("fptoui" if type in ("u32", "u64") else "fptosi", wide)
    whole = compare("ole", x, float(low)).select(low, whole) if low else whole
    return compare("oge", x, float(high + 1)).select(high, whole).resize(ptx.TYPE_BITS[type])


@rule(f"cvt {'|'.join(WHOLE)} {{ftz}} {{sat}} {INTEGERS} {FLOATS}")
def float_to_integer(op: Op) -> Value:
    """Always saturates. NaN gives 0, or just the top bit where either type has 64 bits."""
    to = op.types[0]
    x = _source(op)
    whole = x if op.has("rzi") else op.b.intrinsic(WHOLE[op.choice(WHOLE)], x)
    result = (
        op.target.exact(f"cvt.rzi.{to}.f32", whole) if x.type == "float" and to in ("s32", "u32") else None
    )
    result = truncate(whole, to) if result is None else result
    return is_nan(x).select(1 << result.bits - 1, result) if 64 in (x.bits, result.bits) else result


def _finite(x: Value) -> Value:
    """`.satfinite`: an infinity becomes the largest number of its sign."""
    return magnitude(x).eq(format_of(x).infinity).select(x.as_int() - 1, x.as_int()).bitcast(x.type)


def _to_float(op: Op, x: Value, to: str) -> Value:
    mode = op.choice(MODES, "rn")
    y = x.cast("fpext", "double") if to == "f64" else narrow(x, to, mode)
    if op.has("ftz") and op.types == ["f32", "f64"]:
        y = flush_rounded(y, narrow(x + x, to, mode))
    return finish(op, _finite(y) if op.has("satfinite") else y)


@rule(
    f"cvt {{{MODES}|{'|'.join(WHOLE)}}} {{ftz}} {{sat}} {FLOATS} {FLOATS}",
    "cvt rn|rz {relu} {satfinite} f16|bf16 f32",
)
def float_to_float(op: Op) -> Value:
    if op.has("sat") and op.types[0] == "bf16":
        raise Unsupported("a bf16 cannot be saturated")
    x, whole = _source(op), op.choice(WHOLE)
    return _to_float(op, op.b.intrinsic(WHOLE[whole], x) if whole else x, op.types[0])


@rule("cvt rn|rz {relu} {satfinite} f16x2|bf16x2 f32")
def pair_to_halves(op: Op) -> Value:
    return op.b.join([_to_float(op, x, op.types[0][:-2]) for x in reversed(op.sources(2, "f32"))])


@rule("cvt rna {satfinite} tf32 f32", "cvt rn|rz {relu} {satfinite} tf32 f32")
def to_tensor_float(op: Op) -> Value:
    (x,), mode = op.sources(1, "f32"), op.choice("rna|rn|rz")
    nan = x.as_int() if mode == "rna" else 0x7FFFFFFF
    bits = is_nan(x).select(nan, round_off(finish(op, x).as_int(), 13, mode)) & -0x2000
    if op.has("satfinite"):
        beyond = op.b.compare("uge" if mode == "rna" else "eq", bits & 0x7FFFFFFF, 0x7F800000)
        bits = beyond.select(bits - 0x2000, bits)
    return bits


@rule("cvt pack sat u16|s16 s32", "cvt pack sat u2|s2|u4|s4|u8|s8 s32 b32")
def pack(op: Op) -> Value:
    to = op.choice("u2|s2|u4|s4|u8|s8|u16|s16")
    width = int(to[1:])
    high, low = (clamp(op.source(index, "s32"), width, to[0] == "s") & (1 << width) - 1 for index in (1, 2))
    packed = high << width | low
    return packed if width == 16 else op.source(3, "b32") << 2 * width | packed
