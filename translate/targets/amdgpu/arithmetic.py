"""PTX instructions that are one AMD instruction, or a few, where the portable rule takes many."""

import math

from zluda_trace.translate.lowering.instructions.formats import flush
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op, convert

APPROXIMATE = {"ex2": "exp2", "lg2": "log", "rcp": "rcp", "rsqrt": "rsq", "sqrt": "sqrt"}
"""These flush subnormals and are good to one unit in the last place."""
TANH_IS_ITS_ARGUMENT = 2.0**-7
WITH_MIXED_DOTS = ("gfx11", "gfx12")
WITH_DOTS = ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx103", *WITH_MIXED_DOTS)
NO_CLAMP = "i1 false"


def _call(name: str, first: Value, *others: Value | str) -> Value:
    return first.b.call(f"llvm.amdgcn.{name}", first.type, first, *others)


def approximate(name: str, x: Value) -> Value | None:
    if name == "tanh.approx.f32":
        size = x.b.intrinsic("fabs", x)
        y = 1.0 - 2.0 * _call("rcp.f32", _call("exp2.f32", size * (2 / math.log(2))) + 1.0)
        return x.b.compare("ult", size, TANH_IS_ITS_ARGUMENT).select(x, x.b.intrinsic("copysign", y, x))
    native = APPROXIMATE.get(name.removesuffix(".approx.ftz.f32"))
    return _call(f"{native}.f32", x) if native else None


def dot_product(arch: str, name: str, a: Value, b: Value, total: Value) -> Value | None:
    signs = [type == "s32" for type in name.split(".")[1:]]
    if any(signs) and arch.startswith(WITH_MIXED_DOTS):
        flags = [f"i1 {int(signed)}" for signed in signs]
        return a.b.call("llvm.amdgcn.sudot4", "i32", flags[0], a, flags[1], b, total, NO_CLAMP)
    if signs[0] == signs[1] and arch.startswith(WITH_DOTS):
        return _call("sdot4" if signs[0] else "udot4", a, b, total, NO_CLAMP)
    return None


def permute(low: Value, high: Value, selector: Value) -> Value | None:
    """AMD's selector has a byte for each of NVIDIA's nibbles, and cannot spread every byte's sign."""
    if selector.constant is None or selector.constant & 0x8888:
        return None
    spread = sum((selector.constant >> 4 * n & 7) << 8 * n for n in range(4))
    return _call("perm", high, low, f"i32 {spread}")


def rough(name: str, x: Value) -> Value | None:
    """Approximate instructions that only code for speed takes from the hardware.

    The sine and cosine take revolutions. Converting, as NVIDIA's compiler does too, uses two thirds of the
    bound.
    """
    function = name.partition(".")[0]
    if function in ("sin", "cos"):
        return _call(f"{function}.f32", x * (0.5 / math.pi))
    if x.type == "double":
        return _high_word(_call(f"{APPROXIMATE[function]}.f64", _high_word(x)))
    return None


def _high_word(x: Value) -> Value:
    return flush((x.as_int() & -1 << 32).bitcast("double"))


def saturate(x: Value) -> Value:
    """LLVM makes this a modifier of the instruction that computes `x`."""
    return x.b.intrinsic("minimumnum", x.b.intrinsic("maximumnum", x, 0.0), 1.0)


def flush_unrounded(op: Op) -> None:
    """The hardware flushes what it rounds. This is for results that LLVM may take for a copy of bits."""
    if op.opcode in ("abs", "neg", "cvt", "min", "max") and op.types[0] == "f32":
        op.writes = [
            (register, convert(op.b.intrinsic("canonicalize", convert(value, "float")), value.type))
            for register, value in op.writes
        ]
