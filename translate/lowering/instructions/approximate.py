"""Approximate instructions, put together from the flushing f32 functions as NVIDIA's compiler does it.

A target may supply those functions from its own hardware. Otherwise they come from `special_functions`.
"""

from zluda_trace.translate.lowering.instructions import special_functions
from zluda_trace.translate.lowering.instructions.formats import (
    BFLOATS,
    HALVES,
    absolute,
    compare,
    elementwise,
    flush,
    name_of,
    widen,
)
from zluda_trace.translate.lowering.instructions.rounding import narrow
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

SMALLEST_NORMAL, LIFT = 2.0**-126, 2.0**24


def basic(op: Op, name: str, x: Value) -> Value:
    native = op.target.approximate("tanh.approx.f32" if name == "tanh" else f"{name}.approx.ftz.f32", x)
    return special_functions.evaluate(name, x) if native is None else native


def _subnormal(x: Value) -> Value:
    return compare("olt", absolute(x), SMALLEST_NORMAL)


def _into_range(divisor: Value) -> Value:
    """A factor after which neither `divisor` nor its reciprocal is subnormal."""
    huge = compare("ogt", absolute(divisor), 2.0**126)
    return huge.select(0.25, _subnormal(divisor).select(LIFT, 1.0, "float"))


@rule("rcp|sqrt|rsqrt|ex2|lg2 approx ftz f32", "sin|cos approx {ftz} f32", "tanh approx f32")
def flushing(op: Op) -> Value:
    return basic(op, op.opcode, *op.sources(1))


@rule("rcp approx f32")
def reciprocal(op: Op) -> Value:
    (x,) = op.sources(1)
    scale = _into_range(x)
    return basic(op, "rcp", x * scale) * scale


@rule("sqrt|rsqrt|lg2 approx f32")
def lifted(op: Op) -> Value:
    (x,) = op.sources(1)
    tiny = _subnormal(x)
    y = basic(op, op.opcode, tiny.select(x * LIFT, x))
    return tiny.select(
        y - 24.0 if op.opcode == "lg2" else y * LIFT ** (-0.5 if op.opcode == "sqrt" else 0.5), y
    )


@rule("ex2 approx f32")
def power_of_two(op: Op) -> Value:
    (x,) = op.sources(1)
    tiny = compare("olt", x, -126.0)
    y = basic(op, "ex2", tiny.select(x * 0.5, x))
    return tiny.select(y * y, y)


@rule("div approx|full {ftz} f32")
def divide(op: Op) -> Value:
    """`.approx` gives zero for a divisor above 2**126, whose reciprocal is flushed."""
    multiply = "mul.rn.ftz.f32" if op.has("ftz") else "mul.rn.f32"
    a, b = op.sources(2)
    if op.has("full") or not op.has("ftz"):
        scale = _into_range(b) if op.has("full") else _subnormal(b).select(LIFT, 1.0, "float")
        scale = _subnormal(b).select(1.0, scale) if op.has("ftz") else scale
        a, b = op.apply(multiply, a, scale), b * scale
    return op.apply(multiply, a, basic(op, "rcp", b))


@rule(f"tanh approx {HALVES}|{BFLOATS}", f"ex2 approx {HALVES}", f"ex2 approx ftz {BFLOATS}")
def short(op: Op) -> Value:
    return elementwise(op, 1, lambda x: narrow(basic(op, op.opcode, widen(x)), name_of(x)))


@rule("rcp approx ftz f64", "rsqrt approx {ftz} f64")
def double(op: Op) -> Value:
    """With `.ftz` only the high word counts, of the source and of the result."""
    (x,) = op.sources(1)
    if not op.has("ftz"):
        return 1.0 / op.b.intrinsic("sqrt", x)
    x = flush((x.as_int() & -1 << 32).bitcast("double"))
    y = 1.0 / (x if op.opcode == "rcp" else op.b.intrinsic("sqrt", x))
    return flush((y.as_int() & -1 << 32).bitcast("double"))
