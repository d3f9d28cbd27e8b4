"""The two ways in: `Executor` serves a live program, and `Replay` checks a recorded one."""

import re

from zluda_trace.executor.interface import Answer, Caller, Unresolved, Unsupported
from zluda_trace.executor.registry import lookup
from zluda_trace.executor.status import CudaError, Status
from zluda_trace.executor.thread import Process, Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.device import Device

_WITHOUT_EFFECT = ("query", "volatile", "noise")
_HOST_ONLY = re.compile(r"cu(TensorMap|Logs|Coredump|Dev(Sm)?Resource|Device\w+AsyncNotification)")
"""These leave the device alone: what they compute reaches a kernel only in its recorded parameters."""
_ARGUMENT_ERRORS = (Status.INVALID_VALUE, Status.INVALID_HANDLE)
"""Every other error of the driver's tells of the recorded machine, its timing, or state that we may have
missed."""


class _Threads(dict[int, Thread]):
    def __init__(self, process: Process) -> None:
        self.process = process

    def __missing__(self, number: int) -> Thread:
        return self.setdefault(number, Thread(self.process, number))


class Executor:
    """CUDA for one process. Each of its threads is served from a Python thread of its own."""

    def __init__(self, device: Device, caller: Caller, capability: int | None = None) -> None:
        """With no `capability`, the device has the one that suits the program's code."""
        self.process = Process(device, caller, capability)
        self._threads = _Threads(self.process)

    def serve(self, thread: int, call: Call, cuda: int = 13) -> int:
        """Do the call, fill in its outputs and give its status. Raises `Unsupported`."""
        function, calling = call.function, self._threads[thread]
        outer, calling.serving = calling.serving, function.name
        if function.library == "runtime":
            calling.cuda = cuda
        status = int(Status.NOT_SUPPORTED)
        try:
            entry = lookup(function.library, function.name)
            if entry is None:
                raise Unsupported(f"{function.name} is not implemented")
            status = int(entry.handler(calling, call) or 0)
        except CudaError as failure:
            status = failure.status
        except OSError:  # A pointer of the program's leads nowhere.
            status = Status.INVALID_VALUE
        finally:
            calling.serving = outer
            if status and function.library == "runtime" and _is_remembered(function.name, status):
                calling.last_error = status
        return status

    def end_thread(self, thread: int) -> None:
        self._threads.pop(thread, None)
        for context in self.process.contexts:
            context.per_thread.pop(thread, None)

    def close(self) -> None:
        """The program has gone: drop the work that it left in its streams."""
        for context in self.process.contexts:
            context.error = context.error or Status.CONTEXT_IS_DESTROYED


def _is_remembered(export: str, status: int) -> bool:
    return status != Status.NOT_READY and export != "cudaGetLastError"


class Replay:
    """The `Replayer` for one recorded process."""

    def __init__(self) -> None:
        self._threads = _Threads(Process())

    def handles(self, library: str, name: str) -> bool:
        return library == "driver" or (library not in ("runtime", "nvml") and bool(lookup(library, name)))

    def ignores(self, name: str) -> bool:
        function = find(name)
        return function is None or bool((entry := lookup(function.library, name)) and entry.live_only)

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        function = find(name)
        if function is None:
            raise Unresolved(f"{name} is in no public header")
        entry = lookup(function.library, name)
        if entry is None and not (status or function.role in _WITHOUT_EFFECT or _HOST_ONLY.match(name)):
            raise Unsupported(f"{name} is not implemented")
        if entry is None or entry.live_only:
            raise Unresolved("the answer depends on the recorded machine")
        call = Call.bind(name, Arguments(arguments.words, arguments.inputs, dict(arguments.outputs)))
        if len(arguments.words) != len(call.function.params):
            raise Unresolved("the trace does not hold the arguments")
        calling = self._threads[thread]
        calling.serving, calling.recorded, calling.in_doubt, calling.work = name, status, False, None
        try:
            ours = int(entry.handler(calling, call) or 0)
        except CudaError as failure:
            ours = failure.status
        if status and ours != status:
            circumstantial = function.library == "driver" and (ours or status not in _ARGUMENT_ERRORS)
            if calling.in_doubt or circumstantial:
                raise Unresolved("the recorded failure may have a cause that the trace does not hold")
        return Answer(ours, calling.work)
