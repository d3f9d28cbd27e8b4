"""Texture and surface objects for translated kernels, which sample in software on every target.

A kernel finds the descriptor of a handle in a table in global memory: the number of slots in the first, and
then the slots. The table is as long as it must be for `key % slots` to differ for all keys, so a look-up has
no loop. Drivers deal handles out in sequence, which keeps it short.
"""

import struct
import threading
from itertools import accumulate, count

from zluda_trace.translate.device import Device, Texture
from zluda_trace.translate.errors import Untranslated

UNSIGNED, SIGNED, FLOAT = range(3)
WRAP, CLAMP, MIRROR, BORDER = range(4)
AS_INTEGER, NORMALIZED, SRGB = 0x1, 0x2, 0x10
LAYERED, CUBEMAP = 0x1, 0x4

CHANNELS = {
    **{1 + n: (UNSIGNED, 1 << n) for n in range(3)},
    **{8 + n: (SIGNED, 1 << n) for n in range(3)},
    0x10: (FLOAT, 2),
    0x20: (FLOAT, 4),
    **{0xC0 + n: (n // 6, 1 + n // 3 % 2) for n in range(12)},
}
"""The kind and the size of a channel, by `CUarray_format`."""

MAX_LEVELS = 18
FIELDS = {
    **dict.fromkeys(("key", "pitch"), "I"),
    **dict.fromkeys(("width", "height", "depth", "layers", "levels", "arrayed"), "I"),
    **dict.fromkeys(("kind", "channel_bytes", "channels", "flags", "linear", "mip_linear"), "I"),
    **dict.fromkeys(("mode0", "mode1", "mode2"), "I"),
    **dict.fromkeys(("mip_bias", "mip_min", "mip_max", "border0", "border1", "border2", "border3"), "f"),
    **{f"level{level}": "Q" for level in range(MAX_LEVELS)},
}
"""Sizes are at least 1. `layers` counts faces too. `pitch` is 0 if rows are tight. `levelN` is an address."""
OFFSETS = dict(zip(FIELDS, accumulate(map(struct.calcsize, FIELDS.values()), initial=0), strict=False))
SLOT_BYTES = 256
MAX_SLOTS = 1 << 18


def describe(key: int, texture: Texture) -> bytes:
    shape = texture.shape
    if shape.format not in CHANNELS or shape.channels not in (1, 2, 4):
        raise Untranslated(
            f"textures of format {shape.format:#x} with {shape.channels} channels are not supported"
        )
    kind, size = CHANNELS[shape.format]
    stacked = shape.flags & (LAYERED | CUBEMAP)
    sizes = [max(n, 1) for n in (shape.width, shape.height, 1 if stacked else shape.depth)]
    layers, flags = max(shape.depth, 1) if stacked else 1, texture.flags
    modes = list(texture.address_modes)
    if texture.resource == "linear":
        modes = [BORDER] * 3
    elif not flags & NORMALIZED:
        modes = [BORDER if mode == BORDER else CLAMP for mode in modes]
    if kind == FLOAT or shape.format >= 0xC0:
        flags &= ~AS_INTEGER
    elif size == 4:
        flags |= AS_INTEGER
    addresses = [texture.address]
    for level in range(MAX_LEVELS - 1):
        width, height, depth = (max(n >> level, 1) for n in sizes)
        addresses.append(addresses[-1] + width * height * depth * layers * size * shape.channels)
    try:
        return struct.pack(
            "<" + "".join(FIELDS.values()),
            *(key, texture.pitch if texture.resource == "pitch2d" else 0),
            *(*sizes, layers, min(max(shape.levels, 1), MAX_LEVELS), texture.resource == "array"),
            *(kind, size, shape.channels, flags, texture.filter_mode, texture.mip_filter_mode, *modes),
            *(texture.mip_bias, *texture.mip_clamp, *texture.border, *addresses),
        ).ljust(SLOT_BYTES, b"\0")
    except (struct.error, OverflowError) as error:
        raise Untranslated(f"the texture's description is out of range: {error}") from None


def key_of(handle: int, surface: bool) -> int:
    """A texture and a surface may have the same handle. As on the hardware, only its low word counts."""
    return (handle << 1) + surface + 2 & 0xFFFFFFFF


class TextureTable:
    """`bind` serves `Device.bind_texture`, and `address` is what a `Linker` takes as `textures`."""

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
