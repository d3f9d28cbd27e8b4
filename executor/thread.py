"""The calling thread, which is what a handler works with. `live.py` and `replayed.py` have the two kinds.

One handler serves both a live program and a replay. What a replay knows of the process is incomplete, since
calls may have been left out of the trace or made through private interfaces. So there are two kinds of check.
`require` is for what the arguments alone settle. `Thread.expect` is for what depends on that knowledge or on
the device: in a replay, a recorded success overrules it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeVar

from zluda_trace.executor.interface import LibraryResult
from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.context import Context, Operation, Stream
from zluda_trace.executor.model.graphs import GLOBAL, RELAXED, Capture
from zluda_trace.executor.model.memory import Allocation, Kind
from zluda_trace.executor.model.operations import LibraryCall
from zluda_trace.executor.model.process import Process
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import ArrayShape, Device

T = TypeVar("T")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class Computation(Protocol):
    """A library call with its arguments resolved."""

    def compute(self, device: Device) -> None:
        """For a live program."""

    def check_recorded(self) -> None:
        """Raises `Unresolved` unless the trace holds what the results are to be compared with."""

    def __call__(self, device: Device) -> LibraryResult:
        """For a replay: compute, and compare."""


class Thread(ABC):
    unsupported: ClassVar[type[Exception]]
    """What to raise for a use that we lack, if a replay can go on without it."""

    def __init__(self, process: Process, number: int) -> None:
        self.process = process
        self.number = number
        self.contexts: list[Context] = []
        self.capture_mode = GLOBAL
        self.serving = ""
        """The export that the program called."""
        self.recorded = 0
        """The status that the call at hand is known to have failed with. Only a replay knows one."""
        self.served = True
        """Whether we answer the program's calls, or did when the trace was recorded."""

    @abstractmethod
    def expect(self, condition: object, status: int = Status.INVALID_VALUE) -> None: ...

    @abstractmethod
    def doubt(self) -> None:
        """The call could fail for a reason that a replay cannot check."""

    @abstractmethod
    def missing(self, status: int, what: str) -> Exception:
        """The error for something that we do not have: the program's mistake, or a gap in the trace."""

    @abstractmethod
    def choose(self, call: Call, name: str, ours: int) -> int:
        """The value for an out-parameter that is up to the implementation: `ours`, or the recorded one."""

    @abstractmethod
    def read_host(self, address: int, size: int, what: str) -> bytes:
        """Host memory that the call's inputs do not hold."""

    def read(self, call: Call, name: str, size: int) -> bytes:
        """The host memory that a parameter points to, where the call's inputs do not hold it."""
        return self.read_host(call.word(name), size, name)

    @abstractmethod
    def allocate(
        self, call: Call, name: str, kind: Kind, size: int, context: Context | None, flags: int
    ) -> Allocation:
        """A new allocation, or the recorded one. Its address is the out-parameter `name`."""

    @abstractmethod
    def allocate_array(self, shape: ArrayShape) -> Array: ...

    @abstractmethod
    def make_operation(self, make: Callable[[], Operation]) -> Operation:
        """An operation that needs loaded code, which a replay does not have."""

    @abstractmethod
    def start(self, stream: Stream, operation: Operation, wait: bool) -> None:
        """Put `operation` in stream order."""

    @abstractmethod
    def activate(self) -> Context:
        """The context that the runtime and the libraries use: the current one, or else the primary one."""

    def create(self, call: Call, name: str, thing: object) -> int:
        """Give `thing` a handle in the out-parameter `name`."""
        require(call.word(name))
        handle = self.adopt(self.choose(call, name, next(self.process.handles)), thing)
        call.set(name, handle)
        return handle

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
        require(handle, status)
        raise self.missing(status, f"the call that made {handle:#x}")

    def destroy(self, kind: type[T], handle: int, status: int = Status.INVALID_HANDLE) -> T:
        found = self.get(kind, handle, status)
        self.process.objects.pop(handle, None)
        self.process.repeats.revoke(found)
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

    def named_context(self, handle: int) -> Context:
        self.initialized()
        return self.get(Context, handle, Status.INVALID_CONTEXT)

    def stream(self, handle: int, *, per_thread: bool = False) -> Stream:
        if handle > PER_THREAD_STREAM:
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
            if capture := self.process.capture_of(stream):
                self.forbid_capture(capture if wait else None)
                self.expect(not capture.invalidated, Status.CAPTURE_INVALIDATED)
                capture.frontiers[stream] = [capture.graph.add(operation, capture.frontiers[stream])]
                return
        self.start(stream, operation, wait)

    def waited(self, context: Context) -> None:
        """The program has waited for the device, so now it sees what kernels printed, and their faults."""
        self.process.flush_printed()
        self.process.frees.finish_due()
        if context.check():
            raise CudaError(context.error)

    def forbid_capture(self, capture: Capture | None, status: int = Status.CAPTURE_UNSUPPORTED) -> None:
        """The call is not allowed during `capture`, and invalidates it."""
        if capture:
            capture.invalidated = True
            self.expect(False, status)

    def forbid_implicit_capture(self, stream: Stream) -> None:
        """The legacy stream waits for every blocking stream, which one that is capturing cannot allow."""
        if stream.legacy:
            self.forbid_capture(self.process.blocking_capture(stream.context), Status.CAPTURE_IMPLICIT)

    def uncaptured_stream(self, call: Call) -> Stream:
        """The stream of a call that cannot be captured."""
        stream = self.stream_of(call)
        self.forbid_implicit_capture(stream)
        self.forbid_capture(self.process.capture_of(stream))
        return stream

    def uncaptured_context(self) -> Context:
        """The context of a call such as `cuMemAlloc`, whose effect a graph would not repeat."""
        context = self.context()
        for capture in self.process.captures:
            own = capture.thread == self.number and capture.mode != RELAXED
            if self.capture_mode != RELAXED and (own or capture.mode == self.capture_mode == GLOBAL):
                self.forbid_capture(capture)
        return context

    def allocation(self, address: int, status: int = Status.INVALID_VALUE) -> Allocation:
        found = self.process.memory.find(address)
        if found:
            return found
        require(address and self.recorded != status, status)
        raise self.missing(status, f"the call that allocated {address:#x}")

    def submit(self, stream: int, work: Computation, *, wait: bool = False) -> None:
        """Run a library's work in stream order."""
        self.activate()
        self.enqueue(self.stream(stream), LibraryCall(self.serving, work.compute), wait=wait)

    def answer(self, call: Call, value: object, name: str = "") -> None:
        """Fill an out-parameter that may not be NULL: `name`, or else the first parameter."""
        name = name or call.function.params[0].name
        require(call.word(name))
        call.set(name, value)

    def pointee(self, call: Call, name: str) -> Any:
        """What an input that may not be NULL points to."""
        require(call.word(name))
        found = call.input(name)
        if found is None:
            raise self.missing(Status.INVALID_VALUE, name)
        return found
