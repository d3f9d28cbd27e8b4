"""Floating-point arithmetic that has one right answer. To nearest, each operation is one of LLVM's."""

from collections.abc import Callable, Sequence
from functools import reduce

from zluda_trace.translate.lowering.instructions import rounding
from zluda_trace.translate.lowering.instructions.formats import (
    BFLOATS,
    HALVES,
    absolute,
    compare,
    elementwise,
    finish,
    flush,
    flush_rounded,
    fma,
    format_of,
    is_nan,
    magnitude,
    name_of,
    nan_like,
    negative,
    numbers,
    widen,
    with_sign,
)
from zluda_trace.translate.lowering.instructions.rounding import MODES, narrow, step
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule

OUT_OF_BOUNDS_NAN = 0x7FF7
"""What a tensor copy writes for an element outside the tensor."""


def add(mode: str, a: Value, b: Value) -> Value:
    if mode == "rm":  # The one mode in which terms that cancel give a negative zero.
        return -add("rp", -a, -b)
    total = a + b
    return total if mode == "rn" else step(total, rounding.sum_error(a, b, total), mode)


def subtract(mode: str, a: Value, b: Value) -> Value:
    return a - b if mode == "rn" else add(mode, a, -b)


def multiply(mode: str, a: Value, b: Value) -> Value:
    product = a * b
    return product if mode == "rn" else step(product, rounding.product_error(a, b, product), mode)


def multiply_add(mode: str, a: Value, b: Value, c: Value) -> Value:
    if a.bits == 16:
        x, y, z = widen(a), widen(b), widen(c)
        total = fma(x, y, z)
        return narrow(step(total, rounding.short_fma_error(x, y, z, total), "odd"), name_of(a))
    if mode == "rm":
        return -multiply_add("rp", -a, b, -c)
    total = fma(a, b, c)
    return total if mode == "rn" else step(total, rounding.fma_error(a, b, c, total), mode)


def divide(mode: str, a: Value, b: Value) -> Value:
    quotient = a / b
    return quotient if mode == "rn" else step(quotient, rounding.quotient_error(a, b, quotient), mode)


def reciprocal(mode: str, a: Value) -> Value:
    return divide(mode, a.b.const(a.type, 1.0), a)


def square_root(mode: str, a: Value) -> Value:
    root = a.b.intrinsic("sqrt", a)
    return root if mode == "rn" else step(root, rounding.root_error(a, root), mode)


OPERATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    "add": (add, 2),
    "sub": (subtract, 2),
    "mul": (multiply, 2),
    "fma": (multiply_add, 3),
    "mad": (multiply_add, 3),
    "div": (divide, 2),
    "rcp": (reciprocal, 1),
    "sqrt": (square_root, 1),
}


def _flush_result(opcode: str, mode: str, sources: Sequence[Value], result: Value) -> Value:
    if opcode in ("add", "sub"):  # A sum that small is exact.
        return flush(result)
    if opcode == "sqrt":
        return result
    if opcode == "rcp":
        return flush_rounded(result, divide(mode, result.b.const(result.type, 2.0), *sources))
    doubled = (x if n == 1 else x + x for n, x in enumerate(sources))
    return flush_rounded(result, OPERATIONS[opcode][0](mode, *doubled))


@rule(
    f"add|sub|mul {{{MODES}}} {{ftz}} {{sat}} f32",
    f"add|sub|mul {{{MODES}}} f64",
    f"add|sub|mul {{rn}} {{ftz}} {{sat}} {HALVES}",
    f"add|sub|mul {{rn}} {BFLOATS}",
    f"fma {MODES} {{ftz}} {{sat}} f32",
    f"fma {MODES} f64",
    f"mad {{{MODES}}} {{ftz}} {{sat}} f32",
    f"mad {{{MODES}}} f64",
    f"add|sub|mul {{{MODES}}} {{ftz}} f32x2",
    f"fma {MODES} {{ftz}} f32x2",
    f"fma rn {{ftz}} {{sat|relu}} {{oob}} {HALVES}",
    f"fma rn {{relu}} {{oob}} {BFLOATS}",
    f"div|rcp|sqrt {MODES} {{ftz}} f32",
    f"div|rcp|sqrt {MODES} f64",
)
def arithmetic(op: Op) -> Value:
    (operation, count), mode = OPERATIONS[op.opcode], op.choice(MODES, "rn")
    plain_pair = op.type == "f16x2" and not op.has("ftz", "sat", "relu", "oob")
    if plain_pair and (native := op.target.exact(f"{op.opcode}.rn.f16x2", *op.sources(count))) is not None:
        return native

    def compute(*sources: Value) -> Value:
        if sources[0].type == "i16" and count == 2:  # A float has bits enough to be rounded twice.
            return narrow(operation(mode, *map(widen, sources)), "bf16")
        result = op.target.exact("fma.rn.f16", *sources) if (sources[0].type, count) == ("half", 3) else None
        result = operation(mode, *sources) if result is None else result
        if op.has("oob"):
            a, b = (magnitude(source).eq(OUT_OF_BOUNDS_NAN) for source in sources[:2])
            result = (a | b).select(0, result)
        if op.has("ftz"):
            result = _flush_result(op.opcode, mode, sources, result)
        return finish(op, result)

    return elementwise(op, count, compute)


