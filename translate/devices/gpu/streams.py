"""What CUDA's driver API and HIP, which follows it call for call, have in common."""

import ctypes
import struct
import threading
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from zluda_trace.translate.device import Bytes, Launch, Span
from zluda_trace.translate.devices.gpu.runtime import CodeRuntime
from zluda_trace.translate.errors import FaultKind, KernelFault
from zluda_trace.translate.library import Library, address_of
from zluda_trace.translate.queues import Rows, Work
from zluda_trace.translate.queues.native import NOT_READY, StreamFunctions

STACK_LIMIT, DEVICE_MAPPED = 0, 2
PINNED, ON_DEVICE, READ_WRITE = 1, 1, 3
"""For virtual memory."""


class StreamCalls(NamedTuple):
    """The vendor's name for each. All take the stream last."""

    upload: str
    download: str
    copy: str
    set_bytes: str
    query: str
    synchronize: str


class QueueCalls(NamedTuple):
    """The vendor's names for what a running program needs."""

    streams: StreamFunctions
    copy: str
    copy_direction: tuple[int, ...]
    """The words before the stream that have `copy` tell the direction from the addresses."""
    fill: str
    """With a place for the number of bits."""
    fill_rows: str
    begin_capture: str
    end_capture: str
    instantiate: str
    launch_graph: str
    destroy_graph: str
    destroy_executable: str
    register: str
    device_pointer: str
    unregister: str
    virtual: str
    """What the names of the virtual-memory functions start with."""


class StreamRuntime(Library, CodeRuntime):
    """Each thread has a stream of its own, so launches can overlap and a copy can pass a running kernel."""

    calls: ClassVar[StreamCalls]
    queue_calls: ClassVar[QueueCalls]
    faults: ClassVar[Mapping[int, FaultKind]]
    """The statuses with which a kernel ends. Any other is a crash."""
    through_host = False
    """Whether fills and device-to-device copies are done with uploads and downloads."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.thread = threading.local()
        self.device = 0
        """The runtime's number for it."""

    @property
    @abstractmethod
    def binding(self) -> int:
        """What a thread passes to `StreamFunctions.bind`."""

    @abstractmethod
    def create_stream(self) -> int: ...

    @property
    def stream(self) -> int:
        if not hasattr(self.thread, "stream"):
            self.thread.stream = self.create_stream()
        return int(self.thread.stream)

    def transfer(self, name: str, *arguments: object) -> None:
        stream = self.stream
        self.call(name, *arguments, stream)
        self.call(self.calls.synchronize, stream)

    def upload(self, native: int, data: Bytes) -> None:
        self.transfer(self.calls.upload, native, address_of(data), len(data))

    def download(self, native: int, size: int) -> bytes:
        data = bytes(size) if size > 1 else bytearray(size)  # Python shares its one-byte strings.
        self.transfer(self.calls.download, address_of(data), native, size)
        return bytes(data)

    def download_into(self, native: int, buffer: memoryview) -> None:
        self.transfer(self.calls.download, address_of(buffer), native, len(buffer))

    def copy(self, destination: int, source: int, size: int) -> None:
        if self.through_host:
            super().copy(destination, source, size)
        else:
            self.transfer(self.calls.copy, destination, source, size)

    def set_bytes(self, native: int, value: int, size: int) -> None:
        if self.through_host:
            super().set_bytes(native, value, size)
        else:
            self.transfer(self.calls.set_bytes, native, value, size)

    def synchronize(self) -> int:
        return self.status(self.calls.synchronize, self.stream)

    def finish_kernel(self, timeout: float | None) -> None:
        if timeout is not None and self.has(self.calls.query):
            self.wait(lambda: self.status(self.calls.query, self.stream) != NOT_READY, timeout)
        self.check_kernel(self.synchronize())

    def check_kernel(self, status: int) -> None:
        if status:
            raise self.lose(status)

    def lose(self, status: int) -> KernelFault:
        """The fault that a stream's status stands for."""
        self.lost = True
        message = f"the kernel ended with {self.describe(status)}"
        return KernelFault(self.faults.get(status, "crash"), message, device_lost=True)

    def function_for(self, kernel: int, launch: Launch) -> int:
        """The runtime's function that takes this launch, whatever its grid."""
        return kernel

    @abstractmethod
    def copy_rows(self, destination: Rows, source: Rows, width: int, rows: int) -> Work: ...

    def captured_graph(self, stream: int) -> int:
        graph = ctypes.c_uint64()
        self.call(self.queue_calls.end_capture, stream, ctypes.byref(graph))
        return graph.value

    def register(self, address: int, size: int) -> int:
        """Let kernels use host memory where it is. Gives the address at which they see it."""
        self.bind()
        self.call(self.queue_calls.register, address, size, DEVICE_MAPPED)
        return self.get(self.queue_calls.device_pointer, address, 0)

    def unregister(self, address: int) -> None:
        self.call(self.queue_calls.unregister, address)

    def bind(self) -> None:
        """Have the calling thread's next calls go to our device."""

    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        self.bind()
        return self.get(f"{self.queue_calls.virtual}AddressReserve", size, alignment, wanted, 0)

    def unreserve(self, span: Span) -> None:
        self.call(f"{self.queue_calls.virtual}AddressFree", *span)

    def map_at(self, address: int, size: int) -> None:
        """Put new memory at reserved addresses."""
        prefix, location = self.queue_calls.virtual, struct.pack("2i", ON_DEVICE, self.device)
        handle = self.get(f"{prefix}Create", size, struct.pack("2i8s16x", PINNED, 0, location), 0)
        try:
            self.call(f"{prefix}Map", address, size, 0, handle, 0)
        finally:
            self.call(f"{prefix}Release", handle)  # The mapping keeps the memory alive.
        self.call(f"{prefix}SetAccess", address, size, struct.pack("8si", location, READ_WRITE), 1)

    def unmap_at(self, address: int, size: int) -> None:
        self.call(f"{self.queue_calls.virtual}Unmap", address, size)
