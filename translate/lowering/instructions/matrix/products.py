"""`mma` and `wmma.mma`: D = A × B + C."""

from collections.abc import Sequence
from functools import partial, reduce

from zluda_trace.translate.lowering.function import LLVM_TYPES
from zluda_trace.translate.lowering.instructions import floating
from zluda_trace.translate.lowering.instructions.formats import fma, widen
from zluda_trace.translate.lowering.instructions.matrix import sparse, tensor_core
from zluda_trace.translate.lowering.instructions.matrix.fragments import (
    ELEMENT_BITS,
    Shape,
    element_types,
    exchange,
    place,
    read_elements,
    read_words,
    write_elements,
)
from zluda_trace.translate.lowering.instructions.matrix.moves import SQUARES
from zluda_trace.translate.lowering.instructions.rounding import MODES, narrow
from zluda_trace.translate.lowering.instructions.small_floats import from_small
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule

Line = Sequence[Value]
_MMA = "mma sync aligned row col"
_SPARSE = "mma sp|sp::ordered_metadata sync aligned row col"
_BYTE_FLOATS = "e4m3|e5m2 e4m3|e5m2"
_WMMA = "wmma mma sync {aligned} row|col row|col"


def _as_bytes(words: Line, type: str) -> Line:
    """Words of 4-bit elements become twice as many words of bytes."""
    if ELEMENT_BITS[type] == 8:
        return words
    halves = [word >> shift & 0x0F0F0F0F for word in words for shift in (0, 4)]
    return [half | (half & 0x08080808) * 0x1E for half in halves] if type == "s4" else halves


def _integer_dot(op: Op, types: Sequence[str], *words: Value) -> Value:
    middle, total = len(words) // 2, words[0].b.const("i32", 0)
    for a, b in zip(_as_bytes(words[:middle], types[0]), _as_bytes(words[middle:], types[1]), strict=True):
        total = op.apply(f"dp4a.{types[0][0]}32.{types[1][0]}32", a, b, total)
    return total


def _byte_floats(words: Line, type: str, half: int) -> list[Value]:
    """Two of each word's four elements, as a word of f16."""
    return [word.b.join([from_small(x, type) for x in word.split(8)[2 * half :][:2]]) for word in words]


def _dot(op: Op, types: Sequence[str], left: Line, right: Line, total: Value) -> Value:
    """One element of the result. `types` are those of the elements of `left` and `right`."""
    type = types[0]
    if type == "b1":
        logic = partial(op.b.binary, op.choice("xor|and"))
        return sum((op.b.intrinsic("ctpop", word) for word in map(logic, left, right)), total)
    if type[0] in "su":
        products = op.b.outline(f"dot.{'.'.join(types)}", partial(_integer_dot, op, types), *left, *right)
        return op.b.intrinsic("sadd.sat", total, products) if op.has("satfinite") else total + products
    if type == "f64":
        for a, b in zip(left, right, strict=True):
            total = floating.multiply_add(
                op.choice(MODES, "rn"), a.bitcast("double"), b.bitcast("double"), total
            )
        return total
    dot = tensor_core.dot if op.target.plan.exact else tensor_core.plain_dot
    if ELEMENT_BITS[type] == 8 and not op.has("#warpgroup"):
        # Two f16 products from zero, and then an ordinary addition.
        products = op.b.const(total.type, 0.0)
        for half in range(2):
            halves = _byte_floats(left, type, half), _byte_floats(right, types[1], half)
            products = dot(("f16", "f16"), *halves, products)
        return total + products
    step = 4 if (op.opcode, type) == ("wmma", "tf32") else len(left)
    for at in range(0, len(left), step):
        total = dot(types, left[at : at + step], right[at : at + step], total)
    return total