@rule(f"mul#factors {{ftz}} f32|f64|{HALVES}|{BFLOATS}")
def factors(op: Op) -> None:
    """What `passes.fuse` keeps of a multiplication."""
    op.write_pair(*op.sources(2))


@rule(f"abs|neg {{ftz}} f32|{HALVES}", f"abs|neg f64|{BFLOATS}")
def change_sign(op: Op) -> Value:
    return elementwise(op, 1, absolute if op.opcode == "abs" else negative)


@rule("copysign f32|f64")
def copy_sign(op: Op) -> Value:
    sign, size = op.sources(2)
    return op.b.intrinsic("copysign", size, sign)


def _extremum(op: Op, a: Value, b: Value) -> Value:
    """A number wins over NaN, and −0 is below +0."""
    name = op.opcode
    if a.type != "i16" and (native := op.target.exact(f"{name}.{name_of(a)}", a, b)) is not None:
        return native
    first = compare("olt" if name == "min" else "ogt", a, b) | is_nan(b)
    zeros = a.as_int() | b.as_int() if name == "min" else a.as_int() & b.as_int()
    return compare("oeq", a, b).select(zeros.bitcast(a.type), first.select(a, b))


@rule(
    *(f"min|max {{ftz}} {{NaN}} {sign} f32|{HALVES}" for sign in ("", "xorsign abs")),
    *(f"min|max {{NaN}} {sign} {BFLOATS}" for sign in ("", "xorsign abs")),
    "min|max {ftz} {NaN} abs f32",
    "min|max f64",
)
def minimum(op: Op) -> Value:
    def choose(a: Value, b: Value) -> Value:
        if op.has("xorsign"):
            result = with_sign(_extremum(op, absolute(a), absolute(b)), a.as_int() ^ b.as_int())
        else:
            result = _extremum(op, a, b)
        return compare("uno", a, b).select(nan_like(a), result) if op.has("NaN") else result

    if op.type == "f32" and len(op.operands) == 4 and not op.has("xorsign"):
        return reduce(
            choose, (absolute(x) if op.has("abs") else x for n in (1, 2, 3) for x in numbers(op, n))
        )
    if op.has("abs") and not op.has("xorsign"):
        raise Unsupported("expected 4 operands")
    return elementwise(op, 2, choose)


@rule(f"add|sub {{{MODES}}} {{sat}} f32 f16|bf16", f"fma {MODES} {{sat}} f32 f16|bf16")
def mixed_precision(op: Op) -> Value:
    """The last source is an f32, and the others are widened to that."""
    count = 3 if op.opcode == "fma" else 2
    narrow_ones = map(widen, op.sources(count)[:-1])
    name = f"{op.opcode}.{op.choice(MODES, 'rn')}{'.sat' * op.has('sat')}.f32"
    return op.apply(name, *narrow_ones, op.source(count, "f32"))


@rule("testp finite|infinite|number|notanumber|normal|subnormal f32|f64")
def classify(op: Op) -> Value:
    """Zero counts as normal."""
    (x,) = op.sources(1)
    size, infinity = magnitude(x), format_of(x).infinity
    if op.has("normal", "subnormal"):
        subnormal = (size - 1).ult((1 << format_of(x).fraction) - 1)
        return subnormal if op.has("subnormal") else ~subnormal & size.ult(infinity)
    tests = {"finite": "ult", "infinite": "eq", "number": "ule", "notanumber": "ugt"}
    return op.b.compare(tests[op.choice(tests)], size, infinity)
