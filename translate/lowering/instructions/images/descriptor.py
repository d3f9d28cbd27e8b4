"""What a handle stands for, and reading its texels."""

from collections.abc import Callable, Sequence
from functools import partial

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.access import Access
from zluda_trace.translate.lowering.instructions.integer import extreme
from zluda_trace.translate.lowering.ir import UNLIKELY, Value
from zluda_trace.translate.lowering.op import Op, Source
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.symbols import TEXTURES
from zluda_trace.translate.textures import FIELDS, OFFSETS, SLOT_BYTES

AXES = ("width", "height", "depth")
GEOMETRIES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}
"""How many coordinates each has. Those that start with `a` have a layer before them."""


def trap_if(op: Op, condition: Value) -> None:
    lane = op.target.special("laneid")
    if lane.lanes > 1:  # On the CPU, lanes that are not running compute too.
        condition &= (op.target.active() >> lane & 1).ne(0)
    with op.b.when(op.b.any(condition), UNLIKELY):
        op.target.trap()


def repeat(
    op: Op, count: Value | int, most: int, state: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`state = body(n, *state)` for n from 0, at least once, while any lane's `count` asks for more."""
    b, lanes = op.b, op.target.special("laneid").lanes
    first = [b.const("i32", 0), *(b.widen(value, lanes) for value in state)]
    before, head, after = b.block, b.name("repeat"), b.name("after")
    b.do(f"br label %{head}")
    b.start(head)
    phis, (n, *current) = len(b.lines), [Value(b, value.type, b.name(), value.lanes) for value in first]
    last = [n + 1, *(b.widen(value, lanes) for value in body(n, *current))]
    b.branch(b.any(last[0].ult(count)) & last[0].ult(most), head, after)
    b.lines[phis:phis] = [
        f"  {now.text} = phi {now.llvm_type} [{start.text}, %{before}], [{end.text}, %{b.block}]"
        for now, start, end in zip((n, *current), first, last, strict=True)
    ]
    b.start(after)
    return last[1:]


def collect(op: Op, count: Value | int, slots: int, item: Callable[[Value], Value]) -> list[Value]:
    """The `i32` `item(n)` for each n below `count`, and then zeros."""

    def body(n: Value, *state: Value) -> list[Value]:
        value = n.ult(count).select(item(n), 0)
        return [n.eq(slot).select(value, old) for slot, old in enumerate(state)]

    return repeat(op, count, slots, [op.b.const("i32", 0)] * slots, body)


class Image:
    """The texture or surface in an address operand. A handle that is not bound traps."""

    def __init__(self, op: Op, index: int) -> None:
        operand = op.operand(index)
        if not isinstance(operand, ptx.Address) or len(operand.more) > 1:
            raise Unsupported("expected an object and its coordinates, with no separate sampler")
        if isinstance(operand.base, ptx.Register):
            handle = op.read(operand.base, "b32")
        elif isinstance(operand.base, ptx.Variable) and operand.base.type in ptx.syntax.OPAQUE_TYPES:
            handle = op.target.address_of(operand.base).resize(32)
        else:
            raise Unsupported("expected an object in a register, or a reference")
        self.op, self._more = op, operand.more
        key = (handle << 1) + (2 + op.opcode.startswith("su"))
        table = op.target.symbol(TEXTURES)
        slots = extreme("max", False, self._load(table, 0, "i32")[0], 1)
        self._slot = table + ((op.b.binary("urem", key, slots) + 1) * SLOT_BYTES).resize(64)
        self._words = [
            word for at in range(0, OFFSETS["level0"], 16) for word in self._load(self._slot, at, "i32", 4)
        ]
        trap_if(op, self["key"].ne(key))

    def _load(self, base: Value, offset: int, type: str, count: int = 1) -> list[Value]:
        return self.op.target.load(Access("global", base, offset, type, count, invariant=True))

    def __getitem__(self, field: str) -> Value:
        word = self._words[OFFSETS[field] // 4]
        return word.bitcast("float") if FIELDS[field] == "f" else word

    def coordinates(self) -> tuple[Value, Sequence[Source]]:
        """The layer, and the operands after it."""
        geometry = self.op.choice(GEOMETRIES)
        items = [
            item for more in self._more for item in (more.items if isinstance(more, ptx.Vector) else [more])
        ]
        layered = geometry.startswith("a")
        if len(items) < layered + GEOMETRIES[geometry]:
            raise Unsupported("a coordinate is missing")
        layer = self.op.read(items[0], "u32") if layered else self.op.b.const("i32", 0)
        return layer, items[layered : layered + GEOMETRIES[geometry]]

    def size(self, axis: int, level: Value | int = 0) -> Value:
        return extreme("max", False, self[AXES[axis]] >> level, 1)

    def rows(self, level: Value, layer: Value) -> tuple[Value, Value]:
        """Where a layer of a mip level starts, and the distance between its rows."""
        start = self._load(self._slot + (level * 8).resize(64), OFFSETS["level0"], "i64")[0]
        tight = self.size(0, level).resize(64) * self.texel_bytes.resize(64)
        pitch = self["pitch"].eq(0).select(tight, self["pitch"].resize(64))
        return start + (layer * self.size(1, level)).resize(64) * pitch, pitch

    @property
    def texel_bytes(self) -> Value:
        return self["channel_bytes"] * self["channels"]

    def channel(self, texel: Value, number: Value) -> Value:
        """The bits of one channel of the texel at an address, or of the border for the address 0."""
        b, size = self.op.b, self["channel_bytes"]
        inside = texel.ne(0) & number.ult(self["channels"])
        address, bits = texel + (number * size).resize(64), self["border0"]
        for other in (1, 2, 3):
            bits = number.eq(other).select(self[f"border{other}"], bits)

        def load(width: int, wanted: Value) -> Value:
            return self.op.target.load(Access("global", address, 0, f"i{8 * width}", where=wanted))[0].resize(
                32
            )

        for width in (1, 2, 4):
            wanted = inside & size.eq(width)
            bits = b.rarely(wanted, partial(load, width, wanted), bits)
        return bits
