"""Copies and fills. Every one is a box of bytes: so many in a row, so many rows, so many slices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.model.context import Context, Operation
from zluda_trace.executor.model.memory import HOST_KINDS, Allocation
from zluda_trace.translate.device import Bytes
from zluda_trace.translate.queues import Rows, Work

HOST, DEVICE, ARRAY, UNIFIED = 1, 2, 3, 4
"""`CUmemorytype`."""

Extent = tuple[int, int, int]


@dataclass(slots=True)
class Endpoint:
    """One end of a transfer."""

    type: int
    base: int
    pitch: int = 0
    height: int = 0
    x: int = 0
    y: int = 0
    z: int = 0
    array: Array | None = None
    allocation: Allocation | None = None
    """None for an array, and for host memory that CUDA knows nothing of."""

    @property
    def address(self) -> int:
        return self.base + self.x + (self.y + self.z * self.height) * self.pitch

    @property
    def pageable(self) -> bool:
        return self.allocation is None and self.array is None

    @property
    def on_host(self) -> bool:
        """The program can reach it without a copy."""
        return self.allocation.shared if self.allocation else self.array is None

    @property
    def is_host_memory(self) -> bool:
        """Pageable, pinned or registered. Managed memory is not."""
        return self.allocation.kind in HOST_KINDS if self.allocation else self.array is None

    def span(self, extent: Extent) -> int:
        width, rows, slices = extent
        return width + (rows - 1 + (slices - 1) * self.height) * self.pitch

    def is_packed(self, extent: Extent) -> bool:
        return self.span(extent) == extent[0] * extent[1] * extent[2]

    def rows(self, extent: Extent) -> Iterator[int]:
        start = self.address
        return (
            start + (y + z * self.height) * self.pitch for z in range(extent[2]) for y in range(extent[1])
        )

    def slices(self, extent: Extent) -> list[Rows]:
        return [Rows(self.address + z * self.height * self.pitch, self.pitch) for z in range(extent[2])]

    def box(self, memory: Bytes, extent: Extent) -> np.ndarray[Any, Any]:
        strides = (self.pitch * self.height, self.pitch, 1)
        return as_strided(np.frombuffer(memory, np.uint8), extent[::-1], strides)

    def view(self, process: ProcessBase, size: int) -> memoryview | None:
        return None if self.pageable else process.device.view(self.address, size)

    def read(self, process: ProcessBase, extent: Extent) -> Bytes:
        """The box, packed. It may be the memory itself."""
        span, source = self.span(extent), process.caller if self.pageable else process.device
        data = self.view(process, span) or source.read(self.address, span)
        return data if self.is_packed(extent) else self.box(data, extent).tobytes()

    def write(self, process: ProcessBase, extent: Extent, data: Bytes) -> None:
        target = process.caller if self.pageable else process.device
        if self.is_packed(extent):
            target.write(self.address, memoryview(data))
        elif (view := self.view(process, self.span(extent))) is not None:
            self.box(view, extent)[:] = np.frombuffer(data, np.uint8).reshape(extent[::-1])
        else:
            width, packed = extent[0], memoryview(data)
            for row, address in enumerate(self.rows(extent)):
                target.write(address, packed[row * width :][:width])


def _all(parts: Iterable[Work | None]) -> Work | None:
    found = list(parts)
    return Work.sequence(filter(None, found)) if all(found) else None


@dataclass(slots=True, eq=False)
class Copy(Operation):
    node_type: ClassVar[int] = 1
    to: Endpoint
    source: Endpoint
    extent: Extent
    staged: bytes | None = None
    """The source, read early because the program may reuse it once the call has returned."""

    def work(self, context: Context) -> Work | None:
        to, source, extent = self.to, self.source, self.extent
        if to.pageable or source.pageable:
            return None
        if to.is_packed(extent) and source.is_packed(extent):
            return context.queues.copy(to.address, source.address, prod(extent))
        slices = zip(to.slices(extent), source.slices(extent), strict=True)
        return _all(context.queues.copy_rows(*ends, *extent[:2]) for ends in slices)

    def run(self, context: Context) -> None:
        process, to, source, extent = context.process, self.to, self.source, self.extent
        size = prod(extent)
        if self.staged is not None:
            to.write(process, extent, self.staged)
        elif not (to.is_packed(extent) and source.is_packed(extent)):
            to.write(process, extent, source.read(process, extent))
        elif not (to.pageable or source.pageable):
            process.device.copy(to.address, source.address, size)
        elif view := to.view(process, size):
            process.caller.read_into(source.address, view)
        elif view := source.view(process, size):
            process.caller.write(to.address, view)
        else:
            self._stage(process, size)

    def _stage(self, process: ProcessBase, size: int) -> None:
        origin, target = (
            process.caller if end.pageable else process.device for end in (self.source, self.to)
        )
        with process.device.staging(size) as buffer:
            for done in range(0, size, len(buffer)):
                origin.read_into(self.source.address + done, piece := buffer[: size - done])
                target.write(self.to.address + done, piece)


@dataclass(slots=True, eq=False)
class Fill(Operation):
    node_type: ClassVar[int] = 2
    to: Endpoint
    pattern: bytes
    extent: Extent

    def work(self, context: Context) -> Work | None:
        to, pattern, extent = self.to, self.pattern, self.extent
        if to.is_packed(extent):
            return context.queues.fill(to.address, pattern, prod(extent) // len(pattern))
        if len(set(pattern)) > 1:
            return None
        return _all(context.queues.fill_rows(rows, pattern[0], *extent[:2]) for rows in to.slices(extent))

    def run(self, context: Context) -> None:
        process, extent, unit = context.process, self.extent, len(self.pattern)
        span = self.to.span(extent)
        if self.to.is_packed(extent):
            process.device.fill(self.to.address, self.pattern, span // unit)
        elif (view := self.to.view(process, span)) is not None:
            self.to.box(view, extent).view(f"<u{unit}")[:] = int.from_bytes(self.pattern, "little")
        else:
            for address in self.to.rows(extent):
                process.device.fill(address, self.pattern, extent[0] // unit)
