"""What a handler works with: the calling `Thread`, and its `Process`.

One handler serves both a live program and a replay. In a replay our picture of the process has holes, since
calls may have been left out of the trace or made through private interfaces. So there are two kinds of check.
`require` is for what the arguments alone settle. `Thread.expect` is for what depends on that picture or on
the device: in a replay, it gives way to a recorded success.
"""

import itertools
import threading
from collections import deque
from typing import Any, TypeVar

from zluda_trace.common.gaps import round_up
from zluda_trace.executor.interface import Caller, LibraryResult, LibraryWork, Unresolved, Unsupported
from zluda_trace.executor.model.capability import Capability
from zluda_trace.executor.model.context import Context
from zluda_trace.executor.model.graphs import GLOBAL, RELAXED, Capture
from zluda_trace.executor.model.memory import HOST_KINDS, Allocation, Memory
from zluda_trace.executor.model.operations import LibraryCall
from zluda_trace.executor.model.streams import Operation, Scheduler, Stream
from zluda_trace.executor.registry import lookup
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import Device

T = TypeVar("T")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
FIRST_HANDLE = 0x2000_0000_0000
SCRATCH_BYTES = 1 << 16


class Process:
    def __init__(
        self, device: Device | None = None, caller: Caller | None = None, capability: int | None = None
    ) -> None:
        self._device, self._caller = device, caller
        self.live = caller is not None
        self.initialized = False
        self.runtime_holds_primary = False
        self.lock = threading.RLock()
        """For what is made on first use."""
        self.memory = Memory(self)
        self.capability = Capability(self, capability)
        self.scheduler = Scheduler()
        self.objects: dict[int, Any] = {}
        self.captures: list[Capture] = []
        self.printed: deque[bytes] = deque()
        """Device `printf` text, until the program next waits for the device."""
        self.primary = Context(self, primary=True)
        self.contexts = [self.primary]
        self._handles = itertools.count(FIRST_HANDLE, 0x40)
        self._states: dict[type, Any] = {}
        self._said: set[str] = set()
        self._scratch = 0, memoryview(b"")
        if self.live:
            self.primary.handle = self.name(self.primary)

    @property
    def device(self) -> Device:
        if self._device is None:
            raise Unresolved("the answer depends on the device")
        return self._device

    @property
    def caller(self) -> Caller:
        if self._caller is None:
            raise Unresolved("the answer depends on the program's memory")
        return self._caller

    def state(self, kind: type[T]) -> T:
        """The process's one `kind()`."""
        found: T = self._states.get(kind) or self._states.setdefault(kind, kind())
        return found

    def name(self, thing: object) -> int:
        """A new handle."""
        handle = next(self._handles)
        self.objects[handle] = thing
        return handle

    def is_device(self, address: int) -> bool:
        found = self.memory.find(address)
        if found is None and not self.live:
            raise Unresolved("the trace does not say what this address is")
        return found is not None and found.kind not in HOST_KINDS

    def place(self, data: bytes) -> int:
        """Put `data` in the program's memory for good, and give its address."""
        size = round_up(len(data) or 1, 16)
        with self.lock:
            if size > len(self._scratch[1]):
                self._scratch = self.caller.share(round_up(size, SCRATCH_BYTES))
            address, view = self._scratch
            self._scratch = address + size, view[size:]
        view[: len(data)] = data
        return address

    def say(self, message: str) -> None:
        """Tell the user, once."""
        if self.live and message not in self._said:
            self._said.add(message)
            self.caller.print(f"zluda-trace: {message}\n".encode(), error=True)

    def flush_printed(self) -> None:
        if self.printed:
            with self.lock:
                text = b"".join(self.printed.popleft() for _ in range(len(self.printed)))
            if text:
                self.caller.print(text)


