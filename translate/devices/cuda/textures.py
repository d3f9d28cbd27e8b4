"""CUDA arrays, and texture and surface objects with the handles that the program holds.

An array's bytes live in a plain allocation, where copies reach them like any others. They go into the
driver's array before a launch if they have changed, and come back after it if a surface may have written.

Handles are small numbers that the driver deals out from a pool. To get a given one, objects are made until it
turns up, and the others are destroyed again.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import ArrayShape, Texture
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.devices.gpu.memory import Mapping
from zluda_trace.translate.errors import DeviceError

DEVICE_MEMORY, ARRAY_MEMORY = 2, 3
COPY_END = struct.Struct("4QI4x6Q")
RESOURCE_SIZE = 144
SAMPLER = struct.Struct("3iiIIi7f48x")
MOST_TRIES = 1 << 16


@dataclass
class Array:
    shape: ArrayShape
    handle: int
    uploaded: int = -1
    """The version of the mapping that the driver's array holds."""


@dataclass
class Binding:
    surface: bool
    mapping: Mapping | None


class Textures:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._driver = device.driver
        self._arrays: dict[Mapping, Array] = {}
        self._bound: dict[tuple[int, bool], Binding] = {}

    def bind(self, handle: int, texture: Texture | None) -> None:
        for surface in (False, True) if texture is None else (texture.surface,):
            if self._bound.pop((handle, surface), None):
                self._destroy(handle, surface)
        if texture is None:
            return
        mapping = self._device.overlapping(texture.address) if texture.resource == "array" else None
        resource = self._resource(texture, mapping).ljust(RESOURCE_SIZE, b"\0")
        others: list[int] = []
        try:
            while (made := self._create(texture, resource)) != handle:
                others.append(made)
                if len(others) > min(handle, MOST_TRIES) + len(self._bound):
                    raise Untranslated(f"the driver does not give out texture handle {handle:#x}")
        finally:
            for other in reversed(others):
                self._destroy(other, texture.surface)
        self._bound[handle, texture.surface] = Binding(texture.surface, mapping)

    def forget(self, mapping: Mapping) -> None:
        if array := self._arrays.pop(mapping, None):
            for key in [key for key, binding in self._bound.items() if binding.mapping is mapping]:
                del self._bound[key]
                self._destroy(*key)
            self._driver.call(
                "cuMipmappedArrayDestroy" if array.shape.levels else "cuArrayDestroy", array.handle
            )

    def close(self) -> None:
        while self._bound:
            self._destroy(*self._bound.popitem()[0])

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._device.lock:
            for mapping, array in self._arrays.items():
                if array.uploaded != mapping.version:
                    self._transfer(mapping, array, to_array=True)
                    array.uploaded = mapping.version
        yield
        with self._device.lock:
            for written in {b.mapping for b in self._bound.values() if b.surface and b.mapping}:
                self._transfer(written, self._arrays[written], to_array=False)

    def _resource(self, texture: Texture, mapping: Mapping | None) -> bytes:
        shape = texture.shape
        if texture.resource == "array":
            if mapping is None:
                raise DeviceError(f"no array is mapped at {texture.address:#x}")
            array = self._arrays.get(mapping) or self._make_array(mapping, shape)
            if shape.levels or not array.shape.levels:
                return struct.pack("iQ", int(shape.levels > 0), array.handle)
            offset = texture.address - mapping.address
            return struct.pack("iQ", 0, next(level[0] for level in self._levels(array) if level[1] >= offset))
        head = (self._device.native_address(texture.address), shape.format, shape.channels)
        if texture.resource == "linear":
            return struct.pack("iQiIQ", 2, *head, shape.width * shape.texel_bytes)
        return struct.pack("iQiI3Q", 3, *head, shape.width, shape.height, texture.pitch)

    def declare(self, mapping: Mapping, shape: ArrayShape) -> None:
        """Make a mipmapped array now, since a texture may name just one of its levels."""
        if shape.levels:
            self._make_array(mapping, shape)

    def _make_array(self, mapping: Mapping, shape: ArrayShape) -> Array:
        shape.extent()  # Refuses a format whose size we do not know.
        sizes = (shape.width, shape.height, shape.depth)
        descriptor = struct.pack("3Q3I4x", *sizes, shape.format, shape.channels, shape.flags)
        if shape.levels:
            handle = self._driver.get("cuMipmappedArrayCreate", descriptor, shape.levels)
        else:
            handle = self._driver.get("cuArray3DCreate_v2", descriptor)
        self._arrays[mapping] = Array(shape, handle)
        return self._arrays[mapping]

    def _levels(self, array: Array) -> Iterator[tuple[int, int, int, int, int]]:
        """Each level's handle, offset, bytes in a row, rows and slices."""
        shape = array.shape
        for level in range(max(shape.levels, 1)):
            handle = array.handle
            if shape.levels:
                handle = self._driver.get("cuMipmappedArrayGetLevel", handle, level)
            yield handle, shape.level_offset(level), *shape.extent(level)

    def _transfer(self, mapping: Mapping, array: Array, to_array: bool) -> None:
        for handle, offset, row, rows, slices in self._levels(array):
            native = self._device.native_address(mapping.address + offset, row * rows * slices)
            linear = COPY_END.pack(0, 0, 0, 0, DEVICE_MEMORY, 0, native, 0, 0, row, rows)
            opaque = COPY_END.pack(0, 0, 0, 0, ARRAY_MEMORY, 0, 0, handle, 0, 0, 0)
            ends = linear + opaque if to_array else opaque + linear
            self._driver.call("cuMemcpy3D_v2", ends + struct.pack("3Q", row, rows, slices))
        self._driver.call("cuStreamSynchronize", 0)

    def _create(self, texture: Texture, resource: bytes) -> int:
        if texture.surface:
            return self._driver.get("cuSurfObjectCreate", resource)
        sampler = SAMPLER.pack(
            *texture.address_modes,
            texture.filter_mode,
            texture.flags,
            texture.max_anisotropy,
            texture.mip_filter_mode,
            texture.mip_bias,
            *texture.mip_clamp,
            *texture.border,
        )
        return self._driver.get("cuTexObjectCreate", resource, sampler, None)

    def _destroy(self, handle: int, surface: bool) -> None:
        if not self._driver.lost:
            self._driver.call("cuSurfObjectDestroy" if surface else "cuTexObjectDestroy", handle)
