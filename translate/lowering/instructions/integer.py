"""Integer arithmetic and the carry chain."""

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

INTEGERS = "u16|u32|u64|s16|s32|s64"


def extreme(name: str, signed: bool, a: Value, b: Value | int) -> Value:
    """`name` is `min` or `max`."""
    return a.b.intrinsic(("s" if signed else "u") + name, a, b)


def clamp(value: Value, width: int, signed: bool) -> Value:
    """Saturate a signed value to the range of a narrower integer."""
    low = -(1 << width - 1) if signed else 0
    return extreme("min", True, extreme("max", True, value, low), low + (1 << width) - 1)


def clamp_index(index: Value, last: Value) -> Value:
    """A signed value, held between 0 and `last`."""
    return extreme("max", True, extreme("min", True, index, last), 0)


def high_product(a: Value, b: Value, signed: bool) -> Value:
    if a.bits < 64:
        return (a.resize(2 * a.bits, signed) * b.resize(2 * a.bits, signed)).split(a.bits)[1]
    # SPIR-V has no 128-bit integers, and x86 has no vectors of them.
    low = 0xFFFFFFFF
    first = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    second = (a & low) * (b >> 32) + (first & low)
    high = (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
    return high - (a.ashr(63) & b) - (b.ashr(63) & a) if signed else high


@rule(f"add|sub {INTEGERS}")
def add(op: Op) -> Value:
    a, b = op.sources(2)
    return a + b if op.opcode == "add" else a - b


@rule("add|sub sat s32")
def add_saturating(op: Op) -> Value:
    return op.b.intrinsic(f"s{op.opcode}.sat", *op.sources(2))


@rule("add|min|max u16x2|s16x2", "min|max relu s16x2")
def packed(op: Op) -> Value:
    a, b = op.sources(2)
    name = ".".join((op.opcode, *op.modifiers)).removesuffix("x2").replace("x2.", ".")
    return op.b.join([op.apply(name, x, y) for x, y in zip(a.split(16), b.split(16), strict=True)])


def _product(op: Op, a: Value, b: Value) -> Value:
    if op.opcode.endswith("24"):
        a, b = ((x << 8).ashr(8) if op.signed else x & 0xFFFFFF for x in (a, b))
        return (a.resize(64, op.signed) * b.resize(64, op.signed) >> 16).resize(32) if op.has("hi") else a * b
    if op.has("wide"):
        return a.resize(2 * a.bits, op.signed) * b.resize(2 * b.bits, op.signed)
    return high_product(a, b, op.signed) if op.has("hi") else a * b


@rule(f"mul lo|hi {INTEGERS}", "mul wide u16|u32|s16|s32", "mul24 lo|hi u32|s32")
def multiply(op: Op) -> Value:
    return _product(op, *op.sources(2))


@rule(f"mad lo|hi {INTEGERS}", "mad wide u16|u32|s16|s32", "mad24 lo|hi u32|s32", "mad|mad24 hi sat s32")
def multiply_add(op: Op) -> Value:
    product = _product(op, op.source(1), op.source(2))
    addend = op.source(3, f"b{product.bits}")
    return op.b.intrinsic("sadd.sat", product, addend) if op.has("sat") else product + addend


@rule(f"div|rem {INTEGERS}")
def divide(op: Op) -> Value:
    """The manual leaves a zero divisor open. The hardware gives all ones, as quotient and as remainder."""
    a, b = op.sources(2)
    unsafe = b.eq(0)
    if op.signed:
        unsafe |= a.eq(1 << a.bits - 1) & b.eq(-1)
    divisor = unsafe.select(1, b)
    result = op.target.exact(f"{op.opcode}.{op.type}", a, divisor) if b.constant is None else None
    result = op.b.binary(op.type[0] + op.opcode, a, divisor) if result is None else result
    return b.eq(0).select(-1, result)


@rule(f"sad {INTEGERS}")
def absolute_difference(op: Op) -> Value:
    a, b, c = op.sources(3)
    return extreme("max", op.signed, a, b) - extreme("min", op.signed, a, b) + c


@rule("abs|neg s16|s32|s64")
def negate(op: Op) -> Value:
    (a,) = op.sources(1)
    return -a if op.opcode == "neg" else extreme("max", True, a, -a)


@rule(f"min|max {INTEGERS}", "min|max relu s16|s32")
def minimum(op: Op) -> Value:
    result = extreme(op.opcode, op.signed, *op.sources(2))
    return extreme("max", True, result, 0) if op.has("relu") else result


@rule("dp4a u32|s32 u32|s32", "dp2a lo|hi u32|s32 u32|s32")
def dot_product(op: Op) -> Value:
    a, b, total = op.sources(3)
    if (native := op.target.exact(".".join((op.opcode, *op.modifiers)), a, b, total)) is not None:
        return native
    lefts, rights = a.split(8 if op.opcode == "dp4a" else 16), b.split(8)[2 * op.has("hi") :]
    for left, right in zip(lefts, rights, strict=False):
        total += left.resize(32, op.types[0] == "s32") * right.resize(32, op.signed)
    return total


@rule(
    "add|sub cc u32|s32|u64|s64",
    "addc|subc {cc} u32|s32|u64|s64",
    "mad lo|hi cc u32|s32|u64|s64",
    "madc lo|hi {cc} u32|s32|u64|s64",
)
def carry_chain(op: Op) -> Value:
    """A subtraction adds the complement, so after it the flag means *no* borrow. The manual says the
    opposite, which shows only in a chain that mixes additions and subtractions."""
    subtracts = op.opcode.startswith("sub")
    if op.opcode.startswith("mad"):
        a, b, addend = op.sources(3)
        a = _product(op, a, b)
    else:
        a, addend = op.sources(2)
    partial = a - addend if subtracts else a + addend
    carry = a.uge(addend) if subtracts else partial.ult(a)
    total = partial
    if op.opcode == "subc":
        total = partial - (~op.carry).resize(a.bits)
        carry &= op.carry | partial.ne(0)
    elif op.opcode in ("addc", "madc"):
        total = partial + op.carry.resize(a.bits)
        carry |= total.ult(partial)
    if op.has("cc"):
        op.carry = carry
    return total
