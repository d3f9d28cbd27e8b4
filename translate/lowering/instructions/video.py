"""Video instructions: arithmetic on selected bytes and halves, in integers wide enough to be exact.

No card since Kepler has the scalar ones, and the code that ptxas puts in their place departs from the manual
in several corners. Programs get what that code does, so the rules here follow it.
"""

import re
from collections.abc import Callable

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.compare import PREDICATES
from zluda_trace.translate.lowering.instructions.integer import clamp, extreme
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule

WORD = "u32|s32"
TESTS = "|".join(PREDICATES["s"])
OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "absdiff": lambda a, b: extreme("max", True, a - b, b - a),
    "min": lambda a, b: extreme("min", True, a, b),
    "max": lambda a, b: extreme("max", True, a, b),
    "avrg": lambda a, b: (a + b + (a + b).sge(0).resize(a.bits)).ashr(1),
    "shl": lambda a, b: a << b,
    "shr": lambda a, b: a.ashr(b),
}


def _selector(op: Op, index: int, valid: str) -> str:
    operand = op.operand(index)
    selector = operand.selector if isinstance(operand, ptx.Register) else ""
    if selector and not re.fullmatch(valid, selector):
        raise Unsupported(f"{op.opcode} has no selector .{selector}")
    return selector


def _field(op: Op, index: int) -> tuple[int, int]:
    """Where the selected part of an operand starts, and its width."""
    selector = _selector(op, index, "b[0-3]|h[01]")
    width = {"b": 8, "h": 16, "": 32}[selector[:1]]
    return int(selector[1:] or 0) * width, width


def _part(op: Op, index: int, type: str) -> Value:
    start, width = _field(op, index)
    return (op.source(index, "b32") >> start).resize(width).resize(64, type == "s32")


def _operate(op: Op, a: Value, b: Value) -> Value:
    name = op.opcode[1:].rstrip("24")
    if name == "set":
        return op.b.compare(PREDICATES["s"][op.choice(TESTS)], a, b).resize(a.bits)
    return OPERATIONS[name](a, b)


def _saturate(op: Op, result: Value, width: int, signed: bool) -> Value:
    if op.has("clamp", "wrap"):  # A shift keeps 34 bits, and saturates to a word whatever it merges into.
        return clamp((result << 30).ashr(30), 32, signed)
    if width < 32:  # Negative results count as too large.
        return extreme("min", False, result, (1 << width - signed) - 1)
    return clamp(result, 32, True) if signed else extreme("max", True, result, 0)


@rule(
    f"vadd|vsub|vabsdiff|vmin|vmax {WORD} {WORD} {WORD} {{sat}} {{add|min|max}}",
    f"vshl|vshr {WORD} {WORD} u32 {{sat}} clamp|wrap {{add|min|max}}",
    f"vset {WORD} {WORD} {TESTS} {{add|min|max}}",
)
def scalar(op: Op) -> Value:
    a, b = _part(op, 1, op.types[-2]), _part(op, 2, op.type)
    if op.has("clamp", "wrap"):
        b = extreme("min", False, b, 32) if op.has("clamp") else b & 31
    result, (start, width) = _operate(op, a, b), _field(op, 0)
    signed = op.types[0] == "s32"
    if op.has("sat"):
        result = _saturate(op, result, width, signed)
    if second := op.choice("add|min|max"):
        if op.opcode in ("vadd", "vsub") or (op.has("sat") and op.has("clamp", "wrap")):
            result = result.resize(32).resize(64, signed=True)
        other = op.source(3).resize(64, signed)
        result = result + other if second == "add" else extreme(second, signed, result, other)
    if width == 32:
        return result.resize(32)
    # A merge into the high half takes the result's high half, where the manual says its low one.
    mask = (1 << width) - 1 << start
    return op.source(3) & ~mask | result.resize(32) << (start if width == 8 else 0) & mask


@rule(f"vmad {WORD} {WORD} {WORD} {{po}} {{sat}} {{shr7|shr15}}")
def multiply_add(op: Op) -> Value:
    minus_a, minus_b, minus_c = (
        isinstance(x, ptx.Register) and x.negated for x in map(op.operand, (1, 2, 3))
    )
    signed = "s32" in op.types[1:] or minus_a != minus_b or minus_c
    words = (_part(op, 1, op.types[1]), _part(op, 2, op.type), op.source(3))
    a, b, addend = (word.resize(32).resize(64, signed=True) for word in words)  # Even the unsigned ones.
    product = a * b
    total = (-product if minus_a != minus_b else product) + (-addend if minus_c else addend) + op.has("po")
    shift = int(op.choice("shr7|shr15", "shr0")[3:])
    total = total.ashr(shift) if signed else total >> shift
    return (clamp(total, 32, signed) if op.has("sat") else total).resize(32)


@rule(
    *(
        f"vadd{n}|vsub{n}|vavrg{n}|vabsdiff{n}|vmin{n}|vmax{n} {WORD} {WORD} {WORD} {{sat|add}}"
        for n in (2, 4)
    ),
    f"vset2|vset4 {WORD} {WORD} {TESTS} {{add}}",
)
def simd(op: Op) -> Value:
    """Selectors number the parts of both sources together. Lanes outside the mask keep the third source."""
    count = int(op.opcode[-1])
    width, letter = 32 // count, "h" if count == 2 else "b"
    a, b, c = op.sources(3)
    parts = a.split(width) + b.split(width)

    def chosen(index: int, type: str) -> list[Value]:
        digits = _selector(op, index, f"{letter}[0-{2 * count - 1}]{{{count}}}")[:0:-1]
        numbers = [int(digit) for digit in digits] or range((index - 1) * count, index * count)
        return [parts[number].resize(32, type == "s32") for number in numbers]

    mask = _selector(op, 0, f"{letter}[0-{count - 1}]+")
    results = {
        lane: _operate(op, x, y)
        for lane, (x, y) in enumerate(zip(chosen(1, op.types[-2]), chosen(2, op.type), strict=True))
        if not mask or str(lane) in mask
    }
    if op.has("add"):
        return sum(results.values(), c)
    if op.has("sat"):
        results = {lane: clamp(result, width, op.types[0] == "s32") for lane, result in results.items()}
    return op.b.join([results.get(lane, kept).resize(width) for lane, kept in enumerate(c.split(width))])
