"""The memory half of a GPU device: which program addresses are mapped, and what stands behind each."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from zluda_trace.common.ranges import RangeMap
from zluda_trace.translate.device import Bytes, Device, Span
from zluda_trace.translate.devices.gpu.pages import Pages
from zluda_trace.translate.devices.gpu.runtime import Runtime
from zluda_trace.translate.errors import DeviceError, OutOfMemory


@dataclass(eq=False)
class Mapping:
    address: int
    size: int
    native: int | None = None
    """An allocation of its own. None where the mapping lies in `Pages`."""
    host: memoryview | None = None
    """Host memory that holds the contents between launches; the device has a copy during one."""
    device_copy: bytes | None = None
    """What the device's copy of `host` was last seen to hold."""
    version: int = 0
    """Counts the writes that the host has made."""

    @property
    def end(self) -> int:
        return self.address + self.size


def merge(target: bytearray | memoryview, before: bytes, after: bytes) -> None:
    """Store in `target` the bytes in which `after` differs from `before`, and no others."""
    new = np.frombuffer(after, np.uint8)
    np.copyto(np.frombuffer(target, np.uint8), new, where=new != np.frombuffer(before, np.uint8))


class GpuDevice(Device):
    def __init__(self, runtime: Runtime, pages: Pages) -> None:
        self.runtime = runtime
        self.pages = pages
        self.mappings: RangeMap[Mapping] = RangeMap()
        self.lock = threading.RLock()
        self._on_host: list[Mapping] = []

    @abstractmethod
    def place(self, size: int, address: int | None, host: memoryview | None) -> Mapping:
        """Find memory for a new mapping, whose range is free."""

    def release(self, mapping: Mapping) -> None:
        if mapping.native is None:
            self.pages.drop(mapping.address, mapping.size)
        else:
            self.runtime.free(mapping.native)

    def map(
        self, size: int, address: int | None = None, *, host: memoryview | None = None, label: str = ""
    ) -> int:
        size = max(size, 1)
        with self.lock:
            self.check_room(size, address)
            mapping = self.place(size, address, None if host is None else host.cast("B")[:size])
            return self.add_mapping(mapping, zero=host is None)

    def check_room(self, size: int, address: int | None) -> None:
        if size > self.info.memory_bytes:
            raise OutOfMemory(f"{size} bytes do not fit in the {self.info.memory_bytes} of {self.info.name}")
        if address is not None and (other := self.overlapping(address, size)):
            raise DeviceError(f"{size} bytes at {address:#x} overlap the mapping at {other.address:#x}")

    def add_mapping(self, mapping: Mapping, zero: bool) -> int:
        self.mappings.add(mapping)
        if mapping.host is not None:
            self._on_host.append(mapping)
        if zero:
            for piece in self._native(mapping, mapping.address, mapping.size):
                self.runtime.set_bytes(piece.address, 0, piece.size)
        return mapping.address

    def unmap(self, address: int) -> None:
        with self.lock:
            mapping = self.mappings.starting_at(address)
            if mapping is None:
                raise DeviceError(f"no mapping starts at {address:#x}")
            self.mappings.remove(mapping)
            if mapping.host is not None:
                self._on_host.remove(mapping)
            if not self.runtime.lost:
                self.release(mapping)

    def overlapping(self, address: int, size: int = 1) -> Mapping | None:
        """The last mapping that has a byte in the range."""
        with self.lock:
            return self.mappings.find(address, size)

    def is_one_mapping(self, address: int, size: int) -> bool:
        mapping = self.overlapping(address)
        return mapping is not None and address + size <= mapping.end

    def native_address(self, address: int, size: int = 1) -> int:
        """What the vendor's runtime and libraries call `address`. Use it inside `working()`.

        Raises `DeviceError` unless `size` bytes from there are mapped and contiguous.
        """
        pieces = [piece for part in self._parts(address, max(size, 1)) for piece in self._native(*part)]
        expected = pieces[0].address
        for piece in pieces:
            if piece.address != expected:
                raise DeviceError(f"{size} bytes at {address:#x} are not contiguous on the device")
            expected += piece.size
        return pieces[0].address

    def read(self, address: int, size: int) -> bytes:
        found: list[Bytes] = []
        for mapping, start, length in self._parts(address, size):
            if mapping.host is not None:
                found.append(mapping.host[start - mapping.address :][:length])
            else:
                found += [self.runtime.download(*piece) for piece in self._native(mapping, start, length)]
        return b"".join(found)

    def write(self, address: int, data: Bytes) -> None:
        rest = memoryview(data).cast("B")
        for mapping, start, length in self._parts(address, len(rest)):
            mapping.version += 1
            if mapping.host is not None:
                mapping.host[start - mapping.address :][:length] = rest[:length]
            else:
                self._upload(mapping, start, rest[:length])
            rest = rest[length:]

    def copy(self, destination: int, source: int, size: int) -> None:
        to, origin = self._pieces(destination, size, written=True), self._pieces(source, size)
        if len(to) == len(origin) == 1 and abs(destination - source) >= size:
            self.runtime.copy(to[0].address, origin[0].address, size)
        else:
            super().copy(destination, source, size)

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        pieces = self._pieces(address, len(pattern) * count, written=True)
        if pieces and len(set(pattern)) == 1:
            for piece in pieces:
                self.runtime.set_bytes(piece.address, pattern[0], piece.size)
        else:
            super().fill(address, pattern, count)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds native work: host-backed memory goes to the device first, and its changes come back."""
        if self.runtime.lost:
            raise DeviceError("the device was lost to an earlier fault")
        with self.lock:
            for mapping in self._on_host:
                if (now := bytes(mapping.host or b"")) != mapping.device_copy:
                    self._upload(mapping, mapping.address, memoryview(now))
                    mapping.device_copy = now
        yield
        with self.lock:
            for mapping in self._on_host:
                if mapping.host is not None and mapping.device_copy is not None:
                    pieces = self._native(mapping, mapping.address, mapping.size)
                    now = b"".join(self.runtime.download(*piece) for piece in pieces)
                    merge(mapping.host, mapping.device_copy, now)
                    mapping.device_copy = now

    def close(self) -> None:
        for mapping in list(self.mappings):
            self.unmap(mapping.address)
        if not self.runtime.lost:
            self.pages.close()

    def _parts(self, address: int, size: int) -> list[tuple[Mapping, int, int]]:
        """The range, cut where mappings meet."""
        parts, start, end = [], address, address + size
        while start < end:
            mapping = self.overlapping(start)
            if mapping is None:
                raise DeviceError(f"{start:#x} is not mapped (in {size} bytes at {address:#x})")
            parts.append((mapping, start, min(end, mapping.end) - start))
            start = mapping.end
        return parts

    def _native(self, mapping: Mapping, start: int, length: int) -> list[Span]:
        if mapping.native is None:
            return list(self.pages.locate(start, length))
        return [Span(mapping.native + start - mapping.address, length)]

    def _pieces(self, address: int, size: int, written: bool = False) -> list[Span]:
        """The native pieces of a range, or none if some of it is on the host."""
        parts = self._parts(address, size)
        if any(mapping.host is not None for mapping, _, _ in parts):
            return []
        for mapping, _, _ in parts:
            mapping.version += written
        return [piece for part in parts for piece in self._native(*part)]

    def _upload(self, mapping: Mapping, start: int, data: memoryview) -> None:
        for piece in self._native(mapping, start, len(data)):
            self.runtime.upload(piece.address, data[: piece.size])
            data = data[piece.size :]
