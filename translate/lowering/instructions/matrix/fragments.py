"""Which register of a fragment holds which block of a matrix."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op

ELEMENT_BITS = {"b1": 1, "u4": 4, "s4": 4, "u8": 8, "s8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
ELEMENT_BITS |= {"tf32": 32, "f32": 32, "s32": 32, "f64": 64}


def word_bits(type: str) -> int:
    return max(ELEMENT_BITS[type], 32)


def element_types(op: Op) -> list[str]:
    return [modifier for modifier in op.modifiers if modifier in ELEMENT_BITS]


class Shape(NamedTuple):
    """Never wider than high, since the hardware computes such a product transposed, with A and B swapped."""

    m: int
    n: int
    k: int
    transposed: bool

    @classmethod
    def of(cls, op: Op | ptx.Instruction) -> "Shape":
        match = next(found for name in op.modifiers if (found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", name)))
        m, n, k = map(int, match.groups())
        return cls(max(m, n), min(m, n), k, n > m)

    def depth(self, type: str) -> int:
        """How many blocks a factor has along k."""
        return self.k * ELEMENT_BITS[type] // word_bits(type) // 4

    def left_blocks(self, type: str) -> list[tuple[int, int]]:
        """For each register, its block's place down the lines and along k. Blocks pair up to sixteen rows."""
        pair, depth = min(self.m // 8, 2), self.depth(type)
        return [
            (top + row, k) for top in range(0, self.m // 8, pair) for k in range(depth) for row in range(pair)
        ]

    def right_blocks(self, type: str) -> list[tuple[int, int]]:
        return [(column, k) for column in range(self.n // 8) for k in range(self.depth(type))]

    def result_blocks(self) -> list[tuple[int, int]]:
        """For each two elements, their block's row and column."""
        return [(row, column) for column in range(self.n // 8) for row in range(self.m // 8)]


def place(op: Op) -> tuple[Value, Value]:
    """The lane's group and member numbers."""
    lane = op.target.special("laneid")
    return lane >> 2, lane & 3


def exchange(op: Op, value: Value, lane: Value) -> Value:
    """The 32 or 64 bits that `lane` holds."""
    return op.b.join([op.target.shuffle(word, lane) for word in value.split(32)])


def read_words(op: Op, index: int, type: str, count: int) -> list[Value]:
    return [op.read(item, f"b{word_bits(type)}") for item in op.items(index, count)]


def read_elements(op: Op, index: int, type: str, count: int) -> list[Value]:
    """The bits of each of an accumulator's elements."""
    width = ELEMENT_BITS[type]
    return [
        part
        for word in read_words(op, index, type, count * width // word_bits(type))
        for part in word.split(width)
    ]


def write_elements(op: Op, elements: Sequence[Value]) -> None:
    """To the first operand, packed into words."""
    each = max(32 // elements[0].bits, 1)
    for n, item in enumerate(op.items(0, len(elements) // each)):
        op.write(item, op.b.join(elements[n * each : (n + 1) * each]))
