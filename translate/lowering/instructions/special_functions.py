"""The functions behind the approximate instructions, bit for bit as the H100 computes them.

Each is a table of quadratics. The top bits of the argument choose a segment and the next 17 are the offset in
it. The square of the offset lacks its low partial products, and the sum is truncated. Every step is exact in
a double. The coefficients were fitted to the hardware's results by `tests/conformance/coefficients.py`.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate
from math import inf, nan
from pathlib import Path

from zluda_trace.translate.lowering.instructions.formats import absolute, compare, flush, is_nan, with_sign
from zluda_trace.translate.lowering.instructions.tables import look_up
from zluda_trace.translate.lowering.ir import Value

UNIT = 2.0**-44
TURN = 0.15915493667125701904
"""1 / 2π as an f32."""
TANH_SPLITS = {119: 0, 120: 0, 121: 0, 122: 1, 123: 1, 124: 2, 125: 2, 126: 2, 127: 3, 128: 4, 129: 3}
"""By biased exponent, how many bits choose a segment. Below these tanh is its argument, and above them 1."""
FRACTION = (1 << 23) - 1


@cache
def _tables() -> dict[str, list[list[int]]]:
    tables: dict[str, list[list[int]]] = {}
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines()[1:]:
        name, *numbers = line.split()
        tables.setdefault(name, []).append([int(number) for number in numbers])
    return tables


def _square(x: Value) -> Value:
    """In units of 2**19, without the partial products that are worth less."""
    rows = [
        (x & 1 << n).ne(0).select(((x & (1 << n) - 1) >> 18 - n) + (1 << 2 * n - 19), 0)
        for n in range(10, 17)
    ]
    return sum(rows[1:], rows[0])


def _quadratic(table: str, segment: Value, offset: Value) -> Value:
    constant, slope, bend = (
        look_up(f"{table}.{n}", type, [row[n] * UNIT for row in _tables()[table]], segment).cast(
            "fpext", "double"
        )
        for n, type in enumerate(("double", "float", "float"))
    )
    return (
        constant + slope * offset.cast("sitofp", "double") + bend * _square(offset).cast("sitofp", "double")
    )


def _interpolate(table: str, position: Value) -> Value:
    return _quadratic(table, position >> 17, position & 0x1FFFF)


def _parts(x: Value) -> tuple[Value, Value]:
    """The exponent of a double, and the top 23 bits of its fraction."""
    return (x.as_int() >> 52 & 0x7FF).resize(32) - 1023, (x.as_int() >> 29).resize(32) & FRACTION


def _power(exponent: Value) -> Value:
    return ((exponent + 1023).resize(64) << 52).bitcast("double")


def _truncate(x: Value, bits: int = 23) -> Value:
    return (x.as_int() & -1 << 52 - bits).bitcast("double")


def _limited(x: Value, limit: float) -> Value:
    """The size of `x`, at most `limit`, which NaN gives too."""
    return compare("olt", absolute(x), limit).select(absolute(x), limit)


def _reciprocal(x: Value) -> Value:
    exponent, fraction = _parts(x)
    y = fraction.eq(0).select(1.0, _quadratic("rcp", fraction >> 16, fraction << 1 & 0x1FFFF))
    y = compare("oeq", absolute(x), inf).select(0.0, y * _power(-exponent))
    return is_nan(x).select(x, with_sign(compare("oeq", x, 0.0).select(inf, y), x))


def _root(table: str, x: Value) -> Value:
    exponent, fraction = _parts(x)
    position, half = (exponent & 1) << 23 | fraction, exponent.ashr(1)
    y = position.eq(0).select(1.0, _interpolate(table, position)) * _power(half if table == "sqrt" else -half)
    # Zero and infinity are their own square roots, and each other's reciprocal ones.
    limit = x if table == "sqrt" else (x.as_int() ^ 0x7FF << 52).bitcast("double")
    y = (compare("oeq", x, 0.0) | compare("oeq", x, inf)).select(limit, y)
    return compare("ult", x, 0.0).select(nan, y)


def _power_of_two(x: Value) -> Value:
    """A negative argument with a fraction is complemented, not negated."""
    fixed = (_limited(x, 200.0) * 2.0**23).cast("fptosi", "i32")
    fixed = compare("olt", x, 0.0).select((fixed & FRACTION).eq(0).select(-fixed, ~fixed), fixed)
    return is_nan(x).select(x, _interpolate("ex2", fixed & FRACTION) * _power(fixed.ashr(23)))


def _logarithm(x: Value) -> Value:
    """The sum has 36 bits of fraction, and a negative one is complemented, not negated."""
    exponent, fraction = _parts(x)
    fixed = x.b.intrinsic(
        "floor", (_interpolate("lg2", fraction) + exponent.cast("sitofp", "double")) * 2.0**36
    )
    y = compare("oeq", x, 1.0).select(0.0, exponent.slt(0).select(fixed + 1.0, fixed) * 2.0**-36)
    y = compare("oeq", x, 0.0).select(-inf, compare("oeq", x, inf).select(x, y))
    return compare("ult", x, 0.0).select(nan, y)


def _sine(x: Value, cosine: bool) -> Value:
    """The angle becomes 25 bits of a turn, whose top two are the quadrant."""
    turns = _truncate(_limited(x, 2.0**40) * TURN)
    phase = ((turns - x.b.intrinsic("floor", turns)) * 2.0**25).cast("fptosi", "i32") + (cosine << 23)
    y = _interpolate("sin", (phase & 1 << 23).eq(0).select(phase, ~phase) & FRACTION)
    negative = (phase & 1 << 24).ne(0)
    negative = negative if cosine else negative ^ x.as_int().slt(0)
    return compare("olt", absolute(x), inf).select(negative.select(-y, y), nan)


def _tanh(x: Value) -> Value:
    exponent, fraction = _parts(x)
    first = split = x.b.const("i32", 0)
    starts = accumulate((1 << bits for bits in TANH_SPLITS.values()), initial=0)
    for (biased, bits), start in zip(TANH_SPLITS.items(), starts, strict=False):
        here = exponent.eq(biased - 127)
        first, split = here.select(start, first), here.select(bits, split)
    position = fraction << split >> 6
    y = _quadratic("tanh", first + (position >> 17), position & 0x1FFFF)
    y = with_sign(compare("olt", absolute(x), 2.0 ** (max(TANH_SPLITS) - 126)).select(y, 1.0), x)
    return compare("ult", absolute(x), 2.0 ** (min(TANH_SPLITS) - 127)).select(x, y)


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "rcp": _reciprocal,
    "sqrt": partial(_root, "sqrt"),
    "rsqrt": partial(_root, "rsqrt"),
    "ex2": _power_of_two,
    "lg2": _logarithm,
    "sin": partial(_sine, cosine=False),
    "cos": partial(_sine, cosine=True),
    "tanh": _tanh,
}


def _evaluate(name: str, x: Value) -> Value:
    if x.type == "double":
        return flush(_truncate(FUNCTIONS[name](_truncate(flush(x), 20)), 20))
    if name == "tanh":
        return _truncate(_tanh(x.cast("fpext", "double"))).cast("fptrunc", "float")
    y = _truncate(FUNCTIONS[name](flush(x).cast("fpext", "double")))
    return compare("olt", absolute(y), 2.0**-126).select(y * 0.0, y).cast("fptrunc", "float")


def evaluate(name: str, x: Value) -> Value:
    """Of a `float`, or of the high word of a `double`. All but tanh flush subnormals."""
    return x.b.outline(f"approximate.{name}", partial(_evaluate, name), x)
