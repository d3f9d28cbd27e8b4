"""The arithmetic of a copy through a tensor map, for the loops of `passes/expansions/tensor.py`.

A *row* is a run of bytes that is contiguous in the tensor. It lies along the first axis, unless the tensor is
interleaved: then it is one unit of that axis, and the channels' slices are the axis before the last. Either
way a copy stays where it starts on the axis of the channels, and steps through the others.
"""

from zluda_trace.common import tensor_map
from zluda_trace.common.tensor_map import CHUNK, Field, Type
from zluda_trace.translate.lowering.instructions.floating import OUT_OF_BOUNDS_NAN
from zluda_trace.translate.lowering.instructions.integer import extreme
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule
from zluda_trace.translate.lowering.system.memory import load_first
from zluda_trace.translate.passes.expansions.tensor import RANKS

_LOG_SIZES = sum(type.size.bit_length() - 1 << 2 * type for type in Type)
_BOX_ALIGNMENT = 128


def swizzled(address: Value, mode: Value, base: Value | int = 0) -> Value:
    """The number of a chunk within its span of `CHUNK << mode` bytes is xored with that of its 128 bytes."""
    return address ^ ((address >> 7) - base & (1 << mode) - 1) << 4


class _Map:
    def __init__(self, op: Op, index: int = 1) -> None:
        self.words = _numbers(op, index)
        self.interleaved = self[tensor_map.INTERLEAVE].ne(0)

    def __getitem__(self, field: Field) -> Value:
        return (self.words[field.word] >> field.low & (1 << field.width) - 1) + field.bias

    def size(self, axis: int) -> Value:
        """As an `i64`, since it may be 2 ** 32."""
        field = tensor_map.SIZES[axis]
        return self.words[field.word].resize(64) + field.bias

    def stride(self, axis: int) -> Value:
        if axis:
            return self.words[0].b.join([self[half] for half in tensor_map.STRIDES[axis - 1]]) * CHUNK
        element = 1 << (_LOG_SIZES >> self[tensor_map.TYPE] * 2 & 3)
        return self.interleaved.select(self[tensor_map.INTERLEAVE] * CHUNK, element).resize(64)

    def row_bytes(self) -> Value:
        return self.interleaved.select(1, self[tensor_map.BOX[0]]) * self.stride(0).resize(32)

    def by_axis(self, of_pixels: list[Value], otherwise: Value) -> list[Value]:
        """What is given for the axes of im2col's pixels, for every axis."""
        places = zip([*of_pixels, otherwise, otherwise], [otherwise, *of_pixels, otherwise], strict=True)
        return [self.interleaved.select(*choices) for choices in places]

    def corners(self, rank: int, upper: bool) -> list[Value]:
        fields = (tensor_map.corner(rank, axis, upper) for axis in range(rank - 2))
        signed = [(self[field] << 32 - field.width).ashr(32 - field.width) for field in fields]
        return self.by_axis(signed, signed[0].b.const("i32", 0))


def _numbers(op: Op, index: int) -> list[Value]:
    return [op.read(item, "b32") for item in op.items(index)]


def _write(op: Op, *results: Value) -> None:
    for item, result in zip(op.items(0), results, strict=True):
        op.write(item, result)


@rule(f"tensor#begin {RANKS} {{im2col}} {{global}}")
def begin(op: Op) -> None:
    """From the map, the start and the shared address: the bytes of a row, and whether the copy is illegal."""
    tensor, start = _Map(op), _numbers(op, 2)
    illegal = tensor[tensor_map.RANK].ne(len(start)) | tensor[tensor_map.IM2COL].ne(op.has("im2col"))
    illegal |= tensor[tensor_map.TYPE].ugt(Type.BF16) | (op.source(3, "b32") & _BOX_ALIGNMENT - 1).ne(0)
    illegal |= ((start[0] * tensor.stride(0).resize(32) | tensor.row_bytes()) & CHUNK - 1).ne(0)
    for coordinate in start if op.has("global") else ():
        illegal |= coordinate.slt(0)
    _write(op, tensor.row_bytes(), illegal)


@rule(f"tensor#locate {RANKS} {{im2col}}")
def locate(op: Op) -> None:
    """From the map, a row's position, im2col's offsets, the shared address, the row's number and an offset in
    the row: a chunk's global and shared addresses, and how many of its bytes are within the tensor."""
    tensor, position, zero = _Map(op), _numbers(op, 2), op.b.const("i32", 0)
    shared, row, offset = (op.source(index, "b32") for index in (4, 5, 6))
    if offsets := _numbers(op, 3):
        position = list(map(Value.__add__, position, tensor.by_axis(offsets, zero)))
    first, *others = (coordinate.resize(64, signed=True) for coordinate in position)
    along = first * tensor.stride(0) + offset.resize(64)
    length = tensor.size(0) * tensor.stride(0)
    address, inside = op.b.join(tensor.words[:2]) + along, along.ult(length)
    for axis, coordinate in enumerate(others, 1):
        address += coordinate * tensor.stride(axis)
        inside &= coordinate.ult(tensor.size(axis))
    mode = tensor[tensor_map.SWIZZLE]
    pitch = (mode.eq(0) | tensor.interleaved).select(tensor.row_bytes(), CHUNK << mode)
    count = inside.select(extreme("min", False, length - along, CHUNK).resize(32), 0)
    _write(op, address, swizzled(shared + row * pitch + offset, mode), count)


@rule(f"tensor#next {RANKS} {{im2col}}")
def next_row(op: Op) -> None:
    """From the map, a row's position, the start and the count of rows so far: the next row's position, and
    whether there is one. im2col goes on from the lower corner, and from one image to the next."""
    tensor, position, start = _Map(op), _numbers(op, 2), _numbers(op, 3)
    rank, carry = len(start), op.b.const("i1", 1)
    if op.has("im2col"):
        lowest = tensor.corners(rank, upper=False)
        lengths = [
            tensor.size(n).resize(32) + upper - lowest[n]
            for n, upper in enumerate(tensor.corners(rank, True))
        ]
        lengths[-1] = op.b.const("i32", -1)
    else:
        lowest, lengths = start, [tensor[field] for field in tensor_map.BOX]
    for axis in range(rank):
        is_channels = tensor.interleaved.select(axis == rank - 2, axis == 0, "i1")
        stepped = position[axis] + tensor[tensor_map.STEPS[axis]]
        wraps = (stepped - lowest[axis]).uge(lengths[axis])
        position[axis] = (carry & ~is_channels).select(wraps.select(lowest[axis], stepped), position[axis])
        carry &= wraps | is_channels
    _write(op, *position, op.source(4, "b32").ult(tensor[tensor_map.PIXELS]) if op.has("im2col") else ~carry)


@rule("tensor#load global")
def load(op: Op) -> None:
    """From a chunk's address, the count of its bytes that exist, and the map: its words."""
    count, tensor = op.source(2, "b32"), _Map(op, 3)
    rounds = tensor[tensor_map.ROUND_TO_TF32].ne(0)
    fill = tensor[tensor_map.NAN_FILL] * (OUT_OF_BOUNDS_NAN * 0x10001)
    words = []
    for number, word in enumerate(load_first(op, op.access(1, "i32", CHUNK // 4), count)):
        word = rounds.select(op.apply("cvt.rn.tf32.f32", word), word)
        missing = count.ugt(4 * number + 2).select(0, count.ugt(4 * number).select(-1 << 16, -1, "i32"))
        words.append(word | fill & missing)
    _write(op, *words)
