"""The metadata of `mma.sp`, which says which half of B's elements the stored half of A meets.

Whatever the type, it picks two of every four *units* along k: 16-bit units for f16, bf16 and tf32, and bytes
for the rest. A nibble holds the numbers of the two.
"""

from collections.abc import Sequence

from zluda_trace.translate.lowering.instructions.matrix.fragments import ELEMENT_BITS, place
from zluda_trace.translate.lowering.ir import Value, regroup
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported


def unit_bits(type: str) -> int:
    return 16 if ELEMENT_BITS[type] >= 16 else 8


def nibbles(op: Op, type: str, depth: int) -> list[list[Value]]:
    """For each of the lane's two rows. `depth` is the number of stored blocks along k."""
    lanes = depth if unit_bits(type) == 16 else 2 * depth
    if not 0 <= op.integer(5) < 4 // lanes:
        raise Unsupported("the sparsity selector is out of range")
    first = place(op)[0] * 4 + op.integer(5) * lanes
    words = [op.target.shuffle(op.source(4, "b32"), first + n) for n in range(lanes)]
    if unit_bits(type) == 16:
        return [[word >> 16 * row + at for word in words for at in range(0, 16, 4)] for row in range(2)]
    return [[word >> at for word in words[row::2] for at in range(0, 32, 4)] for row in range(2)]


def compress(type: str, column: Sequence[Value], choices: Sequence[Value]) -> list[Value]:
    """The words of a column of B, with only the units that a row's nibbles pick."""
    width = unit_bits(type)
    groups = column if width == 8 else regroup(column, 64)
    units = [
        (group >> (nibble >> at & 3) * width).resize(width)
        for group, nibble in zip(groups, choices, strict=True)
        for at in (0, 2)
    ]
    return regroup(units, 32)
