"""CUDA arrays. Each is device memory that holds its texels tightly packed, so a copy treats it as pitched."""

from dataclasses import dataclass, field, replace

from zluda_trace.executor.model.memory import Allocation
from zluda_trace.translate.device import ArrayShape

SIGNED, UNSIGNED, FLOAT = range(3)
"""`cudaChannelFormatKind`."""
FORMATS = {
    0x01: (UNSIGNED, 1),
    0x02: (UNSIGNED, 2),
    0x03: (UNSIGNED, 4),
    0x08: (SIGNED, 1),
    0x09: (SIGNED, 2),
    0x0A: (SIGNED, 4),
    0x10: (FLOAT, 2),
    0x20: (FLOAT, 4),
}
"""The kind and the bytes of one channel, by `CUarray_format`."""


def level_shape(shape: ArrayShape, level: int) -> ArrayShape:
    row, rows, slices = shape.extent(level)
    width, height, depth = row // shape.texel_bytes, shape.height and rows, shape.depth and slices
    return replace(shape, width=width, height=height, depth=depth, levels=0)


@dataclass(eq=False)
class Array:
    shape: ArrayShape
    address: int = 0
    allocation: Allocation | None = None
    """None for a level of a mipmap, and in a replay."""
    handle: int = 0


@dataclass(eq=False)
class Mipmap:
    whole: Array
    levels: dict[int, Array] = field(default_factory=dict)
    handle: int = 0
