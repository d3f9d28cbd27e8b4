"""Replaying a recorded process: each call is checked, and changes CUDA's state, but touches no device."""

import re
from collections.abc import Callable

from zluda_trace.executor.interface import Answer, LibraryWork, Unresolved, Unsupported
from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.context import NON_BLOCKING, NOTHING, Context, Operation, Stream
from zluda_trace.executor.model.graphs import Capture
from zluda_trace.executor.model.memory import Allocation, Kind
from zluda_trace.executor.model.process import Process
from zluda_trace.executor.registry import lookup
from zluda_trace.executor.status import CudaError, Status
from zluda_trace.executor.thread import PER_THREAD_STREAM, Computation, Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import CUDA_VERSIONS, status_in
from zluda_trace.tracer.api.model import Function
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.device import ArrayShape

_WITHOUT_EFFECT = ("query", "volatile", "noise")
_HOST_ONLY = re.compile(r"cu(TensorMap|Logs|Coredump|Dev(Sm)?Resource|Device\w+AsyncNotification)")
"""These leave the device alone: what they compute reaches a kernel only in its recorded parameters."""
_ARGUMENT_ERRORS = (Status.INVALID_VALUE, Status.INVALID_HANDLE)
"""Every other error of the driver's tells of the recorded machine, its timing, or state that we may have
missed."""


class ReplayedThread(Thread):
    unsupported = Unresolved

    def __init__(self, process: Process, number: int, served: bool) -> None:
        super().__init__(process, number)
        self.served = served
        self.in_doubt = False
        self.work: LibraryWork | None = None
        """What the call at hand computes, for the replay engine to run."""

    def expect(self, condition: object, status: int = Status.INVALID_VALUE) -> None:
        if not condition and self.recorded:
            self.doubt()
            raise CudaError(status)

    def doubt(self) -> None:
        self.in_doubt = True

    def missing(self, status: int, what: str) -> Exception:
        return Unresolved(f"the trace does not hold {what}")

    def choose(self, call: Call, name: str, ours: int) -> int:
        if not isinstance(value := call.output(name), int):
            raise self.missing(0, name)
        return value

    def read_host(self, address: int, size: int, what: str) -> bytes:
        raise self.missing(0, what)

    def allocate(
        self, call: Call, name: str, kind: Kind, size: int, context: Context | None, flags: int
    ) -> Allocation:
        return self.process.memory.add(Allocation(kind, self.choose(call, name, 0), size, context, flags))

    def allocate_array(self, shape: ArrayShape) -> Array:
        self.uncaptured_context()
        return Array(shape)

    def make_operation(self, make: Callable[[], Operation]) -> Operation:
        self.doubt()
        return NOTHING

    def start(self, stream: Stream, operation: Operation, wait: bool) -> None:
        """The trace's steps say what ran, and the replay engine runs those."""

    def activate(self) -> Context:
        return self.current()

    def named_context(self, handle: int) -> Context:
        if handle and not self.find(Context, handle):
            self.doubt()
            self.adopt(handle, Context(self.process))
        return super().named_context(handle)

    def stream(self, handle: int, *, per_thread: bool = False) -> Stream:
        if handle > PER_THREAD_STREAM and not self.find(Stream, handle):
            self.doubt()
            self.adopt(handle, Stream(self.process.primary, NON_BLOCKING))
        return super().stream(handle, per_thread=per_thread)

    def forbid_capture(self, capture: Capture | None, status: int = Status.CAPTURE_UNSUPPORTED) -> None:
        if self.recorded:
            super().forbid_capture(capture, status)

    def submit(self, stream: int, work: Computation, *, wait: bool = False) -> None:
        if not self.recorded:
            work.check_recorded()
        super().submit(stream, work, wait=wait)
        self.work = work


class Replay:
    """The `Replayer` for one recorded process."""

    def __init__(self, served: bool = False) -> None:
        """`served`: the trace was recorded on our own libraries, so it holds our random numbers."""
        self._served = served
        self._process = Process()
        self._threads: dict[int, ReplayedThread] = {}

    def handles(self, library: str, name: str) -> bool:
        return library == "driver" or (library not in ("runtime", "nvml") and bool(lookup(library, name)))

    def ignores(self, name: str) -> bool:
        function = find(name)
        return function is None or bool((entry := lookup(function.library, name)) and not entry.replay)

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        function = _described(name)
        entry = lookup(function.library, name)
        if entry is None and not (status or function.role in _WITHOUT_EFFECT or _HOST_ONLY.match(name)):
            raise Unsupported(f"{name} is not implemented")
        if entry is None or entry.replay is None:
            raise Unresolved("the answer depends on the recorded machine")
        call = bound(name, Arguments(arguments.words, arguments.inputs, dict(arguments.outputs)))
        if thread not in self._threads:
            self._threads[thread] = ReplayedThread(self._process, thread, self._served)
        calling = self._threads[thread]
        calling.serving, calling.recorded, calling.in_doubt, calling.work = name, status, False, None
        try:
            ours = int(entry.replay(calling, call) or 0)
        except CudaError as failure:
            ours = failure.status
        if status in (status_in(function.library, cuda, ours) for cuda in CUDA_VERSIONS):
            ours = status
        if status and ours != status:
            circumstantial = function.library == "driver" and (ours or status not in _ARGUMENT_ERRORS)
            if calling.in_doubt or circumstantial:
                raise Unresolved("the recorded failure may have a cause that the trace does not hold")
        return Answer(ours, calling.work)


def _described(name: str) -> Function:
    if (function := find(name)) is None:
        raise Unresolved(f"{name} is in no public header")
    return function


def bound(name: str, arguments: Arguments) -> Call:
    """Raises `Unresolved`."""
    _described(name)
    call = Call.bind(name, arguments)
    if len(arguments.words) != len(call.function.params):
        raise Unresolved("the trace does not hold the arguments")
    return call
