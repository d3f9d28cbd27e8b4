"""Who chooses the addresses of a live program's memory. None may equal a pointer to other memory of its
own."""

import itertools
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress

from zluda_trace.common.gaps import Gaps
from zluda_trace.common.system.memory import reserve_addresses
from zluda_trace.executor.interface import AddressTaken, Caller, Unsupported
from zluda_trace.executor.model.addresses import BLOCK, Addresses, alignment_for
from zluda_trace.translate.device import ArrayShape, Device, OwnPointerDevice, Span
from zluda_trace.translate.errors import OutOfMemory

ATTEMPTS = 64
SPACER_BYTES = 256 << 30
"""Addresses that a process leaves unused, so that its next ones are far from those that the other has."""
SLAB_BYTES = 8 << 20
MOST_WASTED_BYTES = 64 << 20
STREAM_ORDERED = ("pool", "graph")


class Placement(ABC):
    """Sizes are padded ones. A method that finds no room raises `OutOfMemory`, or its `CudaError`."""

    def __init__(self, device: Device, caller: Caller, arenas: Addresses) -> None:
        self._device, self._caller, self._arenas = device, caller, arenas

    @abstractmethod
    def allocate(self, kind: str, size: int, label: str) -> int:
        """Device memory. That of a module's variable reads as zeros."""

    def allocate_array(self, shape: ArrayShape, size: int, padded: int) -> int:
        return self.allocate("array", padded, "array")

    @abstractmethod
    def free(self, kind: str, address: int, size: int) -> None: ...

    @abstractmethod
    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        """Addresses at which the device can map memory."""

    @abstractmethod
    def unreserve(self, span: Span) -> None: ...

    def share(self, size: int, address: int | None, alignment: int) -> tuple[int, memoryview]:
        """As `Caller.share`, for memory that the device is to map."""
        return self._caller.share(size, address, alignment)

    def is_device_address(self, address: int) -> bool:
        """It is or was the device's, so the program has nothing there."""
        return self._arenas.in_arena(address)


class ArenaPlacement(Placement):
    """For a device that maps any address. We take them from arenas that the program has reserved."""

    def allocate(self, kind: str, size: int, label: str) -> int:
        address = self._arenas.take(kind, size)
        try:
            return self._device.map(size, address, label=label)
        except OutOfMemory:
            self._arenas.give(address, size)
            raise

    def allocate_array(self, shape: ArrayShape, size: int, padded: int) -> int:
        address = self._arenas.take("array", padded)
        try:
            return self._device.map_array(shape, size, address)
        except OutOfMemory:
            self._arenas.give(address, padded)
            raise

    def free(self, kind: str, address: int, size: int) -> None:
        self._device.unmap(address)
        self._arenas.give(address, size)

    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        return self._arenas.take_blocks(size, alignment, wanted)

    def unreserve(self, span: Span) -> None:
        self._arenas.give(*span)


class DevicePlacement(Placement):
    """For a device with its own pointers, which are addresses of our process.

    The program is asked to keep off each of them, and shared memory is mapped here where the program has it.
    The system lays both processes out at random, so now and then an address is taken in the other one.
    """

    _device: OwnPointerDevice

    def __init__(self, device: OwnPointerDevice, caller: Caller, arenas: Addresses) -> None:
        super().__init__(device, caller, arenas)
        self._lock = threading.RLock()
        self._claimed: set[int] = set()
        """Numbers of blocks."""
        self._small = Gaps()
        self._unused: defaultdict[int, list[int]] = defaultdict(list)
        """By size: what was freed in stream order. A runtime waits for all its streams when it frees."""

    def allocate(self, kind: str, size: int, label: str) -> int:
        with self._lock:
            if size < BLOCK:
                address = self._take_small(size)
            elif self._unused[size]:
                address = self._unused[size].pop()
            else:
                address = self._map(size)
        if kind == "global":
            self._device.fill(address, b"\0", size)
        return address

    def _take_small(self, size: int) -> int:
        while not (address := self._small.take(size, alignment_for(size))):
            slab = self._map(SLAB_BYTES)
            self._small.give(slab, slab + SLAB_BYTES - 1)  # So that it is never joined to the next.
        return address

    def _map(self, size: int) -> int:
        for _ in range(ATTEMPTS):
            try:
                address = self._device.allocate(size)
            except OutOfMemory:
                self._free_unused()
                address = self._device.allocate(size)
            if self._claim(Span(address, size)):
                return address
            if size > MOST_WASTED_BYTES:  # A smaller one is kept, or the runtime would hand it out again.
                self._device.unmap(address)
                reserve_addresses(size, address)
            reserve_addresses(SPACER_BYTES)
        raise OutOfMemory("the program has memory wherever the device puts this")

    def _claim(self, span: Span) -> bool:
        blocks = range(span.address // BLOCK, (span.address + span.size - 1) // BLOCK + 1)
        for claimed, group in itertools.groupby(blocks, self._claimed.__contains__):
            if not claimed and (run := list(group)):
                if not self._caller.claim(run[0] * BLOCK, len(run) * BLOCK):
                    return False
                self._claimed.update(run)
        return True

    def free(self, kind: str, address: int, size: int) -> None:
        with self._lock:
            if size < BLOCK:
                self._small.give(address, address + size)
                return
            self._unused[size].append(address)
            kept = sum(each * len(addresses) for each, addresses in self._unused.items())
            if kind not in STREAM_ORDERED or kept > self._device.info.memory_bytes // 4:
                self._free_unused()

    def _free_unused(self) -> None:
        while self._unused:
            for address in self._unused.popitem()[1]:
                self._device.unmap(address)

    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        with self._lock:
            for attempt in range(ATTEMPTS):
                address = self._device.reserve(size, max(alignment, BLOCK), 0 if attempt else wanted)
                if self._claim(Span(address, size)):
                    return address
                reserve_addresses(SPACER_BYTES)
        raise OutOfMemory("the program has memory wherever the device puts this")

    def unreserve(self, span: Span) -> None:
        self._device.unreserve(span)

    def share(self, size: int, address: int | None, alignment: int) -> tuple[int, memoryview]:
        for _ in range(1 if address else ATTEMPTS):
            with suppress(AddressTaken):
                return self._caller.share(size, address, alignment, same_address=True)
            with suppress(OSError):
                self._caller.reserve(SPACER_BYTES, 0)
        raise Unsupported(
            "this memory cannot be shared with the device, since the worker has other memory at its address. "
            "That is by chance, and does not happen with --exact"
        )

    def is_device_address(self, address: int) -> bool:
        return address // BLOCK in self._claimed or super().is_device_address(address)


def placement_for(device: Device, caller: Caller, arenas: Addresses) -> Placement:
    if isinstance(device, OwnPointerDevice):
        return DevicePlacement(device, caller, arenas)
    return ArenaPlacement(device, caller, arenas)
