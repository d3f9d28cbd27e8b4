"""Texture and surface references: a module's names for whatever the program has last bound to them.

Each has a handle as an object does, which kernels find in place of its address. A launch keeps the bindings
that it was made with, and gives them to the device when it runs.
"""

import itertools
from dataclasses import dataclass, field, replace

from zluda_trace.executor.model.arrays import Array, Mipmap
from zluda_trace.translate.device import ArrayShape, Texture
from zluda_trace.translate.textures import CLAMP

_NO_TEXELS = Texture("linear", 0, ArrayShape(0, 0, 0, format=0x20, channels=1), address_modes=(CLAMP,) * 3)
"""It reads as zeros."""


@dataclass
class TextureHandles:
    """Those that kernels know objects and references by."""

    fresh: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))


@dataclass(eq=False)
class Reference:
    in_kernels: int
    handle: int = 0
    array: Array | Mipmap | None = None
    texture: Texture = _NO_TEXELS

    def binding(self) -> Texture:
        return self.texture


@dataclass(eq=False)
class SurfaceReference(Reference):
    def binding(self) -> Texture:
        return replace(self.texture, surface=True)


@dataclass(eq=False)
class TextureReference(Reference):
    linear_bytes: int = 0
    """Linear memory is bound by its size, and the format may change afterwards."""

    def binding(self) -> Texture:
        if self.texture.resource != "linear":
            return self.texture
        width = self.linear_bytes // self.texture.shape.texel_bytes
        shape = replace(self.texture.shape, width=width, height=0, depth=0, flags=0, levels=0)
        return replace(self.texture, address=self.texture.address if width else 0, shape=shape)


KINDS: dict[str, type[Reference]] = {"texref": TextureReference, "surfref": SurfaceReference}
"""By PTX type."""
