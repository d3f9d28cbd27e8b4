"""Serving a live program: each call is carried out in full, on the device."""

from collections.abc import Callable
from typing import Any

from zluda_trace.executor.interface import Caller, Unsupported
from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.context import Context, Operation, Stream
from zluda_trace.executor.model.memory import Allocation, Kind
from zluda_trace.executor.model.process import Process
from zluda_trace.executor.model.repeats import Repeats
from zluda_trace.executor.registry import lookup
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import ArrayShape, Device
from zluda_trace.translate.errors import DeviceError


class LiveThread(Thread):
    unsupported = Unsupported

    def __init__(self, process: Process, number: int) -> None:
        super().__init__(process, number)
        self.last_error = 0
        self.cuda = 13
        """The major version of CUDA that the caller was built for."""

    def expect(self, condition: object, status: int = Status.INVALID_VALUE) -> None:
        if not condition:
            raise CudaError(status)

    def doubt(self) -> None:
        pass

    def missing(self, status: int, what: str) -> Exception:
        return CudaError(status)

    def choose(self, call: Call, name: str, ours: int) -> int:
        return ours

    def read_host(self, address: int, size: int, what: str) -> bytes:
        return self.process.caller.read(address, size)

    def allocate(
        self, call: Call, name: str, kind: Kind, size: int, context: Context | None, flags: int
    ) -> Allocation:
        if kind in ("managed", "pinned"):
            allocation = self.process.memory.share(kind, size, context, flags)
        else:
            allocation = self._allocate_on_device(kind, size, context)
        call.set(name, allocation.address)
        return allocation

    def _allocate_on_device(self, kind: Kind, size: int, context: Context | None) -> Allocation:
        """A program may be far ahead of its frees, and CUDA would have reused that memory."""
        self.process.frees.finish_due(oldest_only=True)
        while True:
            try:
                return self.process.memory.allocate(kind, size, context)
            except CudaError:
                if not self.process.frees.wait_for_one():
                    raise

    def allocate_array(self, shape: ArrayShape) -> Array:
        context, size = self.uncaptured_context(), shape.level_offset(shape.levels or 1)
        allocation = self.process.memory.allocate("array", size, context, shape=shape)
        return Array(shape, allocation.address, allocation)

    def make_operation(self, make: Callable[[], Operation]) -> Operation:
        return make()

    def start(self, stream: Stream, operation: Operation, wait: bool) -> None:
        if wait:
            stream.push(operation, wait=True)
            self.waited(stream.context)
        else:
            operation.start(stream)

    def activate(self) -> Context:
        if not (self.contexts and self.contexts[-1].active):
            require(not self.contexts or self.contexts[-1].primary, Status.CONTEXT_IS_DESTROYED)
            self.initialize()
            self.driver("cuCtxSetCurrent", ctx=self.retain_primary())
        return self.current()

    def initialize(self) -> None:
        if not self.process.initialized:
            self.driver("cuInit")

    def retain_primary(self) -> int:
        primary = self.process.primary
        if not (primary.active and self.process.runtime_holds_primary):
            self.driver("cuDevicePrimaryCtxRetain", dev=0)
            self.process.runtime_holds_primary = True
        return primary.handle

    def driver(self, export: str, /, **values: Any) -> Call:
        """Make a driver call on the program's behalf. Raises `CudaError` if it fails."""
        return self.call_driver(Call.build(export, **values))

    def call_driver(self, call: Call) -> Call:
        status = self.process.caller.call_driver(call.function.name, call.arguments)
        if status is None:
            entry = lookup("driver", call.function.name)
            if entry is None:
                raise Unsupported(f"{self.serving} is not implemented")
            status = entry.serve(self, call)
        if status:
            raise CudaError(status)
        return call


class Executor:
    """CUDA for one process. Each of its threads is served from a Python thread of its own."""

    def __init__(
        self, device: Device, caller: Caller, capability: int | None = None, repeats: Repeats | None = None
    ) -> None:
        """With no `capability`, the device has the one that suits the program's code."""
        self.process = Process(device, caller, capability, repeats)
        self.process.primary.handle = self.process.new_handle(self.process.primary)
        self._threads: dict[int, LiveThread] = {}

    def thread(self, number: int) -> LiveThread:
        if number not in self._threads:
            self._threads[number] = LiveThread(self.process, number)
        return self._threads[number]

    def serve(self, thread: int, call: Call, cuda: int = 13) -> int:
        """Do the call, fill in its outputs and give its status. Raises `Unsupported`."""
        function, calling = call.function, self.thread(thread)
        outer, calling.serving = calling.serving, function.name
        if function.library != "driver":
            calling.cuda = cuda
        status = int(Status.NOT_SUPPORTED)
        try:
            entry = lookup(function.library, function.name)
            if entry is None:
                raise Unsupported(f"{function.name} is not implemented")
            status = int(entry.serve(calling, call) or 0)
        except CudaError as failure:
            status = failure.status
        except DeviceError as error:
            raise Unsupported(f"{function.name} failed on the device: {error}") from None
        except OSError:  # A pointer of the program's leads nowhere.
            status = Status.INVALID_VALUE
        finally:
            calling.serving = outer
            if status and function.library == "runtime" and _is_remembered(function.name, status):
                calling.last_error = status
        return status

    def end_thread(self, thread: int) -> None:
        self.process.repeats.revoke(self._threads.pop(thread, None))
        for context in self.process.contexts:
            context.per_thread.pop(thread, None)

    def close(self) -> None:
        """The program has gone: drop the work that it left in its streams."""
        for context in self.process.contexts:
            context.error = context.error or Status.CONTEXT_IS_DESTROYED


def _is_remembered(export: str, status: int) -> bool:
    return status != Status.NOT_READY and export != "cudaGetLastError"
