"""`tex`, `tld4` and the queries."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions import special_functions
from zluda_trace.translate.lowering.instructions.convert import truncate
from zluda_trace.translate.lowering.instructions.formats import absolute, compare
from zluda_trace.translate.lowering.instructions.images import texels
from zluda_trace.translate.lowering.instructions.images.descriptor import (
    AXES,
    GEOMETRIES,
    Image,
    collect,
    repeat,
)
from zluda_trace.translate.lowering.instructions.images.texels import ONE
from zluda_trace.translate.lowering.instructions.integer import clamp_index, extreme
from zluda_trace.translate.lowering.instructions.rounding import narrow
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule
from zluda_trace.translate.textures import CLAMP, NORMALIZED, SPATIAL, SRGB

PLAIN_LEVEL = -32.0
"""The level that a fetch without one asks for, before the bias and the clamp."""


def _larger(a: Value, b: Value) -> Value:
    return compare("ogt", b, a).select(b, a)


def _fixed(level: Value) -> Value:
    return truncate(level * ONE, "s16").resize(32, signed=True)


class Axis(NamedTuple):
    first: Value
    second: Value
    """Texels, or -1 for the border."""
    fraction: Value
    """The second one's share."""


class Sampler:
    def __init__(self, op: Op) -> None:
        self.op, self.b, self.image = op, op.b, Image(op, 1)
        self.layer, items = self.image.coordinates()
        self.point = [op.read(item, op.type) for item in items]
        self.flags = self.image["flags"]
        self.modes = [self.image[f"mode{axis}"] for axis in range(3)]
        layers = self.image["layers"]
        if op.has("cube", "acube"):
            face, *self.point = _project(self.point)
            self.layer = extreme("min", False, self.layer, op.b.binary("udiv", layers, 6) - 1) * 6 + face
            self.flags, self.modes = self.flags | NORMALIZED, [op.b.const("i32", CLAMP)] * 2
        self.wanted_layer, self.layer = self.layer, extreme("min", False, self.layer, layers - 1)
        self.offsets: Sequence[Value | int] = [0] * len(self.point)
        index = 2 + op.has("level") + 2 * op.has("grad")
        if len(op.operands) > index + 1 or (
            len(op.operands) > index and not isinstance(op.operand(index), ptx.Vector)
        ):
            raise Unsupported("depth comparison is not supported")
        if len(op.operands) > index:
            self.offsets = [(x << 28).ashr(28) for x in self._vector(index, "s32")]

    def _vector(self, index: int, type: str) -> list[Value]:
        items = self.op.items(index)
        if len(items) < len(self.point):
            raise Unsupported(f"operand {index + 1} has too few elements")
        return [self.op.read(item, type) for item in items[: len(self.point)]]

    def format(self, channel: Value) -> list[Value]:
        """Alpha is never sRGB."""
        flags = channel.eq(3).select(self.flags & ~SRGB, self.flags)
        return [self.image["kind"], self.image["channel_bytes"], flags]

    def level(self) -> Value:
        """In 256ths."""
        op, image = self.op, self.image
        wanted = self.b.const("float", PLAIN_LEVEL)
        if op.has("level"):
            wanted = op.source(2).cast("sitofp", "float") if op.signed else op.source(2)
        elif op.has("grad"):
            wanted = self._level_of_gradients()
        level = extreme("max", True, _fixed(wanted) + _fixed(image["mip_bias"]), _fixed(image["mip_min"]))
        level = clamp_index(level, _fixed(image["mip_max"]))
        level = image["mip_linear"].eq(0).select(level + ONE // 2 & -ONE, level)
        return extreme("min", False, level, (image["levels"] - 1) * ONE)

    def _level_of_gradients(self) -> Value:
        """The hardware's estimate of the longest side or diagonal of the footprint, to within 1/64 level."""
        if self.op.has("cube", "acube"):
            raise Unsupported("gradients on a cubemap are not supported")

        def length(vector: Sequence[Value]) -> Value:
            sizes = [absolute(x) for x in vector]
            longest = reduce(_larger, sizes)
            return longest + (reduce(Value.__add__, sizes) - longest) * (11 / 32)

        dx, dy = (
            [
                x * self.image.size(axis).cast("sitofp", "float")
                for axis, x in enumerate(self._vector(index, "f32"))
            ]
            for index in (2, 3)
        )
        diagonals = (length(list(map(step, dx, dy))) * (11 / 16) for step in (Value.__add__, Value.__sub__))
        return special_functions.evaluate("lg2", reduce(_larger, (length(dx), length(dy), *diagonals)))

    def axes(self, level: Value, linear: Value) -> list[Axis]:
        """Always three. A one-dimensional texture is one row, sampled at its upper edge."""
        b, found, zero = self.b, [], self.b.const("i32", 0)
        point = [*self.point, b.const("float", 0.0)] if self.op.has("1d") else self.point
        for number, (x, mode, offset) in enumerate(zip(point, self.modes, [*self.offsets, 0], strict=False)):
            size = self.image.size(number, level)
            position = b.outline("texel.position", texels.position, x, size, mode, self.flags, linear)
            index = position.ashr(8).resize(32) + offset
            first, second = (b.outline("texel.fold", texels.fold, index + n, size, mode) for n in range(2))
            clamped = mode.eq(CLAMP) & first.eq(second)
            found.append(Axis(first, second, clamped.select(0, position.resize(32) & ONE - 1)))
        return found + [Axis(zero, zero, zero)] * (3 - len(found))

    def texel(self, rows: tuple[Value, Value], x: Value, y: Value) -> Value:
        """Its address, or 0 for the border."""
        start, pitch = rows
        address = start + y.resize(64) * pitch + x.resize(64) * self.image.texel_bytes.resize(64)
        return ((x | y).slt(0) | start.eq(0)).select(0, address)

    def slice(self, level: Value, z: Value) -> tuple[Value, Value]:
        start, pitch = self.image.rows(level, self.layer + z)
        return z.slt(0).select(0, start), pitch

    def corners(self, rows: tuple[Value, Value], x: Axis, y: Axis, channel: Value) -> list[Value]:
        def corner(n: Value) -> Value:
            column, row = (n & 1).eq(0).select(x.first, x.second), n.ult(2).select(y.first, y.second)
            return self.image.channel(self.texel(rows, column, row), channel)

        return collect(self.op, 4, 4, corner)

    def unfiltered(self, bits: Value, channel: Value) -> Value:
        return self.b.outline("texel.unfiltered", texels.unfiltered, bits, *self.format(channel))

    def channels(self, texel: Value) -> list[Value]:
        return collect(
            self.op, self.image["channels"], 4, lambda n: self.unfiltered(self.image.channel(texel, n), n)
        )

    def indexed(self, level: Value) -> list[Value]:
        """Integer coordinates know no address mode: they are clamped in a fetch with a level, and otherwise
        read zeros outside. In one dimension they reach only buffers."""
        inside = self.layer.eq(self.wanted_layer) & self.image["buffer"].eq(int(self.op.has("1d")))
        point = []
        for axis, (x, offset) in enumerate(zip(self.point, self.offsets, strict=True)):
            last = self.image.size(axis, level >> 8) - 1
            point.append(clamp_index(x + offset, last))
            inside &= point[-1].eq(x + offset)
        inside |= self.op.has("level")
        x, y, z = [*point, *[self.b.const("i32", 0)] * 2][:3]
        texel = inside.select(self.texel(self.slice(level >> 8, z), x, y), 0)
        return [inside.select(channel, 0) for channel in self.channels(texel)]

    def nearest(self, level: Value) -> list[Value]:
        x, y, z = self.axes(level >> 8, self.b.const("i1", 0))
        return self.channels(self.texel(self.slice(level >> 8, z.first), x.first, y.first))

    def blended(self, level: Value) -> list[Value]:
        """Sums over squares of four texels: one for each mip level and slice."""
        op, b, channels = self.op, self.b, self.image["channels"]
        slices = 2 if len(self.point) == 3 else 1

        def square(n: Value, *totals: Value) -> list[Value]:
            upper = n.uge(slices)
            weight = upper.select(level & ONE - 1, ONE - (level & ONE - 1))
            here = (level >> 8) + (upper & weight.ne(0)).resize(32)
            x, y, z = self.axes(here, self.image["linear"].ne(0))
            far = (n & slices - 1).ne(0)
            front = texels.share(weight, ONE - z.fraction)
            rows = self.slice(here, far.select(z.second, z.first))
            shares = (far.select(weight - front, front), x.fraction, y.fraction)

            def channel(c: Value, *sums: Value) -> list[Value]:
                part = b.outline(
                    "texel.blend", texels.blend, *self.format(c), *shares, *self.corners(rows, x, y, c)
                )
                return [c.eq(slot).select(total + part, total) for slot, total in enumerate(sums)]

            return repeat(op, channels, 4, totals, channel)

        count = (level & ONE - 1).eq(0).select(slices, 2 * slices, "i32")
        totals = repeat(op, count, 2 * slices, [b.const("double", -0.0)] * 4, square)

        def result(c: Value) -> Value:
            total = reduce(lambda chosen, slot: c.eq(slot).select(totals[slot], chosen), (1, 2, 3), totals[0])
            return b.outline("texel.filtered", texels.filtered, total, *self.format(c))

        return collect(op, channels, 4, result)


def _project(direction: Sequence[Value]) -> list[Value]:
    """The face of a cube that a direction points at, and the place on it."""
    scale = special_functions.evaluate("rcp", reduce(_larger, map(absolute, direction)))
    x, y, z = (component * scale for component in direction)
    on_z = compare("oge", absolute(z), _larger(absolute(x), absolute(y)))
    on_y = compare("oge", absolute(y), absolute(x))
    back = on_z.select(z, on_y.select(y, x)).as_int().slt(0)
    across = on_z.select(back.select(-x, x), on_y.select(x, back.select(z, -z)))
    down = (on_y & ~on_z).select(back.select(-z, z), -y)
    face = on_z.select(4, on_y.select(2, 0, "i32")) + back.resize(32)
    return [face, *(side * 0.5 + 0.5 for side in (across, down))]


def _write(op: Op, channels: Sequence[Value]) -> None:
    destination = op.operand(0)
    if isinstance(destination, ptx.Pair):  # Whether the texels are resident.
        op.write(destination.second, op.b.const("i1", 1))
        destination = destination.first
    if op.types[0].startswith("f16"):
        channels = [narrow(channel.bitcast("float"), "f16") for channel in channels]
    if op.has("v2"):
        channels = [op.b.join(channels[:2]), op.b.join(channels[2:])]
    if not isinstance(destination, ptx.Vector) or len(destination.items) != len(channels):
        raise Unsupported(f"the destination must have {len(channels)} elements")
    for item, channel in zip(destination.items, channels, strict=True):
        op.write(item, channel)


_TEX = f"tex {{base|level|grad}} {'|'.join(GEOMETRIES)}"


@rule(f"{_TEX} v4 u32|s32|f16|f32 s32|f32", f"{_TEX} v2 f16x2 s32|f32")
def fetch(op: Op) -> None:
    if op.signed and op.has("cube", "acube", "grad"):
        raise Unsupported("this fetch needs f32 coordinates")
    sampler = Sampler(op)
    level = sampler.level()
    if op.signed:
        _write(op, sampler.indexed(level))
        return
    blends = (sampler.image["linear"] | sampler.image["mip_linear"]).ne(0)
    zeros = [op.b.widen(op.b.const("i32", 0), op.target.special("laneid").lanes)] * 4
    nearest = op.b.either(op.b.any(~blends), lambda: sampler.nearest(level), lambda: zeros)
    blended = op.b.either(op.b.any(blends), lambda: sampler.blended(level), lambda: zeros)
    _write(op, [blends.select(a, b) for a, b in zip(blended, nearest, strict=True)])


@rule("tld4 r|g|b|a 2d|a2d|cube|acube v4 u32|s32|f32 f32")
def gather(op: Op) -> None:
    """One channel of the four texels that linear filtering would blend, anticlockwise from the bottom
    left."""
    sampler, zero = Sampler(op), op.b.const("i32", 0)
    channel = op.b.const("i32", "rgba".index(op.choice("r|g|b|a")))
    x, y, _ = sampler.axes(zero, op.b.const("i1", 1))
    corners = sampler.corners(sampler.slice(zero, zero), x, y, channel)
    _write(op, [sampler.unfiltered(corners[n], channel) for n in (2, 3, 1, 0)])


@rule(f"txq {{level}} {'|'.join(AXES)} b32", f"suq {'|'.join(AXES)} b32")
def query(op: Op) -> Value:
    image, axis = Image(op, 1), AXES.index(op.choice(AXES))
    answer = image[f"query{axis}"]
    return answer.eq(SPATIAL).select(image.size(axis, op.source(2) if op.has("level") else 0), answer)
