"""CUDA arrays. Each is device memory that holds its texels tightly packed, so a copy treats it as pitched."""

from dataclasses import dataclass, field, replace

from zluda_trace.executor.model.memory import Allocation
from zluda_trace.translate.device import ArrayShape

LAYERED, SURFACE_LOAD_STORE, CUBEMAP, GATHER = 1, 2, 4, 8
"""`CUDA_ARRAY3D_*`."""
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


def texel_bytes(shape: ArrayShape) -> int:
    return FORMATS[shape.format][1] * shape.channels


def level_shape(shape: ArrayShape, level: int) -> ArrayShape:
    width, height, depth = (
        size and max(size >> level, 1) for size in (shape.width, shape.height, shape.depth)
    )
    depth = shape.depth if shape.flags & (LAYERED | CUBEMAP) else depth
    return replace(shape, width=width, height=height, depth=depth, levels=0)


def level_offset(shape: ArrayShape, level: int) -> int:
    shapes = (level_shape(shape, earlier) for earlier in range(level))
    return sum(texel_bytes(s) * s.width * (s.height or 1) * (s.depth or 1) for s in shapes)


@dataclass(eq=False)
class Array:
    shape: ArrayShape
    address: int = 0
    allocation: Allocation | None = None
    """None for a level of a mipmap, and in a replay."""
    handle: int = 0

    @property
    def extent(self) -> tuple[int, int, int]:
        """Bytes in a row, rows and slices."""
        return self.shape.width * texel_bytes(self.shape), self.shape.height or 1, self.shape.depth or 1


@dataclass(eq=False)
class Mipmap:
    whole: Array
    levels: dict[int, Array] = field(default_factory=dict)
