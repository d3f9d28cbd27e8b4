"""Getting recorded addresses back from a CUDA driver.

The driver honours an address in `cuMemAddressReserve` if the range is rounded to 32 MiB and nothing of this
process lies in it, which is likeliest before a context exists. So the ranges are reserved right after
`cuInit`. Holding them with `mmap` until then does not help: the driver remembers what was taken at that time.

A range that something of this process already occupies may be free in the next process, since Linux places
libraries at random: that is a `DeviceError`, and the caller tries again. A range that no process would get
(the driver has no virtual-memory calls, ignores the address, or keeps the range for itself) is *relocated*:
its mappings are plain allocations, and pointers to them are rewritten in launch parameters.
"""

import ctypes
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from zluda_trace.common.system.memory import is_occupied
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.driver import Driver, open_driver
from zluda_trace.translate.devices.gpu.memory import GpuDevice, Mapping
from zluda_trace.translate.devices.gpu.pages import Chunk, Pages, consecutive_runs
from zluda_trace.translate.errors import DeviceError, OutOfMemory
from zluda_trace.translate.library import address_of

GRANULE = 32 << 20
RANDOM_AREA = range(1 << 44, 1 << 47)
"""Where Linux puts heaps and libraries. The driver's own fixed ranges are below it."""
VIRTUAL_MEMORY_CALLS = ("cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap")


def granules(address: int, size: int) -> range:
    return range(address // GRANULE, (address + max(size, 1) - 1) // GRANULE + 1)


def runs(numbers: Iterable[int]) -> list[Span]:
    """Granule numbers, joined into ranges of addresses."""
    return [Span(run.start * GRANULE, len(run) * GRANULE) for run in consecutive_runs(numbers)]


def with_words_moved(data: bytes, move: Callable[[int], int]) -> bytes:
    words = [move(word) for (word,) in struct.iter_unpack("Q", data[: len(data) & ~7])]
    return struct.pack(f"{len(words)}Q", *words) + data[len(words) * 8 :]


class VirtualPages(Pages):
    """Pages that the GPU sees at their program addresses."""

    def __init__(self, driver: Driver) -> None:
        super().__init__()
        self.driver = driver
        self._reservations: list[Span] = []
        self._reserved: set[int] = set()
        self._refused: set[int] = set()

    def reserve(self, address: int, size: int) -> bool:
        """Whether the range can have its own address."""
        wanted = set(granules(address, size))
        if not wanted & self._refused:
            for span in runs(wanted - self._reserved):
                found = self._reserved if self._reserve(span) else self._refused
                found.update(granules(*span))
        return wanted <= self._reserved

    def _reserve(self, span: Span) -> bool:
        driver = self.driver
        if not all(map(driver.has, VIRTUAL_MEMORY_CALLS)):
            return False
        got = driver.ask(0, "cuMemAddressReserve", span.size, 0, span.address, 0, kind=ctypes.c_uint64)
        if got == span.address:
            self._reservations.append(span)
            return True
        if got:
            self._give_back(Span(got, span.size))
        if span.address in RANDOM_AREA and (not driver.foreign or (got and occupied(span))):
            message = f"{span.size >> 20} MiB at {span.address:#x} are taken in this process"
            raise DeviceError(message, "cuMemAddressReserve")
        return False

    def create(self, address: int, size: int) -> int:
        self.driver.map_at(address, size)
        return address

    def destroy(self, chunk: Chunk) -> None:
        self.driver.unmap_at(chunk.address, chunk.size)

    def close(self) -> None:
        super().close()
        while self._reservations:
            self._give_back(self._reservations.pop())

    def _give_back(self, span: Span) -> None:
        with suppress(DeviceError):
            self.driver.unreserve(span)


def occupied(span: Span) -> bool:
    return is_occupied(span.address, span.address + span.size)


class CudaDevice(GpuDevice):
    """The memory of a CUDA device. `driver.library` and `driver.context` are there for forwarding calls."""

    pages: VirtualPages

    def __init__(self, choice: DeviceChoice) -> None:
        spans = runs(number for span in choice.reserve for number in granules(*span))
        self.driver = open_driver(choice.driver, choice.ordinal)
        super().__init__(self.driver, VirtualPages(self.driver))
        exact = [self.pages.reserve(*span) for span in spans]
        self.driver.open_context()
        self.info = self.driver.info()
        self.relocated = False
        self._registered: set[Mapping] = set()
        self._note_addresses(relocated=not all(exact))

    def place(self, size: int, address: int | None, host: memoryview | None) -> Mapping:
        if host is not None and address in (None, address_of(host)) and (mapping := self._register(host)):
            return mapping
        if address is not None and self._hold(address, size, host):
            return Mapping(address, size, host=host)
        native = self.driver.allocate(size)
        if address is None and self.overlapping(native, size):
            try:  # A relocated mapping has that number: keep this allocation until another is found.
                return self.place(size, None, host)
            finally:
                self.driver.free(native)
        if address is not None:
            self._note_addresses(relocated=True)
        return Mapping(address or native, size, native=native, host=host)

    def release(self, mapping: Mapping) -> None:
        if mapping in self._registered:
            self._registered.remove(mapping)
            self.driver.unregister(mapping.address)
        else:
            super().release(mapping)

    def relocate(self, params: bytes) -> bytes:
        """Launch parameters, with each aligned word that points into a relocated mapping rewritten."""
        return with_words_moved(params, self.moved) if self.relocated else params

    def moved(self, word: int) -> int:
        """Where kernels see this address. Any other number stays as it is."""
        mapping = self.overlapping(word) or self.overlapping(word - 1)  # A pointer may stand at the very end.
        return word if mapping is None or mapping.native is None else word - mapping.address + mapping.native

    def _hold(self, address: int, size: int, host: memoryview | None) -> bool:
        if (host is not None and address == address_of(host)) or not self.pages.reserve(address, size):
            return False
        try:
            self.pages.hold(address, size)
        except DeviceError as error:
            if isinstance(error, OutOfMemory) or not self.driver.foreign:
                raise
            return False
        return True

    def _register(self, host: memoryview) -> Mapping | None:
        """Let kernels use host memory where it is."""
        address = address_of(host)
        try:
            native = self.driver.register(address, len(host))
        except DeviceError:
            return None
        mapping = Mapping(address, len(host), native=native)
        self._registered.add(mapping)
        self._note_addresses(relocated=native != address)
        return mapping

    def _note_addresses(self, relocated: bool) -> None:
        self.relocated |= relocated
        addresses = "relocated" if self.relocated else "recorded"
        self.info = replace(self.info, details={**self.info.details, "addresses": addresses})
