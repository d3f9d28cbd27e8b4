"""What CUDA's driver API and HIP, which follows it call for call, have in common."""

import threading
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from zluda_trace.translate.device import Bytes
from zluda_trace.translate.devices.gpu.runtime import CodeRuntime, address_of
from zluda_trace.translate.errors import FaultKind
from zluda_trace.translate.library import Library

NOT_READY, NON_BLOCKING, STACK_LIMIT = 600, 1, 0


class StreamCalls(NamedTuple):
    """The vendor's name for each. All take the stream last."""

    upload: str
    download: str
    copy: str
    set_bytes: str
    query: str
    synchronize: str


class StreamRuntime(Library, CodeRuntime):
    """Each thread has a stream of its own, so launches can overlap and a copy can pass a running kernel."""

    calls: ClassVar[StreamCalls]
    faults: ClassVar[Mapping[int, FaultKind]]
    """The statuses with which a kernel ends. Any other is a crash."""
    through_host = False
    """Whether fills and device-to-device copies are done with uploads and downloads."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self.thread = threading.local()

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
            self.fail(self.faults.get(status, "crash"), f"the kernel ended with {self.describe(status)}")
