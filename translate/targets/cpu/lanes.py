"""Moving between scalars, masks and vectors."""

from collections.abc import Sequence

from zluda_trace.translate.lowering.ir import WARP, Value, mangle, spell
from zluda_trace.translate.passes.affine import Offsets, Shape, row_offsets

INVARIANT = ", !invariant.load !{}"


class Affine(Value):
    """A register that is kept as its base, or a base for each row. It stands for that base until `expand`
    gives each lane its value."""

    __slots__ = ("base", "headroom", "shape")

    def __init__(self, base: Value, shape: Shape, headroom: Value | None = None) -> None:
        super().__init__(base.b, base.type, base.text, base.lanes)
        self.base = base
        self.shape = shape
        self.headroom = headroom

    def expand(self) -> Value:
        """Each lane's own value."""
        value, wrap = self.base, self.shape.wrap
        if self.shape.rows:
            value = self.b.widen(value, WARP)
        if self.shape.offsets:
            value += self.b.vector(self.type, self.shape.offsets)
        if wrap and self.headroom is not None:
            value += self.b.vector("i32", wrap.offsets).ugt(self.headroom).select(wrap.error, 0, self.type)
        return value

    def by_rows(self, rows: int) -> Value:
        offsets = row_offsets(self.shape, rows)
        return self.base + self.b.vector(self.type, offsets) if offsets else self.base


class SpeculatedAddress(Affine):
    """An address that is affine in the active lanes if `holds`."""

    __slots__ = ("actual", "holds")

    def __init__(self, actual: Value, offsets: Offsets, mask: Value) -> None:
        bases = actual - actual.b.vector(actual.type, offsets) if offsets else actual
        super().__init__(first_active(bases, mask), Shape(offsets))
        self.actual = actual
        self.holds = (to_mask(bases.ne(self.base)) & mask).eq(0)

    def expand(self) -> Value:
        return self.actual


def to_mask(predicate: Value) -> Value:
    if predicate.lanes == 1:
        return predicate.resize(WARP, signed=True)
    return predicate.b.emit("i32", 1, f"bitcast {predicate} to i32")


def to_lanes(mask: Value) -> Value:
    """Without mask registers, LLVM often takes a bit cast apart lane by lane."""
    if mask.b.unit.has_mask_registers:
        return mask.b.emit("i1", WARP, f"bitcast {mask} to <{WARP} x i1>")
    each = mask.b.vector("i32", [1 << lane for lane in range(WARP)])
    return (mask & each).eq(each)


def at_lane(value: Value, lane: Value) -> Value:
    return value if value.lanes == 1 else value.b.emit(value.type, 1, f"extractelement {value}, {lane}")


def first_lane(mask: Value) -> Value:
    return mask.b.intrinsic("cttz", mask, extra="i1 false") & 31


def first_active(value: Value, mask: Value) -> Value:
    return value if value.lanes == 1 else at_lane(value, first_lane(mask))


def permute(vector: Value, order: Sequence[int], second: Value | None = None) -> Value:
    """Indices past the end of `vector` pick from `second`, or are zeros."""
    other = f"{vector.llvm_type} zeroinitializer" if second is None else second
    indices = vector.b.vector("i32", order)
    return vector.b.emit(vector.type, len(order), f"shufflevector {vector}, {other}, {indices}")


def pieces(vector: Value, width: int) -> list[Value]:
    if vector.lanes == width:
        return [vector]
    return [permute(vector, range(first, first + width)) for first in range(0, vector.lanes, width)]


def concatenate(vectors: Sequence[Value]) -> Value:
    """Of a power of two of vectors."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [permute(a, range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]


def reduce(name: str, vector: Value) -> Value:
    return vector.b.call(
        f"llvm.vector.reduce.{name}.{mangle(vector.type, vector.lanes)}", vector.type, vector
    )


def advance(pointer: Value, offset: Value | int) -> Value:
    if isinstance(offset, int) and offset == 0:
        return pointer
    index = offset if isinstance(offset, Value) else f"i64 {offset}"
    return pointer.b.emit(
        "ptr", offset.lanes if isinstance(offset, Value) else 1, f"getelementptr i8, {pointer}, {index}"
    )


def read(pointer: Value, type: str, lanes: int = 1, marks: str = "") -> Value:
    return pointer.b.emit(type, lanes, f"load {spell(type, lanes)}, {pointer}, align 1{marks}")


def write(pointer: Value, value: Value, where: Value | None = None) -> None:
    if where is None:
        pointer.b.do(f"store {value}, {pointer}, align 1")
    else:
        pointer.b.call(
            f"llvm.masked.store.{mangle(value.type, value.lanes)}.p0", "void", value, pointer, where
        )
