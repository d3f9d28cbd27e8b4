"""Texture and surface objects for translated kernels, which sample in software on every target.

A kernel finds the descriptor of a handle in a table in global memory: the number of slots in the first, and
then the slots. The table is as long as it must be for `key % slots` to differ for all keys, so a look-up has
no loop. Drivers deal handles out in sequence, which keeps it short.
"""

import math
import struct
import threading
from itertools import accumulate, count

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import (
    CHANNELS,
    CUBEMAP,
    FIRST_NORMALISED_FORMAT,
    FLOAT,
    LAYERED,
    SIGNED,
    Device,
    Texture,
)

WRAP, CLAMP, MIRROR, BORDER = range(4)
AS_INTEGER, NORMALIZED, SRGB, SEAMLESS = 0x1, 0x2, 0x10, 0x40

MAX_LEVELS = 18
FIELDS = {
    **dict.fromkeys(("key", "pitch", "width", "height", "depth", "layers", "levels", "buffer"), "I"),
    **dict.fromkeys(("kind", "channel_bytes", "channels", "flags", "linear", "mip_linear"), "I"),
    **dict.fromkeys(("mode0", "mode1", "mode2", "query0", "query1", "query2"), "I"),
    **dict.fromkeys(("border0", "border1", "border2", "border3"), "I"),
    **dict.fromkeys(("mip_bias", "mip_min", "mip_max", "unused"), "f"),
    **{f"level{level}": "Q" for level in range(MAX_LEVELS)},
}
"""Sizes are at least 1, and `layers` counts faces too. `pitch` is 0 if rows are tight. `levelN` is an
address. `queryN` is what a query of that dimension answers, or `SPATIAL` if that is its size."""
SPATIAL = 0xFFFFFFFF
OFFSETS = dict(zip(FIELDS, accumulate(map(struct.calcsize, FIELDS.values()), initial=0), strict=False))
SLOT_BYTES = 256
MAX_SLOTS = 1 << 18


def _encode(colour: float, kind: int, size: int, flags: int) -> int:
    """The bits of the texel that stands for a border colour."""
    if kind == FLOAT or flags & AS_INTEGER:
        with np.errstate(all="ignore"):
            number: np.floating = np.float32(colour)
            if (kind, size) == (FLOAT, 2):  # Truncated.
                number = np.float16(colour)
                number = np.nextafter(number, np.float16(0)) if abs(float(number)) > abs(colour) else number
        return int.from_bytes(number.tobytes(), "little") % (1 << 8 * size)
    largest = (1 << 8 * size - (kind == SIGNED)) - 1
    clipped = float(np.clip(np.nan_to_num(colour), -(kind == SIGNED), 1))
    return math.ceil(clipped * largest - 0.5) % (1 << 8 * size)


def _queries(texture: Texture) -> tuple[int, int, int]:
    """The number of layers takes the place of the first dimension that is missing."""
    shape = texture.shape
    if shape.flags & LAYERED:
        layers = shape.depth // 6 if shape.flags & CUBEMAP else shape.depth
        return (SPATIAL, SPATIAL, layers) if shape.height else (SPATIAL, layers, 0)
    height = SPATIAL if shape.height or not texture.surface else 0
    return SPATIAL, height, SPATIAL if shape.depth and not shape.flags & CUBEMAP else 0


def describe(key: int, texture: Texture) -> bytes:
    shape, flags = texture.shape, texture.flags
    if shape.format not in CHANNELS or shape.channels not in (1, 2, 4):
        raise Untranslated(
            f"textures of format {shape.format:#x}, {shape.channels} channels, are not supported"
        )
    if flags & SEAMLESS and texture.filter_mode:
        raise Untranslated("filtering across the faces of a cubemap is not supported")
    kind, size = CHANNELS[shape.format]
    if kind == FLOAT or shape.format >= FIRST_NORMALISED_FORMAT:
        flags &= ~AS_INTEGER
    elif size == 4:
        flags |= AS_INTEGER
    stacked = shape.flags & (LAYERED | CUBEMAP)
    sizes = [max(n, 1) for n in (shape.width, shape.height, 1 if stacked else shape.depth)]
    layers = max(shape.depth, 1) if stacked else 1
    addresses = accumulate(map(shape.level_bytes, range(MAX_LEVELS - 1)), initial=texture.address)
    filters = (texture.filter_mode, texture.mip_filter_mode and shape.levels > 1)
    try:
        return struct.pack(
            "<" + "".join(FIELDS.values()),
            *(key, texture.pitch if texture.resource == "pitch2d" else 0, *sizes, layers),
            *(min(max(shape.levels, 1), MAX_LEVELS), texture.resource == "linear"),
            *(kind, size, shape.channels, flags),
            *(bool(mode) and not flags & AS_INTEGER for mode in filters),
            *(mode if flags & NORMALIZED or mode == BORDER else CLAMP for mode in texture.address_modes),
            *_queries(texture),
            *(_encode(colour, kind, size, flags) for colour in texture.border),
            *(texture.mip_bias, *texture.mip_clamp, 0.0, *addresses),
        )
    except (struct.error, OverflowError) as error:
        raise Untranslated(f"the texture's description is out of range: {error}") from None


def key_of(handle: int, surface: bool) -> int:
    """A texture and a surface may have the same handle. As on the hardware, only its low word counts."""
    return (handle << 1) + surface + 2 & 0xFFFFFFFF


class TextureTable:
    """`bind` serves `Device.bind_texture`, and `address` is what a `SymbolTable` takes as `textures`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._descriptors: dict[int, bytes] = {}
        self._slots = 0
        self._stale: set[int] = set()
        self._tables: list[int] = []
        """The last is current. The others stay, since a kernel may still be reading one."""

    def bind(self, handle: int, texture: Texture | None) -> None:
        with self._lock:
            for surface in (False, True) if texture is None else (texture.surface,):
                key = key_of(handle, surface)
                if texture is not None:
                    self._descriptors[key] = describe(key, texture)
                elif self._descriptors.pop(key, None) is None:
                    continue
                self._stale.add(key)

    def address(self) -> int:
        with self._lock:
            if not self._tables or (self._stale and not self._fits(self._slots)):
                self._grow()
            if self._stale:
                held = {key % self._slots: descriptor for key, descriptor in self._descriptors.items()}
                for slot in {key % self._slots for key in self._stale}:
                    self._device.write(
                        self._tables[-1] + (1 + slot) * SLOT_BYTES, held.get(slot, bytes(SLOT_BYTES))
                    )
                self._stale.clear()
            return self._tables[-1]

    def _fits(self, slots: int) -> bool:
        return len({key % slots for key in self._descriptors}) == len(self._descriptors)

    def _grow(self) -> None:
        for slots in count(max(2 * self._slots + 1, 63), 2 * (len(self._descriptors) // 16 + 1)):
            if slots > MAX_SLOTS:
                raise Untranslated(f"{len(self._descriptors)} texture handles are too many, or too scattered")
            if self._fits(slots):
                break
        self._tables.append(self._device.map((1 + slots) * SLOT_BYTES, label="texture table"))
        self._device.write(self._tables[-1], struct.pack("<I", slots))
        self._slots, self._stale = slots, set(self._descriptors)
