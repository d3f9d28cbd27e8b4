"""Surface loads, stores and reductions. The first coordinate counts bytes."""

import operator
from functools import reduce

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import order_of
from zluda_trace.translate.lowering.access import Access
from zluda_trace.translate.lowering.instructions.images.descriptor import Image, trap_if
from zluda_trace.translate.lowering.instructions.integer import clamp_index, extreme
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule
from zluda_trace.translate.lowering.system.atomics import integer_update
from zluda_trace.translate.lowering.system.memory import vector_length

_COMMON = "b 1d|2d|3d|a1d|a2d {trap|clamp|zero}"
_DATA = "{v2|v4} b8|b16|b32|b64"


def _access(op: Op, index: int) -> Access:
    image, width, count = Image(op, index), ptx.TYPE_BITS[op.type], vector_length(op)
    size = width // 8 * count
    layer, items = image.coordinates()
    point = [op.read(item, "s32") for item in items]
    point += [op.b.const("i32", 0)] * (3 - len(point))
    lasts = [image["width"] * image.texel_bytes - size, image["height"] - 1, image["depth"] - 1]
    outside = [x.slt(0) | x.sgt(last) for x, last in zip(point, lasts, strict=True)]
    inside = ~reduce(operator.or_, outside, layer.uge(image["layers"]))
    if not op.has("clamp", "zero"):
        trap_if(op, ~inside)
    x, y, z = (clamp_index(x, last) for x, last in zip(point, lasts, strict=True))
    start, pitch = image.rows(op.b.const("i32", 0), extreme("min", False, layer, image["layers"] - 1) + z)
    address = start + y.resize(64) * pitch + x.resize(64)
    where = inside if op.has("zero") else None
    return Access("global", address, 0, f"i{width}", count, order_of(op.modifiers), where=where)


@rule(f"suld {_COMMON} {{ca|cg|cs|cv}} {_DATA}")
def load(op: Op) -> None:
    access = _access(op, 1)
    for item, value in zip(op.items(0, access.count), op.target.load(access), strict=True):
        op.write(item, value)


@rule(f"sust {_COMMON} {{wb|cg|cs|wt}} {_DATA}")
def store(op: Op) -> None:
    access = _access(op, 0)
    op.target.store(access, [op.read(item, op.type) for item in op.items(1, access.count)])


@rule(f"sured {_COMMON} add|min|max u32|s32|u64|s64", f"sured {_COMMON} and|or b32")
def update(op: Op) -> None:
    op.target.atomic(_access(op, 0), integer_update(op, op.read(op.items(1, 1)[0], op.type)))
