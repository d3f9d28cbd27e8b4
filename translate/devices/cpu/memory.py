"""The device's address space. A program address is only a key: its bytes are wherever the host put them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ranges import RangeMap
from zluda_trace.common.system.memory import zero_pages
from zluda_trace.translate.errors import DeviceError, OutOfMemory
from zluda_trace.translate.targets.cpu.abi import PAGE_BITS

ADDRESS_LIMIT = 1 << 47
CHOSEN = range(0x1000_0000_0000, 0x2000_0000_0000)
"""The addresses that the device chooses: far from those that drivers and hosts use."""
_GAP = 1 << 12
"""Between those, so that running off the end of one is a fault."""
_LINE = 64
_SMALL = 1 << 16


@dataclass(frozen=True, eq=False)
class Mapping:
    address: int
    size: int
    data: NDArray[np.uint8]
    label: str

    @property
    def end(self) -> int:
        return self.address + self.size


class AddressSpace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._mappings = RangeMap[Mapping]()
        self._rows: NDArray[np.uint64] = np.zeros((0, 4), np.uint64)
        """The runtime's `Mapping`s. Replaced, never changed, once a launch has seen it."""
        self._pages: int | None = 0
        self._held: dict[int, list[Mapping]] = {}
        """For each running launch, what was unmapped under it."""
        self._next = CHOSEN.start

    def map(self, size: int, address: int | None, host: memoryview | None, label: str) -> int:
        if size <= 0:
            raise DeviceError(f"cannot map {size} bytes")
        if size >= ADDRESS_LIMIT:
            raise OutOfMemory(f"cannot map {size} bytes")
        if host is not None and (host.readonly or host.nbytes < size):
            raise DeviceError(f"the host memory must be writable and hold {size} bytes")
        data = _allocate(size, address or 0) if host is None else np.frombuffer(host, np.uint8, size)
        with self._lock:
            if address is None:
                address = self._choose(size)
            elif not 0 <= address <= ADDRESS_LIMIT - size:
                raise DeviceError(f"cannot map {size} bytes at {address:#x}: addresses end at 2^47")
            elif other := self._mappings.find(address, size):
                raise DeviceError(f"cannot map {size} bytes at {address:#x}: {other.address:#x} is mapped")
            index = self._mappings.add(Mapping(address, size, data, label))
            row = np.array([(address, size, data.ctypes.data, 0)], np.uint64)
            self._rows, self._pages = np.concatenate((self._rows[:index], row, self._rows[index:])), None
        return address

    def _choose(self, size: int) -> int:
        while other := self._mappings.find(self._next, size + _GAP):
            self._next = other.end + -other.end % _GAP + _GAP
        if self._next + size > ADDRESS_LIMIT:
            raise OutOfMemory(f"no room for {size} bytes in the address space")
        address = self._next
        self._next += size + -size % _GAP + _GAP
        return address

    def unmap(self, address: int) -> None:
        with self._lock:
            if (mapping := self._mappings.starting_at(address)) is None:
                raise DeviceError(f"no mapping starts at {address:#x}")
            for held in self._held.values():
                held.append(mapping)
            index = self._mappings.remove(mapping)
            self._rows, self._pages = np.concatenate((self._rows[:index], self._rows[index + 1 :])), None

    def clear(self) -> None:
        with self._lock:
            for held in self._held.values():
                held += self._mappings
            self._mappings, self._rows, self._pages = RangeMap(), self._rows[:0], 0

    def pieces(self, address: int, size: int) -> list[NDArray[np.uint8]]:
        """The range, as one array for each mapping that it crosses."""
        found, at, end = [], address, address + size
        with self._lock:
            while at < end:
                mapping = self._mappings.find(at)
                if mapping is None:
                    raise DeviceError(f"{size} bytes at {address:#x} are not all mapped: {at:#x} is not")
                found.append(mapping.data[at - mapping.address : end - mapping.address])
                at = mapping.end
        return found

    def nearest(self, address: int) -> Mapping | None:
        with self._lock:
            return self._mappings.nearest(address)

    @contextmanager
    def snapshot(self) -> Iterator[tuple[NDArray[np.uint64], int]]:
        """The table for a launch, and its number of pages. What it points to stays alive meanwhile."""
        held: list[Mapping] = []
        with self._lock:
            if self._pages is None:
                pages = (self._rows[:, 1] >> PAGE_BITS) + 1
                self._rows[:, 3] = np.cumsum(pages) - pages
                self._pages = int(pages.sum())
            self._held[id(held)] = held
            table = self._rows, self._pages
        try:
            yield table
        finally:
            with self._lock:
                del self._held[id(held)]


def _allocate(size: int, address: int) -> NDArray[np.uint8]:
    """Zeros that cost nothing until they are touched, aligned as `address` is within a cache line."""
    try:
        if size < _SMALL:
            block = np.zeros(size + _LINE, np.uint8)
        else:
            block = np.frombuffer(zero_pages(size + _LINE), np.uint8)
    except (OSError, MemoryError) as error:
        raise OutOfMemory(f"cannot map {size} bytes: {error}") from None
    skip = (address - block.ctypes.data) % _LINE
    return block[skip : skip + size]
