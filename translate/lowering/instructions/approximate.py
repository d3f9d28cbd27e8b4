"""Approximate instructions, put together from the flushing functions as NVIDIA's compiler does it.

A target may supply those functions from its own hardware. Otherwise they come from `special_functions`.
"""

from math import inf

from zluda_trace.translate.lowering.instructions import special_functions
from zluda_trace.translate.lowering.instructions.formats import (
    BFLOATS,
    HALVES,
    absolute,
    compare,
    elementwise,
    fma,
    is_nan,
    name_of,
    widen,
)
from zluda_trace.translate.lowering.instructions.rounding import narrow
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

SMALLEST_NORMAL, SCALE = 2.0**-126, 2.0**24


def basic(op: Op, name: str, x: Value) -> Value:
    form = "tanh.approx.f32" if name == "tanh" else f"{name}.approx.ftz.{name_of(x)}"
    native = op.target.approximate(form, x)
    return special_functions.evaluate(name, x) if native is None else native


def _subnormal(x: Value) -> Value:
    return compare("olt", absolute(x), SMALLEST_NORMAL)


def _huge(x: Value) -> Value:
    """Whether the reciprocal of `x` is subnormal."""
    return compare("ogt", absolute(x), 1 / SMALLEST_NORMAL)


@rule("rcp|sqrt|rsqrt|ex2|lg2 approx ftz f32", "sin|cos approx {ftz} f32", "tanh approx f32")
def flushing(op: Op) -> Value:
    return basic(op, op.opcode, *op.sources(1))


@rule("sqrt|rsqrt|lg2 approx f32")
def scaled(op: Op) -> Value:
    (x,) = op.sources(1)
    tiny = _subnormal(x)
    y = basic(op, op.opcode, tiny.select(x * SCALE, x))
    return tiny.select(
        y - 24.0 if op.opcode == "lg2" else y * SCALE ** (-0.5 if op.opcode == "sqrt" else 0.5), y
    )


@rule("ex2 approx f32")
def power_of_two(op: Op) -> Value:
    (x,) = op.sources(1)
    tiny = compare("olt", x, -126.0)
    y = basic(op, "ex2", tiny.select(x * 0.5, x))
    return tiny.select(y * y, y)


def _factors(op: Op) -> tuple[Value, Value]:
    """Two numbers whose product is the quotient. `div.approx` flushes the reciprocal of a huge divisor."""
    a, b = op.sources(2) if op.opcode.startswith("div") else (op.b.const("float", 1.0), *op.sources(1))
    literal = b.constant
    if op.opcode.startswith("div") and literal is not None and 0 < literal >> 23 & 0xFF < 253:
        return a, 1.0 / b  # Rounded to nearest, at compile time.
    if op.has("ftz"):
        scale = _huge(b).select(0.25, 1.0, "float") if op.has("full") else None
    else:
        scale = _subnormal(b).select(SCALE, 1.0, "float")
        scale = _huge(b).select(0.25, scale) if op.has("full") or op.opcode.startswith("rcp") else scale
    if scale is not None:
        a, b = _multiply(op, a, scale), _multiply(op, b, scale)
    # LLVM folds a target's own reciprocal of a constant without flushing it.
    return a, basic(op, "rcp", b) if literal is None else special_functions.evaluate("rcp", b)


def _multiply(op: Op, a: Value, b: Value) -> Value:
    return op.apply("mul.rn.ftz.f32" if op.has("ftz") and not op.target.flushes else "mul.rn.f32", a, b)


@rule("div approx|full {ftz} f32", "rcp approx f32")
def divide(op: Op) -> Value:
    return _multiply(op, *_factors(op))


@rule("div#factors approx|full {ftz} f32", "rcp#factors approx f32")
def factors(op: Op) -> None:
    """What `passes.fuse` keeps of a division."""
    op.write_pair(*_factors(op))


@rule(f"tanh approx {HALVES}|{BFLOATS}", f"ex2 approx {HALVES}", f"ex2 approx ftz {BFLOATS}")
def short(op: Op) -> Value:
    """The f32 result, truncated, but infinite where it is out of range."""

    def compute(x: Value) -> Value:
        y = basic(op, op.opcode, widen(x))
        y = compare("oge", y, 65536.0).select(inf, y) if x.type == "half" else y
        return narrow(y, name_of(x), "rz")

    return elementwise(op, 1, compute)


@rule("rcp|rsqrt approx ftz f64")
def high_word(op: Op) -> Value:
    return basic(op, op.opcode, *op.sources(1))


@rule("rsqrt approx f64")
def refined(op: Op) -> Value:
    """One step of Halley's method from the result for the high word."""
    (x,) = op.sources(1)
    scale = compare("olt", absolute(x), 2.0**-1022).select(2.0**27, 1.0, "double")
    x = x * scale * scale
    y = basic(op, "rsqrt", x)
    error = fma(x, -(y * y), op.b.const("double", 1.0))
    better = fma(fma(error, 0.375, op.b.const("double", 0.5)), y * error, y) * scale
    return is_nan(better).select(y, better)
