"""Tensor maps: the 128 bytes that describe a tensor, and the box of it that a bulk copy moves.

A trace holds the bytes that NVIDIA's driver made, and kernels edit them, so ours are the same. The layout was
read from what `cuTensorMapEncode*` and `tensormap.replace` give on an H100.
"""

from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import NamedTuple

SIZE, MAX_RANK = 128, 5
COPY_WORDS = 16
"""The 32-bit words at its start that hold all that a copy needs."""
CHUNK = 16
"""Bytes. Strides count these, and a copy moves and swizzles whole ones."""
ADDRESS_LIMIT, MOST_BOX_BYTES = 1 << 57, 228 << 10


class Field(NamedTuple):
    """Its value is `bias` more than its bits. None but `ADDRESS` crosses from one word into the next."""

    word: int
    low: int
    width: int
    bias: int = 0

    def placed(self, value: int) -> int:
        return (value - self.bias) % (1 << self.width) << 32 * self.word + self.low


ADDRESS = Field(0, 0, 64)
IM2COL, RANK, TYPE = Field(2, 0, 1), Field(2, 4, 3, 1), Field(2, 7, 4)
INTERLEAVE, SWIZZLE, NAN_FILL = Field(2, 11, 2), Field(2, 13, 2), Field(2, 15, 1)
ROUND_TO_TF32, L2_PROMOTION = Field(2, 16, 1), Field(2, 17, 2)
STRIDES = [(Field(3 + axis, 0, 32), Field(7, 4 * axis, 4)) for axis in range(MAX_RANK - 1)]
"""From the second axis on: the low and the high bits."""
SIZES = [Field(8 + axis, 0, 32, 1) for axis in range(MAX_RANK)]
STEPS = [Field(13, 3 * axis, 3, 1) for axis in range(MAX_RANK)]
BOX = [Field(13, 24, 8, 1), *(Field(14, 8 * axis, 8, 1) for axis in range(MAX_RANK - 1))]
PIXELS = Field(15, 0, 10, 1)
_NOMINAL_BYTES, _SWIZZLE_PERIOD = Field(16, 0, 32), Field(18, 0, 32)


def corner(rank: int, axis: int, upper: bool) -> Field:
    """Of an im2col map, along one of the axes of its pixels. It is signed."""
    width = 16 // (rank - 2)
    return Field(14, 16 * upper + width * axis, width)


class Type(IntEnum):
    """As `TYPE` and `tensormap.replace` number them. A map has the last two as f32, with `ROUND_TO_TF32`."""

    U8, U16, U32, S32, U64, S64, F16, F32, F32_FTZ, F64, BF16, TF32, TF32_FTZ = range(13)

    @property
    def size(self) -> int:
        return int("".join(filter(str.isdigit, self.name))) // 8

    @property
    def stored(self) -> "Type":
        return Type[self.name.removeprefix("T")]


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, or with `pixels` those of `cuTensorMapEncodeIm2col`."""

    type: Type
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    """For im2col, only the channels of a pixel."""
    steps: tuple[int, ...]
    address: int = 0
    interleave: int = 0
    """The unit of the first axis is so many chunks, in place of an element."""
    swizzle: int = 0
    """Chunks are permuted within spans of `CHUNK << swizzle` bytes."""
    l2_promotion: int = 0
    nan_fill: int = 0
    pixels: int | None = None
    corners: tuple[tuple[int, int], ...] = ()
    """The lower and the upper, along each axis of the pixels."""

    @property
    def is_valid(self) -> bool:
        """As an H100's driver judges it."""
        rank, row = len(self.sizes), self.type.size * sum(self.box[:1])
        alignment = CHUNK * max(self.interleave, 1)
        ranges = [
            *((size, 1, 1 << 32) for size in self.sizes),
            *((stride, 0, (1 << 40) - 1) for stride in self.strides),
            *((length, 1, 256) for length in self.box),
            *((step, 1, 8) for step in self.steps),
            (rank, 3 if self.interleave or self.pixels is not None else 1, MAX_RANK),
            (self.address, 0, ADDRESS_LIMIT - 1),
            (self.interleave, 0, 2),
            (self.swizzle, 0, 3),
            (self.l2_promotion, 0, 3),
            (self.nan_fill, 0, self.type >= Type.F16),
            (1 if self.pixels is None else self.pixels, 1, 1024),
            (row, 0, CHUNK << self.swizzle if self.swizzle and not self.interleave else row),
        ]
        for size, (lower, upper) in zip(self.sizes[not self.interleave :], self.corners, strict=False):
            most = 1 << corner(rank, 0, False).width - 1
            extent = (size + upper - lower) % 2**32
            ranges += (lower, -most, most - 1), (upper, -most, most - 1), (extent, 1, 2**31 - 1)
        return (
            all(low <= value <= high for value, low, high in ranges)
            and not any(value % alignment for value in (self.address, *self.strides))
            and row % CHUNK == 0
            and self._nominal_bytes <= MOST_BOX_BYTES
        )

    @property
    def _nominal_bytes(self) -> int:
        """The driver's idea of the box's size, which is not what a copy moves if there are steps."""
        if self.pixels:
            return self.type.size * self.box[0] * self.pixels
        return self.type.size * prod(
            length // step for length, step in zip(self.box, self.steps, strict=True)
        )

    def encode(self) -> bytes:
        rank = len(self.sizes)
        fields = [
            (ADDRESS, self.address),
            (RANK, rank),
            (TYPE, self.type.stored),
            (ROUND_TO_TF32, self.type != self.type.stored),
            (INTERLEAVE, self.interleave),
            (SWIZZLE, self.swizzle),
            (L2_PROMOTION, self.l2_promotion),
            (NAN_FILL, self.nan_fill),
            (_NOMINAL_BYTES, self._nominal_bytes),
            (_SWIZZLE_PERIOD, 128 << self.swizzle if self.swizzle else CHUNK),
            *zip(SIZES, self.sizes, strict=False),
            *zip(STEPS, self.steps, strict=False),
            *zip(BOX, self.box, strict=False),
        ]
        for (low, high), stride in zip(STRIDES, self.strides, strict=False):
            fields += (low, stride // CHUNK), (high, stride // CHUNK >> 32)
        for axis, (lower, upper) in enumerate(self.corners):
            fields += (corner(rank, axis, False), lower), (corner(rank, axis, True), upper)
        if self.pixels:
            fields += (IM2COL, 1), (PIXELS, self.pixels)
        return sum(field.placed(value) for field, value in fields).to_bytes(SIZE, "little")
