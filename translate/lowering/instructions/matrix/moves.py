"""Moving fragments between memory and registers."""

from collections.abc import Callable
from dataclasses import replace

from zluda_trace.translate.lowering.access import Access
from zluda_trace.translate.lowering.instructions.matrix.fragments import (
    ELEMENT_BITS,
    Shape,
    element_types,
    exchange,
    place,
    read_elements,
    word_bits,
    write_elements,
)
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

SHARED = "shared|shared::cta"
SQUARES = "m16n16k16|m8n32k16|m32n8k16"
_WMMA = f"sync {{aligned}} {{global|{SHARED}}}"


def _transpose(op: Op, word: Value) -> Value:
    group, member = place(op)
    rows = (op.target.shuffle(word, (2 * member + n) * 4 + (group >> 1)) for n in range(2))
    return op.b.join([(row >> (group & 1) * 16).resize(16) for row in rows])


@rule("movmatrix sync aligned m8n8 trans b16")
def transpose(op: Op) -> Value:
    return _transpose(op, *op.sources(1, "b32"))


def _rows(op: Op, type: str) -> Callable[[Value, Value], Access]:
    """Gives the access at an offset in the row whose address a lane has."""
    access = op.access(int(op.opcode == "ldmatrix"), type)
    base = op.base_of(access)
    if access.space == "generic":  # PTX allows no other space behind it.
        access, base = replace(access, space="shared"), op.target.from_generic("shared", base.resize(64))
    base = base.resize(32) if access.space == "shared" else base
    return lambda lane, offset: replace(access, base=exchange(op, base, lane) + offset.resize(base.bits))


def _count(op: Op) -> int:
    return int(op.choice("x1|x2|x4")[1])


@rule(f"ldmatrix|stmatrix sync aligned m8n8 x1|x2|x4 {{trans}} {{{SHARED}}} b16")
def move_rows(op: Op) -> None:
    """Eight lanes give the addresses of the rows of each matrix."""
    loads, row, (group, member) = op.opcode == "ldmatrix", _rows(op, "i32"), place(op)
    for n, item in enumerate(op.items(int(not loads), _count(op))):
        own = row(group + 8 * n, member * 4)
        word = op.target.load(own)[0] if loads else op.read(item, "b32")
        word = _transpose(op, word) if op.has("trans") else word
        if loads:
            op.write(item, word)
        else:
            op.target.store(own, [word])


@rule(
    f"ldmatrix sync aligned m8n16 x1|x2|x4 {{{SHARED}}} b8x16 b6x16_p32|b4x16_p64",
    f"ldmatrix sync aligned m16n16 x1|x2 trans {{{SHARED}}} b8x16 b6x16_p32|b4x16_p64",
    f"ldmatrix sync aligned m16n16 x1|x2 trans {{{SHARED}}} b8",
)
def load_bytes(op: Op) -> None:
    """A row's sixteen elements are packed at its start. Each goes to the low bits of a byte."""
    width, row, (group, member) = int(op.choice("b8|b6x16_p32|b4x16_p64")[1]), _rows(op, "i8"), place(op)

    def element(lane: Value, column: Value) -> Value:
        first = column * width
        ends = [first, first + 5] if width == 6 else [first]
        bits = op.b.join([op.target.load(row(lane, end >> 3))[0] for end in ends])
        return (bits >> (first & 7) & (1 << width) - 1).resize(8)

    for n, item in enumerate(op.items(0, _count(op) * (1 + op.has("trans")))):
        if op.has("trans"):
            elements = [element(4 * member + k + n // 2 * 16, group + n % 2 * 8) for k in range(4)]
        else:
            elements = [element(group + 8 * n, 4 * member + k) for k in range(4)]
        op.write(item, op.b.join(elements))


@rule(f"stmatrix sync aligned m16n8 x1|x2|x4 trans {{{SHARED}}} b8")
def store_bytes(op: Op) -> None:
    row, (group, member) = _rows(op, "i8"), place(op)
    for n, item in enumerate(op.items(1, _count(op))):
        for k, byte in enumerate(op.read(item, "b32").split(8)):
            op.target.store(row(2 * member + k % 2 + 8 * n, group + k // 2 * 8), [byte])


class Matrix:
    """A `wmma` operand in memory, as lines of elements in the sense of its fragment."""

    def __init__(self, op: Op, index: int, lines_are_rows: bool, lines: int, length: int) -> None:
        self.width = ELEMENT_BITS[element_types(op)[-1]]
        self.tight = op.has("row") == lines_are_rows
        """The elements of a line are next to each other."""
        self.access = op.access(index, "i32")
        self.base = op.base_of(self.access)
        default = op.b.const("i32", length if self.tight else lines)
        stride = op.source(2, "s32") if len(op.operands) > 2 else default
        self.stride = stride.resize(self.base.bits, signed=True)

    def at(self, line: Value, position: Value, width: int) -> Access:
        major, minor = (
            x.resize(self.base.bits) for x in ((line, position) if self.tight else (position, line))
        )
        index = major * self.stride + minor
        offset = index * (self.width // 8) if self.width >= 8 else (index * self.width).ashr(3)
        return replace(self.access, base=self.base + offset, type=f"i{width}")


@rule(
    f"wmma load a|b {_WMMA} row|col {SQUARES} f16|bf16|s8|u8",
    f"wmma load a|b {_WMMA} row|col m16n16k8 tf32",
    f"wmma load a|b {_WMMA} row|col m8n8k4 f64",
    *(
        f"wmma load {part} {_WMMA} {rest}"
        for part in ("a row", "b col")
        for rest in ("m8n8k32 s4|u4", "m8n8k128 b1")
    ),
)
def load_factor(op: Op) -> None:
    """An f16 fragment has eight registers, however few it needs: they repeat."""
    shape, type, (group, member) = Shape.of(op), element_types(op)[-1], place(op)
    left = op.has("a") != shape.transposed
    matrix = Matrix(op, 1, op.has("a"), shape.m if left else shape.n, shape.k)
    each = word_bits(type) // matrix.width
    words = []
    for block, k in shape.left_blocks(type) if left else shape.right_blocks(type):
        line, first = group + 8 * block, (member + 4 * k) * each
        count, width = (1, word_bits(type)) if matrix.tight else (each, matrix.width)
        words.append(op.b.join([op.target.load(matrix.at(line, first + n, width))[0] for n in range(count)]))
    write_elements(op, words * (8 // len(words)) if type == "f16" else words)


def _accumulator(op: Op, index: int) -> list[Access]:
    shape, (group, member) = Shape.of(op), place(op)
    matrix = Matrix(op, index, not shape.transposed, shape.m, shape.n)
    return [
        matrix.at(group + 8 * row, 2 * member + 8 * column + n, matrix.width)
        for row, column in shape.result_blocks()
        for n in range(2)
    ]


_ACCUMULATORS = (f"{SQUARES} f16|f32|s32", "m16n16k8 f32", "m8n8k4 f64", "m8n8k32|m8n8k128 s32")


@rule(*(f"wmma load c {_WMMA} row|col {rest}" for rest in _ACCUMULATORS))
def load_accumulator(op: Op) -> None:
    write_elements(op, [op.target.load(access)[0] for access in _accumulator(op, 1)])


@rule(*(f"wmma store d {_WMMA} row|col {rest}" for rest in _ACCUMULATORS))
def store_accumulator(op: Op) -> None:
    accesses = _accumulator(op, 0)
    for access, element in zip(accesses, read_elements(op, 1, op.type, len(accesses)), strict=True):
        op.target.store(access, [element])
