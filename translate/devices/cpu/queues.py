"""The CPU device's queues. runtime/streams.c runs their launches and transfers, with no Python."""

import ctypes
import threading
from contextlib import ExitStack
from ctypes import CFUNCTYPE, POINTER, Structure, addressof, c_bool, c_double, c_uint64, c_void_p
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.translate.device import Dim3, Launch, Module
from zluda_trace.translate.devices.cpu import faults, native
from zluda_trace.translate.devices.cpu.kernels import Version
from zluda_trace.translate.devices.cpu.module import CpuDevice, CpuModule, LaunchServices, Queueable
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import Library
from zluda_trace.translate.queues import STREAM, AsynchronousDevice, Listener, Queues, Work
from zluda_trace.translate.queues.native import Fail, NativeQueues, StreamFunctions, Streams

_OUT_OF_MEMORY = 2
_Ended = CFUNCTYPE(None, POINTER(native.Launch))
_FUNCTIONS = StreamFunctions(
    "stream_create", "stream_query", "stream_synchronize", "event_create", "event_record", "stream_wait",
    "event_query", "event_synchronize", "event_elapsed", "stream_launch",
)  # fmt: skip


class _Context(Structure):
    _fields_ = (("memory", c_void_p), ("fail", Fail), ("failed", c_uint64))


class _Plan(Structure):
    _fields_ = (
        ("launch", c_void_p),
        ("context", c_void_p),
        ("ended", _Ended),
        ("served", c_uint64),
        ("seconds", c_double),
    )


class _Runtime(Library):
    prototypes: ClassVar = {
        "stream_create": "pui",
        "stream_throttle": "q",
        "event_create": "pu",
        "event_query": "q",
        "event_synchronize": "q",
        "event_elapsed": "pqq",
    }


def _error(status: int) -> TranslateError:
    if status == _OUT_OF_MEMORY:
        return DeviceError("the host has no memory or no thread left for it")
    return DeviceError("its memory was freed before it ran")


class _QueuedKernel(LaunchServices):
    """A kernel with one block shape. All its launches start from one record, and share these services."""

    def __init__(
        self, queues: "CpuQueues", module: CpuModule, name: str, version: Version, shape: Launch
    ) -> None:
        super().__init__(module.device, version)
        self._module, self._name, self._shape, self._listener = module, name, shape, queues.listener
        self._service, self._lock = native.Service(self.serve), threading.Lock()
        self._records: list[Queueable] = []
        """The last is current. A launch may still be using another."""
        self.plan = _Plan(None, addressof(queues.context), _Ended(self._ended))

    def offer(self, queueable: Queueable) -> None:
        """Use this record from now on, if its code or its symbols are other ones."""
        with self._lock:
            if not self._records or self._records[-1].differs_from(queueable):
                queueable.record.service = self._service
                self._records.append(queueable)
                self.plan.launch = addressof(queueable.record)

    def serve(self, which: int, warp: int, lane: int, arguments: "ctypes._Pointer[c_uint64]") -> int:
        self.plan.served |= bool(warp)
        return super().serve(which, warp, lane, arguments)

    def optimise(self, running: native.Launch) -> None:
        super().optimise(running)
        if found := self._module.queueable(self._name, self._shape):
            self.offer(found)

    def _ended(self, pointer: "ctypes._Pointer[native.Launch]") -> None:
        with self._lock:
            if text := bytes(self.printed):
                del self.printed[: len(text)]
                self._listener.printed(text)
        if self.error:
            known = isinstance(self.error, TranslateError)
            self._listener.failed(DeviceError(str(self.error) if known else repr(self.error)), self._name)
        elif pointer.contents.fault.kind:
            source, memory = self._module.source.kernels[self._name], self.device.memory
            fault = faults.describe(pointer.contents, source, self._shape, memory, self.messages)
            self._listener.failed(fault, self._name)


class CpuQueues(NativeQueues):
    def __init__(self, streams: Streams, listener: Listener, memory: int) -> None:
        super().__init__(streams, listener)
        self.context = _Context(memory, Fail(self.fail))
        self._kernels: dict[Module, dict[tuple[str, Dim3], _QueuedKernel]] = {}

    def throttle(self, stream: int) -> None:
        self.streams.library.call("stream_throttle", stream)

    def launch(self, module: Module, kernel: str, launch: Launch) -> Work | None:
        assert isinstance(module, CpuModule)
        if not (found := module.queueable(kernel, launch)):
            return None
        kernels, key = self._kernels.setdefault(module, {}), (kernel, launch.block)
        queued = kernels.get(key) or kernels.setdefault(
            key, _QueuedKernel(self, module, kernel, found.version, launch)
        )
        queued.offer(found)
        return self.streams.launch(addressof(queued.plan), replace(launch, params=launch.params or b"\0"))

    def copy(self, destination: int, source: int, size: int) -> Work:
        return Work.call(
            self.streams.address("stream_copy"), destination, source, size, STREAM, self._context
        )

    def fill(self, address: int, pattern: bytes, count: int) -> Work:
        words = address, int.from_bytes(pattern, "little"), count, STREAM, self._context, len(pattern)
        return Work.call(self.streams.address("stream_fill"), *words)

    def forget(self, module: Module) -> None:
        self._kernels.pop(module, None)

    @property
    def _context(self) -> int:
        return addressof(self.context)


class _PublishedMemory:
    """Keeps streams.c's table of mappings current, and alive with all that it points to while it is in
    use."""

    def __init__(self, device: CpuDevice) -> None:
        self._device, self._lock = device, threading.Lock()
        self.table = (c_uint64 * 4)()
        self._published: dict[int, tuple[object, ExitStack]] = {}
        runtime = device.runtime
        runtime.publish_memory.restype, runtime.publish_memory.argtypes = (
            c_uint64,
            (c_void_p, *[c_uint64] * 3),
        )
        runtime.is_memory_in_use.restype, runtime.is_memory_in_use.argtypes = c_bool, (c_uint64,)

    def publish(self) -> None:
        runtime, held = self._device.runtime, ExitStack()
        with self._lock:
            rows, pages = held.enter_context(self._device.memory.snapshot())
            version = runtime.publish_memory(self.table, rows.ctypes.data, len(rows), pages)
            for older in [older for older in self._published if not runtime.is_memory_in_use(older)]:
                self._published.pop(older)[1].close()
            self._published[version] = rows, held


class QueuedCpuDevice(CpuDevice, AsynchronousDevice):
    _published: _PublishedMemory | None = None
    """Only once it has queues, which a replay never asks for."""

    def open_queues(self, listener: Listener) -> Queues:
        self._published = self._published or _PublishedMemory(self)
        self._published.publish()
        return CpuQueues(self._streams, listener, addressof(self._published.table))

    @cached_property
    def _streams(self) -> Streams:
        return Streams(_Runtime(self.runtime), _FUNCTIONS, _error)

    def map(
        self, size: int, address: int | None = None, *, host: memoryview | None = None, label: str = ""
    ) -> int:
        address = super().map(size, address, host=host, label=label)
        if self._published:
            self._published.publish()
        return address

    def unmap(self, address: int) -> None:
        super().unmap(address)
        if self._published:
            self._published.publish()
