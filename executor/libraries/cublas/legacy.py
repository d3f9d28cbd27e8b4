"""The legacy interface of `cublas.h`. Each call is rewritten as its `_v2` twin, on a handle of the process.

It takes letters for enums and scalars by value, returns what it finds, and keeps its status for
`cublasGetError`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.libraries.cublas.request import (
    ALLOC_FAILED,
    INTERNAL_ERROR,
    INVALID_VALUE,
    READERS,
    BlasHandle,
    Request,
)
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import PRESENT, Call
from zluda_trace.tracer.api.description import function, library
from zluda_trace.tracer.api.model import RETURN

_LETTERS = {"trans": "NTC", "uplo": "LU", "side": "LR", "diag": "NU"}
"""In the order of the enum's members."""
_NO_MEMBER = 99
_EXPORTS = frozenset(library("cublas").exports())


@dataclass
class LegacyState:
    handle: BlasHandle = field(default_factory=BlasHandle)
    error: int = 0


def _twin(call: Call) -> tuple[Call, dict[str, str]]:
    """The `_v2` call, and what the legacy call names each of its parameters."""
    twin = Call.build(f"{call.function.name}_v2")
    names = dict(zip(list(twin.function.param)[1:], call.function.param, strict=False))
    if "trmm" in call.function.name:  # It works in place.
        names |= {"C": "B", "ldc": "ldb"}
    for new, old in names.items():
        param, arguments = call.function.param[old], call.arguments
        value: Any = call.word(old)
        if param.type.name == "char":
            place = _LETTERS[new.rstrip("ab")].find(chr(value & 0xFF).upper())
            value = _NO_MEMBER if place < 0 else place
        elif twin.function.param[new].space == "either":
            data = arguments.inputs.get(old, b"")
            if param.type.kind == "float":
                data = value.to_bytes(8, "little")[: param.type.size]
            twin.arguments.inputs[new], value = data, value if param.space == "host" else PRESENT
        twin.arguments.words = [value if p.name == new else twin.word(p.name) for p in twin.function.params]
    return twin, names | {"result": RETURN}


@handles(*(name for name in _EXPORTS if f"{name}_v2" in _EXPORTS and function(name).role == "compute"))
def compute(thread: Thread, call: Call) -> None:
    state, (twin, names) = thread.process.state(LegacyState), _twin(call)
    try:
        request = Request(thread, twin, state.handle)
        work = READERS[twin.function.name](request) or (lambda space: None)
        written = {slot.name for slot in call.function.pointees if slot.writes}
        answers = {names[name]: value for name, value in request.answers.items() if names[name] in written}
        submit(thread, call, state.handle.stream, work, answers)
        state.error = 0
    except CudaError as failure:
        state.error = failure.status


@handles("cublasGetError")
def last_error(thread: Thread, call: Call) -> int:
    state = thread.process.state(LegacyState)
    error, state.error = state.error, 0
    return error


@handles("cublas{Init,Shutdown}")
def start_or_stop(thread: Thread, call: Call) -> None:
    """The handle holds nothing that needs starting."""


@handles("cublasSetKernelStream")
def set_stream(thread: Thread, call: Call) -> None:
    state = thread.process.state(LegacyState)
    state.handle = replace(state.handle, stream=call["stream"])


@handles("cublasAlloc", live_only=True)
def allocate(thread: LiveThread, call: Call) -> None:
    """A replay sees the driver call under it, as it does under `cublasFree`."""
    require(min(call["n"], call["elemSize"]) > 0, INVALID_VALUE)
    try:
        thread.activate()
        answer(call, thread.driver("cuMemAlloc_v2", bytesize=call["n"] * call["elemSize"]).output("dptr"))
    except CudaError:
        raise CudaError(ALLOC_FAILED) from None


@handles("cublasFree", live_only=True)
def free(thread: LiveThread, call: Call) -> None:
    try:
        thread.activate()
        if address := call.word("devicePtr"):
            thread.driver("cuMemFree_v2", dptr=address)
    except CudaError:
        raise CudaError(INTERNAL_ERROR) from None