def _lines(
    op: Op, index: int, type: str, blocks: Sequence[tuple[int, int]], line: Value
) -> dict[int, list[Value]]:
    """For each block row of a factor, all the words of its line number `line`."""
    count = 8 if (op.opcode, type) == ("wmma", "f16") else len(blocks)
    lines: dict[int, list[Value]] = {}
    for (block, _), word in zip(blocks, read_words(op, index, type, count), strict=False):
        lines.setdefault(block, []).extend(exchange(op, word, line * 4 + member) for member in range(4))
    return lines


def factor_lines(op: Op, factors: Sequence[str]) -> list[tuple[Line, Line]]:
    """For each of the lane's results, the words of the two lines that make it. `factors` are types."""
    shape, (group, member) = Shape.of(op), place(op)
    if op.opcode == "mma" and op.choice("row|col") != "row":
        raise Unsupported("the layouts must be in the order .row.col")
    sides = list(enumerate(factors, 1))
    (left_index, left), (right_index, right) = reversed(sides) if shape.transposed else sides
    stored = shape._replace(k=shape.k // 2) if op.has("sp", "sp::ordered_metadata") else shape
    rows = _lines(op, left_index, left, stored.left_blocks(left), group)
    columns = [_lines(op, right_index, right, shape.right_blocks(right), 2 * member + n) for n in range(2)]
    places = [(rows[row], columns[n][column]) for row, column in shape.result_blocks() for n in range(2)]
    if stored == shape:
        return list(places)
    choices = sparse.nibbles(op, left, stored.depth(left))
    return [(row, sparse.compress(left, column, choices[n // 2])) for n, (row, column) in enumerate(places)]


def _by_target(op: Op, result: str, factors: Sequence[str]) -> list[Value] | None:
    """The commonest product, where the target has it whole."""
    if op.modifiers[:5] != ("sync", "aligned", "m16n8k16", "row", "col") or factors[0] != "f16":
        return None

    def floats(index: int, type: str, count: int) -> list[Value]:
        return [widen(bits.bitcast(LLVM_TYPES[type])) for bits in read_elements(op, index, type, count)]

    sums = op.target.half_product(
        floats(1, "f16", 8), floats(2, "f16", 4), floats(3, result, 4), result == "f16"
    )
    return sums and [tensor_core.finished(narrow(each, result)) for each in sums]


@rule(
    f"{_MMA} m16n8k8|m16n8k16 f16 f16 f16 f16",
    f"{_MMA} m16n8k8|m16n8k16 f32 f16 f16 f32",
    f"{_MMA} m16n8k8|m16n8k16 f32 bf16 bf16 f32",
    f"{_MMA} m16n8k4|m16n8k8 f32 tf32 tf32 f32",
    *(f"{_MMA} m16n8k16|m16n8k32 {type} {_BYTE_FLOATS} {type}" for type in ("f16", "f32")),
    *(f"{_MMA} {{sp}} m16n8k32|m16n8k64 {type} {_BYTE_FLOATS} {type} #warpgroup" for type in ("f16", "f32")),
    f"{_MMA} m8n8k4|m16n8k4|m16n8k8|m16n8k16 {{{MODES}}} f64 f64 f64 f64",
    f"{_MMA} m8n8k16|m16n8k16|m16n8k32 {{satfinite}} s32 s8|u8 s8|u8 s32",
    f"{_MMA} m8n8k32|m16n8k32|m16n8k64 {{satfinite}} s32 s4|u4 s4|u4 s32",
    f"{_MMA} m8n8k128|m16n8k128|m16n8k256 s32 b1 b1 s32 xor|and popc",
    *(
        f"{_SPARSE} m16n8k16|m16n8k32 {types}"
        for types in ("f16 f16 f16 f16", "f32 f16 f16 f32", "f32 bf16 bf16 f32")
    ),
    f"{_SPARSE} m16n8k64 f32 {_BYTE_FLOATS} f32",
    f"{_SPARSE} m16n8k8|m16n8k16 f32 tf32 tf32 f32",
    f"{_SPARSE} m16n8k32|m16n8k64 {{satfinite}} s32 s8|u8 s8|u8 s32",
    f"{_SPARSE} m16n8k64|m16n8k128 {{satfinite}} s32 s4|u4 s4|u4 s32",
    f"{_WMMA} {SQUARES} f16|f32 f16|f32",
    f"{_WMMA} {SQUARES} f32 bf16 bf16 f32",
    f"{_WMMA} m16n16k8 f32 tf32 tf32 f32",
    f"{_WMMA} m8n8k4 {{{MODES}}} f64 f64 f64 f64",
    f"{_WMMA} {SQUARES} {{satfinite}} s32 s8|u8 s8|u8 s32",
    f"{_WMMA} m8n8k32 {{satfinite}} s32 s4|u4 s4|u4 s32",
    f"{_WMMA} m8n8k128 s32 b1 b1 s32 xor|and popc",
)
def multiply(op: Op) -> None:
    result, *factors, addend = element_types(op)
    factors = factors or ["f16", "f16"]
    if (whole := _by_target(op, result, factors)) is not None:
        return write_elements(op, whole)
    places = factor_lines(op, factors)
    left, right = reversed(factors) if Shape.of(op).transposed else factors
    totals = [bits.bitcast(LLVM_TYPES[addend]) for bits in read_elements(op, 3, addend, len(places))]
    totals = totals if result == addend else [widen(total) for total in totals]
    depth = len(places[0][0])

    def element(total: Value, *words: Value) -> Value:
        return _dot(op, (left, right), words[:depth], words[depth:], total)

    sums = [(total, *row, *column) for total, (row, column) in zip(totals, places, strict=True)]
    is_long = result != "s32" and op.target.plan.exact
    totals = op.target.each(element, sums) if is_long else [element(*terms) for terms in sums]
    write_elements(op, totals if result == addend else [narrow(total, result) for total in totals])
    return None


@rule("mma sync aligned m8n8k4 row|col row|col f16|f32 f16 f16 f16|f32")
def multiply_by_quads(op: Op) -> None:
    """Volta's form: four products, each on two quads sixteen lanes apart. Newer cards do it with f32 FMAs."""
    lane = op.target.special("laneid")
    result, *_, addend = element_types(op)
    layouts = [modifier for modifier in op.modifiers if modifier in ("row", "col")]

    def holder(line: Value) -> Value:
        return lane & 12 | line & 3 | (line & 4) << 2

    def fetch(words: Line, source: Value, index: Value) -> Value:
        """One of the 16-bit elements that lane `source` holds."""
        whole = op.b.join([op.target.shuffle(word, source) for word in words])
        return widen((whole >> index * 16).resize(16).bitcast("half"))

    def factor(index: int, line: Value, k: int) -> Value:
        words, position = read_words(op, index, "f16", 2), op.b.const("i32", k)
        if layouts[index - 1] == ("row", "col")[index - 1]:
            return fetch(words, holder(line), position)
        return fetch(words, holder(line & 4 | position), line & 3)

    def chain(total: float, row: Value, column: Value, *steps: int) -> Value:
        start = op.b.const("float", total)
        return reduce(lambda total, k: fma(factor(1, row, k), factor(2, column, k), total), steps, start)

    if (result, addend) == ("f16", "f32"):
        raise Unsupported("an f32 accumulator needs an f32 result")
    totals = []
    for n, bits in enumerate(read_elements(op, 3, addend, 8)):
        total = widen(bits.bitcast(LLVM_TYPES[addend]))
        if result == "f16":
            row, column = lane & 3 | lane >> 2 & 4, op.b.const("i32", n)
            totals.append(
                narrow(total + chain(-0.0, row, column, 0, 1) + chain(-0.0, row, column, 2, 3), "f16")
            )
            continue
        row, column = lane & 1 | n & 2 | lane >> 2 & 4, lane & 2 | n & 5
        if addend == "f16":
            total = fetch(read_words(op, 3, "f16", 4)[n // 4 * 2 :][:2], holder(row), column & 3)
        totals.append(total + chain(0.0, row, column, 0, 1, 2, 3))
    write_elements(op, totals)
