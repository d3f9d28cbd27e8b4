"""The `mma` forms of sm_120: factors of 8, 6 or 4 bits, with or without a scale for each block along k.

The manual leaves their rounding open, and no card has been measured. Each block is summed in f32, and the
scaled sums are added to the accumulator in f64.
"""

from collections.abc import Sequence
from functools import partial, reduce

from zluda_trace.translate.lowering.function import LLVM_TYPES
from zluda_trace.translate.lowering.instructions.formats import widen
from zluda_trace.translate.lowering.instructions.matrix.fragments import place, read_elements, write_elements
from zluda_trace.translate.lowering.instructions.matrix.products import factor_lines
from zluda_trace.translate.lowering.instructions.rounding import narrow
from zluda_trace.translate.lowering.instructions.small_floats import LARGEST, from_scale, from_small
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

_SMALL = "|".join(LARGEST)
_BLOCKS = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "kind::mxf4": 2}


def _patterns(k: int, rest: str) -> list[str]:
    return [
        f"mma sync aligned m16n8k{k} row col {rest}",
        f"mma sp::ordered_metadata sync aligned m16n8k{2 * k} row col {rest}",
    ]


def _is_packed(op: Op) -> bool:
    """Otherwise each element has a byte."""
    return op.has("kind::mxf4", "kind::mxf4nvf4")


def _numbers(op: Op, words: Sequence[Value], type: str) -> list[Value]:
    first = 2 if type == "e2m1" and not _is_packed(op) else 0
    shifts = range(first, 32, 4 if _is_packed(op) else 8)
    return [widen(from_small(word >> shift, type)) for word in words for shift in shifts]


def _scale(op: Op, word: Value, block: int) -> Value:
    byte = (word >> 8 * block).resize(8)
    return widen(from_small(byte & 0x7F, "e4m3") if op.has("ue4m3") else from_scale(byte)).cast(
        "fpext", "double"
    )


def _dot(op: Op, total: Value, *words: Value) -> Value:
    """The words are A's and then B's. Each side ends with its scales, if it has any."""
    scaled, types = op.has("block_scale"), [modifier for modifier in op.modifiers if modifier in LARGEST]
    sides = words[: len(words) // 2], words[len(words) // 2 :]
    left, right = (
        _numbers(op, side[: len(side) - scaled], type) for side, type in zip(sides, types, strict=True)
    )
    products, blocks = list(map(Value.__mul__, left, right)), _BLOCKS.get(op.choice(_BLOCKS), 1)
    total, length = total.cast("fpext", "double"), len(products) // blocks
    for block in range(blocks):
        part = reduce(Value.__add__, products[block * length :][:length]).cast("fpext", "double")
        total += part * _scale(op, sides[0][-1], block) * _scale(op, sides[1][-1], block) if scaled else part
    return narrow(total, op.types[0])


def _scales(op: Op, index: int, quad: Value, threads: int, row: int = 0) -> Value:
    """The scales of a line, from the lowest byte on. The selector picks so many `threads` of its quad."""
    byte, thread = (op.read(item, "u16").resize(32) for item in op.items(index + 1, 2))
    return op.target.shuffle(op.source(index, "b32"), quad * 4 + (thread * threads + row & 3)) >> byte * 8


@rule(
    *(
        each
        for type in ("f16", "f32")
        for each in _patterns(32, f"kind::f8f6f4 {type} {_SMALL} {_SMALL} {type}")
    ),
    *_patterns(32, f"kind::mxf8f6f4 block_scale {{scale_vec::1X}} f32 {_SMALL} {_SMALL} f32 ue8m0"),
    *_patterns(64, "kind::mxf4 block_scale {scale_vec::2X} f32 e2m1 e2m1 f32 ue8m0"),
    *_patterns(64, "kind::mxf4nvf4 block_scale scale_vec::2X|scale_vec::4X f32 e2m1 e2m1 f32 ue8m0"),
    *_patterns(64, "kind::mxf4nvf4 block_scale scale_vec::4X f32 e2m1 e2m1 f32 ue4m3"),
)
def multiply_small(op: Op) -> None:
    places = factor_lines(op, ["u4" if _is_packed(op) else "u8"] * 2)
    if op.has("block_scale"):
        first, (group, member) = 6 if op.has("sp::ordered_metadata") else 4, place(op)
        rows = [_scales(op, first, group, 2, row) for row in range(2)]
        columns = [_scales(op, first + 2, 2 * member + n, 1) for n in range(2)]
        places = [([*a, rows[n // 2]], [*b, columns[n % 2]]) for n, (a, b) in enumerate(places)]
    totals = [bits.bitcast(LLVM_TYPES[op.type]) for bits in read_elements(op, 3, op.type, len(places))]
    sums = [op.b.agree([total, *a, *b]) for total, (a, b) in zip(totals, places, strict=True)]
    name = "dot." + ".".join(op.modifiers).replace("::", "_")
    write_elements(op, op.target.each(partial(op.b.outline, name, partial(_dot, op)), sums))
