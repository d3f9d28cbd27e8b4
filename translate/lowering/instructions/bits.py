"""Logic, shifts, bit fields and byte permutes."""

from zluda_trace.translate.lowering.instructions.integer import INTEGERS, extreme
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

BITS = "b16|b32|b64"
PERMUTES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
"""The selector that each mode of `prmt` stands for, by the low two bits of its third source."""


def shift_left(value: Value, count: Value) -> Value:
    """Counts past the width shift everything out, as in `shift_right`."""
    return count.ult(value.bits).select(value << count, 0)


def shift_right(value: Value, count: Value, signed: bool) -> Value:
    if signed:
        return value.ashr(extreme("min", False, count, value.bits - 1))
    return count.ult(value.bits).select(value >> count, 0)


def low_mask(like: Value, count: Value) -> Value:
    return ~shift_left(like.b.const(like.type, -1), count)


def leading_zeros(value: Value) -> Value:
    return value.b.intrinsic("ctlz", value, extra="i1 false")


@rule(f"and|or|xor pred|{BITS}")
def logic(op: Op) -> Value:
    return op.b.binary(op.opcode, *op.sources(2))


@rule(f"not pred|{BITS}", f"cnot {BITS}")
def invert(op: Op) -> Value:
    (a,) = op.sources(1)
    return ~a if op.opcode == "not" else a.eq(0).resize(a.bits)


def _look_up(table: int, inputs: list[Value]) -> Value:
    """The function of `inputs` whose truth table is `table`. The first input is the highest bit of a row."""
    first, *rest = inputs
    half = 1 << len(rest)
    where_set, where_clear = table >> half, table & (1 << half) - 1
    if not rest:
        return first & -where_set | ~first & -where_clear
    low = _look_up(where_clear, rest)
    return low ^ first & _look_up(where_set ^ where_clear, rest)


@rule("lop3 {and|or} b32")
def truth_table(op: Op) -> Value | None:
    result = _look_up(op.integer(4) & 0xFF, [op.source(index) for index in (1, 2, 3)])
    if not op.has("and", "or"):
        return result
    op.write_pair(result, op.b.binary(op.choice("and|or"), result.ne(0), op.source(5, "pred")))
    return None


@rule(f"shl {BITS}", f"shr {BITS}|{INTEGERS}")
def shift(op: Op) -> Value:
    value, count = op.source(1), op.source(2, "u32")
    if count.constant is not None and count.constant < value.bits:
        return op.b.binary("shl" if op.opcode == "shl" else "ashr" if op.signed else "lshr", value, count)
    return shift_left(value, count) if op.opcode == "shl" else shift_right(value, count, op.signed)


@rule("shf l|r clamp|wrap b32")
def funnel_shift(op: Op) -> Value:
    low, high, count = op.sources(3)
    shifted = op.b.intrinsic("fshl" if op.has("l") else "fshr", high, low, count)
    return count.ult(32).select(shifted, low if op.has("l") else high) if op.has("clamp") else shifted


@rule("popc|clz b32|b64")
def count_bits(op: Op) -> Value:
    (a,) = op.sources(1)
    return (op.b.intrinsic("ctpop", a) if op.opcode == "popc" else leading_zeros(a)).resize(32)


@rule("brev b32|b64")
def reverse(op: Op) -> Value:
    return op.b.intrinsic("bitreverse", *op.sources(1))


@rule("bfind {shiftamt} u32|s32|u64|s64")
def find_highest(op: Op) -> Value:
    (a,) = op.sources(1)
    a = a ^ a.ashr(a.bits - 1) if op.signed else a
    zeros = leading_zeros(a).resize(32)
    return a.eq(0).select(-1, zeros) if op.has("shiftamt") else a.bits - 1 - zeros


@rule("fns b32")
def find_nth(op: Op) -> Value:
    """A search downwards is one upwards in the reversed mask. The n-th bit is found by halving."""
    mask, base, offset = op.sources(3)
    down = offset.slt(0)
    start = down.select(31 - base, base)
    candidates = down.select(op.b.intrinsic("bitreverse", mask), mask) & -1 << start
    candidates = offset.eq(0).select(candidates & 1 << start, candidates)
    wanted = extreme("max", False, down.select(-offset, offset), 1)
    position = op.b.const("i32", 0)
    for step in (16, 8, 4, 2, 1):
        below = op.b.intrinsic("ctpop", candidates & (1 << position + step) - 1)
        position = below.ult(wanted).select(position + step, position)
    found = op.b.intrinsic("ctpop", candidates).uge(wanted)
    return found.select(down.select(31 - position, position), -1)


def _field(op: Op, index: int) -> tuple[Value, Value]:
    """The start and the length. The manual cuts both to 8 bits, the hardware only for 32-bit types."""
    start, length = op.source(index, "u32"), op.source(index + 1, "u32")
    return (start & 0xFF, length & 0xFF) if op.type.endswith("32") else (start, length)


@rule("bfe u32|s32|u64|s64")
def extract(op: Op) -> Value:
    a, (start, length) = op.source(1), _field(op, 2)
    if op.type == "s32" and (op.source(2).constant or 0) & 0xE0 and op.source(3).constant:
        return op.b.const("i32", -1)  # What ptxas 13.0 folds a constant field past the top to.
    field = shift_right(a, start, op.signed)
    if not op.signed:
        return field & low_mask(a, length)
    spare = a.bits - extreme("min", False, length, a.bits)
    return length.eq(0).select(0, (field << spare).ashr(spare))


@rule("bfi b32|b64")
def insert(op: Op) -> Value:
    field, whole, (start, length) = op.source(1), op.source(2), _field(op, 3)
    mask = shift_left(low_mask(whole, length), start)
    return whole & ~mask | field << start & mask


@rule("szext clamp|wrap u32|s32")
def extend(op: Op) -> Value:
    a, length = op.sources(2)
    spare = 32 - (extreme("min", False, length, 32) if op.has("clamp") else length & 31)
    return spare.eq(32).select(0, (a << spare).ashr(spare) if op.signed else a << spare >> spare)


@rule("bmsk clamp|wrap b32")
def make_mask(op: Op) -> Value:
    start, length = (x if op.has("clamp") else x & 31 for x in op.sources(2))
    return shift_left(low_mask(start, length), start)


@rule(f"prmt b32 {{{'|'.join(PERMUTES)}}}")
def permute(op: Op) -> Value:
    low, high, selector = op.sources(3)
    mode = op.choice(PERMUTES)
    if mode:
        choices = op.b.const("i64", sum(choice << 16 * n for n, choice in enumerate(PERMUTES[mode])))
        selector = (choices >> (selector & 3) * 16).resize(32)
    if not mode and (native := op.target.exact("prmt.b32", low, high, selector)) is not None:
        return native
    parts = []
    for nibble in range(0, 16, 4):
        word = (selector & 4 << nibble).eq(0).select(low, high)
        byte = (word >> (selector >> nibble & 3) * 8).resize(8)
        parts.append(byte if mode else (selector & 8 << nibble).eq(0).select(byte, byte.ashr(7)))
    return op.b.join(parts)
