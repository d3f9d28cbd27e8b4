"""Seeded texels for the texture and surface forms."""

from functools import cache

import numpy as np

from tests.conformance.values import Noise, encode

FORMATS = {"u8": 1, "u16": 2, "u32": 3, "s8": 8, "s16": 9, "s32": 10, "f16": 16, "f32": 32}
LAYERED, SURFACE, CUBEMAP, GATHER = 1, 2, 4, 8


@cache
def texels(texture):
    shape = texture.shape
    name = next(name for name, code in FORMATS.items() if code == shape.format)
    size = int(name[1:]) // 8
    count = 0
    for level in range(shape.levels or 1):
        depth = shape.depth if shape.flags & (LAYERED | CUBEMAP) else shape.depth >> level
        row = texture.pitch // size or max(shape.width >> level, 1) * shape.channels
        count += row * max(shape.height >> level, 1) * max(depth, 1)
    noise = Noise(f"texels {name}", count)
    if name.startswith("f"):
        bits = encode(noise.bits(24) / 2.0**21 - 4, np.dtype(f"f{size}"))
    else:
        bits = noise.pick(*[noise.bits()] * 7, noise.among((0, -1, 1 << 8 * size - 1)))
    return bits.astype(f"u{size}").tobytes()