class Thread:
    def __init__(self, process: Process, number: int) -> None:
        self.process = process
        self.number = number
        self.live = process.live
        self.contexts: list[Context] = []
        self.capture_mode = GLOBAL
        self.last_error = 0
        self.serving = ""
        """The export that the program called."""
        self.cuda = 13
        """The major version of CUDA that the caller was built for."""
        self.recorded = 0
        """In a replay: the recorded status of the call at hand."""
        self.in_doubt = False
        """In a replay: the call may have failed for a reason that we could not check."""
        self.work: LibraryWork | None = None

    def expect(self, condition: object, status: int = Status.INVALID_VALUE) -> None:
        if not condition and (self.live or self.recorded):
            self.in_doubt = True
            raise CudaError(status)

    def create(self, call: Call, name: str, thing: object) -> int:
        """Give `thing` a handle in the out-parameter `name`: a new one, or the recorded one."""
        require(call.word(name))
        if not self.live:
            return self.adopt(self.recorded_output(call, name), thing)
        handle = self.process.name(thing)
        call.set(name, handle)
        return handle

    def recorded_output(self, call: Call, name: str) -> int:
        value = call.output(name)
        if not isinstance(value, int):
            raise Unresolved(f"the trace does not hold {name}")
        return value

    def adopt(self, handle: int, thing: object) -> int:
        self.process.objects[handle] = thing
        return handle

    def find(self, kind: type[T], handle: int) -> T | None:
        found = self.process.objects.get(handle)
        return found if isinstance(found, kind) else None

    def get(self, kind: type[T], handle: int, status: int = Status.INVALID_HANDLE) -> T:
        found = self.process.objects.get(handle)
        if isinstance(found, kind):
            return found
        if self.live or not handle:
            raise CudaError(status)
        raise Unresolved(f"the trace does not hold the call that made {handle:#x}")

    def destroy(self, kind: type[T], handle: int, status: int = Status.INVALID_HANDLE) -> T:
        found = self.get(kind, handle, status)
        self.process.objects.pop(handle, None)
        return found

    def initialized(self) -> None:
        self.expect(self.process.initialized, Status.NOT_INITIALIZED)

    def check_device(self, ordinal: int) -> None:
        self.initialized()
        self.expect(ordinal == 0, Status.INVALID_DEVICE)

    def current(self) -> Context:
        """The current context, even if it has faulted."""
        if self.contexts and self.contexts[-1].active:
            return self.contexts[-1]
        self.initialized()
        self.expect(False, Status.CONTEXT_IS_DESTROYED if self.contexts else Status.INVALID_CONTEXT)
        return self.process.primary

    def context(self) -> Context:
        context = self.current()
        if context.error:
            raise CudaError(context.error)
        return context

    def activate(self) -> Context:
        """The context that the runtime and the libraries use: the current one, or else the primary one."""
        if self.live and not (self.contexts and self.contexts[-1].active):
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

    def stream(self, handle: int, *, per_thread: bool = False) -> Stream:
        if handle > PER_THREAD_STREAM:
            if not self.live and not self.find(Stream, handle):
                self.in_doubt = True
                self.adopt(handle, Stream(self.process.primary, flags=1))
            stream = self.get(Stream, handle)
            if stream.context.error:
                raise CudaError(stream.context.error)
            return stream
        context = self.context()
        if handle == LEGACY_STREAM or not (handle or per_thread):
            return context.legacy
        if self.number not in context.per_thread:
            context.per_thread[self.number] = Stream(context)
        return context.per_thread[self.number]

    def stream_of(self, call: Call) -> Stream:
        """The stream that a call names, or its default stream."""
        index = call.function.stream
        handle = 0 if index is None else call.arguments.words[index]
        return self.stream(handle, per_thread=call.function.per_thread)

    def enqueue(self, stream: Stream, operation: Operation, *, wait: bool = False) -> None:
        """Put `operation` in stream order, or in the graph that is being captured."""
        if self.process.captures:
            self.forbid_implicit_capture(stream)
            if stream.capture:
                self.forbid_capture(stream.capture if wait else None)
                self.expect(not stream.capture.invalidated, Status.CAPTURE_INVALIDATED)
                stream.frontier = [stream.capture.graph.add(operation, stream.frontier)]
                return
        if not self.live:
            return
        if wait:
            stream.push(operation, wait=True)
            self.waited(stream.context)
        else:
            operation.start(stream)

    def waited(self, context: Context) -> None:
        """The program has waited for the device, so now it sees what kernels printed, and their faults."""
        self.process.flush_printed()
        if context.error:
            raise CudaError(context.error)

    def forbid_capture(self, capture: Capture | None, status: int = Status.CAPTURE_UNSUPPORTED) -> None:
        """The call is not allowed during `capture`, and spoils it."""
        if capture and (self.live or self.recorded):
            capture.invalidated = True
            self.expect(False, status)

    def forbid_implicit_capture(self, stream: Stream) -> None:
        """The legacy stream waits for every blocking stream, which one that is capturing cannot allow."""
        if stream.legacy:
            self.forbid_capture(self.blocking_capture(stream.context), Status.CAPTURE_IMPLICIT)

    def blocking_capture(self, context: Context) -> Capture | None:
        for capture in self.process.captures:
            if any(stream.blocking and stream.context is context for stream in capture.streams):
                return capture
        return None

    def forbid_unsafe_call(self) -> None:
        """For calls such as `cuMemAlloc`, whose effect a graph would not repeat."""
        for capture in self.process.captures:
            own = capture.thread == self.number and capture.mode != RELAXED
            if self.capture_mode != RELAXED and (own or capture.mode == self.capture_mode == GLOBAL):
                self.forbid_capture(capture)

    def allocation(self, address: int, status: int = Status.INVALID_VALUE) -> Allocation:
        found = self.process.memory.find(address)
        if found:
            return found
        if self.live or not address or self.recorded == status:
            raise CudaError(status)
        raise Unresolved(f"the trace does not hold the call that allocated {address:#x}")

    def submit(self, stream: int, work: LibraryWork, *, wait: bool = False) -> LibraryResult | None:
        """Run a library's work in stream order. With `wait` it has run on return, and this is its result."""
        self.activate()
        target = self.stream(stream)
        operation = LibraryCall(self.serving, work)
        self.enqueue(target, operation, wait=wait)
        if not self.live:
            self.work = work
        return operation.result if wait else None

    def driver(self, export: str, /, **values: Any) -> Call:
        """Make a driver call on the program's behalf. Raises `CudaError` if it fails."""
        return self.call_driver(Call.build(export, **values))

    def call_driver(self, call: Call) -> Call:
        status = self.process.caller.call_driver(call.function.name, call.arguments)
        if status is None:
            entry = lookup("driver", call.function.name)
            if entry is None:
                raise Unsupported(f"{self.serving} is not implemented")
            status = entry.handler(self, call)
        if status:
            raise CudaError(status)
        return call

    def answer(self, call: Call, value: object, name: str = "") -> None:
        """Fill an out-parameter that may not be NULL: `name`, or else the first parameter."""
        name = name or call.function.params[0].name
        require(call.word(name))
        call.set(name, value)

    def pointee(self, call: Call, name: str) -> Any:
        """What an input that may not be NULL points to."""
        require(call.word(name))
        found = call.input(name)
        if found is None and not self.live:
            raise Unresolved(f"the trace does not hold {name}")
        require(found is not None)
        return found
