"""A GPU for a running program: its pointers are the runtime's own, and its work is queued.

Kernels need no page table, and are compiled for speed. Host memory is registered where it lies, so the
runtime must give it the same address on the device.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from zluda_trace.common.system.memory import zero_pages
from zluda_trace.translate.device import STAGING_BYTES, Bytes, DeviceInfo, OwnPointerDevice, Span
from zluda_trace.translate.devices.gpu.memory import Mapping
from zluda_trace.translate.devices.gpu.pages import Chunk, Pages
from zluda_trace.translate.devices.gpu.queues import GpuQueues
from zluda_trace.translate.devices.gpu.streams import StreamRuntime
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import address_of
from zluda_trace.translate.queues import AsynchronousDevice, Listener, Queues
from zluda_trace.translate.queues.native import Streams

_PROBE_BYTES = 64 << 10


def keeps_host_addresses(runtime: StreamRuntime) -> bool:
    """Whether kernels reach registered memory at the address that it has on the host."""
    memory = zero_pages(_PROBE_BYTES)
    try:
        native = runtime.register(address_of(memory), _PROBE_BYTES)
    except DeviceError:
        return False
    runtime.unregister(address_of(memory))
    return native == address_of(memory)


class _ReservedPages(Pages):
    """Memory at addresses that came from `reserve`."""

    def __init__(self, runtime: StreamRuntime) -> None:
        super().__init__()
        self._runtime = runtime

    def create(self, address: int, size: int) -> int:
        self._runtime.map_at(address, size)
        return address

    def destroy(self, chunk: Chunk) -> None:
        self._runtime.unmap_at(chunk.address, chunk.size)

    def drop(self, address: int, size: int) -> None:
        """None is kept, as the addresses may be given back next."""
        super().drop(address, size)
        self.close()


class DirectDevice(TranslatingDevice, AsynchronousDevice, OwnPointerDevice):
    runtime: StreamRuntime
    exact = False

    def __init__(self, runtime: StreamRuntime, info: DeviceInfo, target_arch: str) -> None:
        super().__init__(runtime, _ReservedPages(runtime))
        self.info = replace(info, own_pointers=True)
        self._registered: dict[Mapping, memoryview] = {}
        self._staging: list[memoryview] = []
        self.start_translating(target_arch)

    @cached_property
    def streams(self) -> Streams:
        runtime = self.runtime
        return Streams(runtime, runtime.queue_calls.streams, runtime.lose, runtime.binding)

    def open_queues(self, listener: Listener) -> Queues:
        return GpuQueues(self, self.runtime, self.streams, listener)

    def place(self, size: int, address: int | None, host: memoryview | None) -> Mapping:
        if host is not None:
            return self._register(address_of(host) if address is None else address, host)
        if address is not None:
            self.pages.hold(address, size)
            return Mapping(address, size)
        native = self.runtime.allocate(size)
        return Mapping(native, size, native)

    def _register(self, address: int, host: memoryview) -> Mapping:
        if address != address_of(host):
            raise DeviceError(f"host memory at {address_of(host):#x} cannot be mapped at {address:#x}")
        if (native := self.runtime.register(address, len(host))) != address:
            self.runtime.unregister(address)
            raise DeviceError(f"the device sees host memory at {address:#x} at {native:#x}")
        mapping = Mapping(address, len(host), address)
        self._registered[mapping] = host
        return mapping

    def release(self, mapping: Mapping) -> None:
        if mapping in self._registered:
            self.runtime.unregister(mapping.address)
            del self._registered[mapping]
        else:
            super().release(mapping)

    def allocate(self, size: int) -> int:
        with self.lock:
            self.check_room(size, None)
            return self.add_mapping(self.place(size, None, None), zero=False)

    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        return self.runtime.reserve(size, alignment, wanted)

    def unreserve(self, span: Span) -> None:
        self.runtime.unreserve(span)

    def view(self, address: int, size: int) -> memoryview | None:
        mapping = self.overlapping(address)
        if mapping is None or mapping not in self._registered or address + size > mapping.end:
            return None
        return self._registered[mapping][address - mapping.address :][:size]

    def read(self, address: int, size: int) -> bytes:
        return bytes(view) if (view := self.view(address, size)) else super().read(address, size)

    def write(self, address: int, data: Bytes) -> None:
        source = memoryview(data).cast("B")
        if view := self.view(address, len(source)):
            view[:] = source
        else:
            super().write(address, source)

    def read_into(self, address: int, buffer: memoryview) -> None:
        if self.view(address, len(buffer)) or not self.is_one_mapping(address, len(buffer)):
            super().read_into(address, buffer)
        else:
            self.runtime.download_into(address, buffer)

    @contextmanager
    def staging(self, size: int) -> Iterator[memoryview]:
        """Registered memory, which the runtime need not copy again."""
        try:
            buffer = self._staging.pop()
        except IndexError:
            buffer = zero_pages(STAGING_BYTES)
            self.runtime.register(address_of(buffer), STAGING_BYTES)
        try:
            yield buffer[:size]
        finally:
            self._staging.append(buffer)

    def copy(self, destination: int, source: int, size: int) -> None:
        if view := self.view(source, size):
            self.write(destination, view)
        elif view := self.view(destination, size):
            self.read_into(source, view)
        else:
            super().copy(destination, source, size)

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        if self.view(address, len(pattern) * count):
            self.write(address, pattern * count)
        else:
            super().fill(address, pattern, count)

    def close(self) -> None:
        for buffer in () if self.runtime.lost else self._staging:
            self.runtime.unregister(address_of(buffer))
        self._staging.clear()
        super().close()
