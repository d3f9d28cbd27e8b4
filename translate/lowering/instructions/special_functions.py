"""The flushing f32 functions that approximate instructions are made of, for targets that have none."""

from collections.abc import Callable, Iterable
from math import factorial, inf, log, nan, tau

from zluda_trace.translate.lowering.instructions.formats import (
    absolute,
    compare,
    flush,
    fma,
    is_nan,
    with_sign,
)
from zluda_trace.translate.lowering.ir import Value


def _series(x: Value, coefficients: Iterable[float]) -> Value:
    *lower, highest = coefficients
    total = x.b.const(x.type, highest)
    for coefficient in reversed(lower):
        total = fma(total, x, x.b.const(x.type, coefficient))
    return total


def _power(x: Value) -> Value:
    wide = (
        compare("ogt", x, -200.0)
        .select(compare("olt", x, 200.0).select(x, 200.0), -200.0)
        .cast("fpext", "double")
    )
    whole = x.b.intrinsic("rint", wide)
    scale = (whole.cast("fptosi", "i32").resize(64) + 1023 << 52).bitcast("double")
    y = _series(wide - whole, (log(2) ** n / factorial(n) for n in range(9))) * scale
    return is_nan(x).select(x, y.cast("fptrunc", "float"))


def _logarithm(x: Value) -> Value:
    exponent = (x.as_int() - 0x3F3504F3).ashr(23)
    fraction = (x.as_int() - (exponent << 23)).bitcast("float").cast("fpext", "double")
    ratio = (fraction - 1.0) / (fraction + 1.0)
    y = ratio * _series(ratio * ratio, (2 / log(2) / n for n in range(1, 12, 2))) + exponent.cast(
        "sitofp", "double"
    )
    y = compare("olt", x, inf).select(y.cast("fptrunc", "float"), x)
    return compare("oeq", x, 0.0).select(-inf, compare("olt", x, 0.0).select(nan, y))


def _sine(x: Value, phase: float) -> Value:
    turns = x.cast("fpext", "double") * (1 / tau)
    turns = turns + phase if phase else turns
    angle = (turns - x.b.intrinsic("rint", turns)) * tau
    y = angle * _series(angle * angle, ((-1) ** n / factorial(2 * n + 1) for n in range(10)))
    return y.cast("fptrunc", "float")


def _tanh(x: Value) -> Value:
    y = 1.0 - 2.0 / (_power(absolute(x) * (2 / log(2))) + 1.0)
    return compare("olt", absolute(x), 0.0625).select(
        x * _series(x * x, (1, -1 / 3, 2 / 15)), with_sign(y, x)
    )


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "rcp": lambda x: flush(1.0 / flush(x)),
    "sqrt": lambda x: x.b.intrinsic("sqrt", flush(x)),
    "rsqrt": lambda x: 1.0 / x.b.intrinsic("sqrt", flush(x)),
    "ex2": lambda x: flush(_power(x)),
    "lg2": lambda x: _logarithm(flush(x)),
    "sin": lambda x: _sine(flush(x), 0),
    "cos": lambda x: _sine(x, 0.25),
    "tanh": _tanh,
}


def evaluate(name: str, x: Value) -> Value:
    return x.b.outline(f"approximate.{name}", FUNCTIONS[name], x)
