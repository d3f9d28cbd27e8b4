"""Calling a function of a library that we do not trust to have it."""

import ctypes

from zluda_trace.replay.executor.seams import Answer, Unresolved
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES, constant
from zluda_trace.tracer.api.layout import invoke
from zluda_trace.tracer.api.model import Function

_PER_THREAD = ("_ptsz", "_ptds")


def address_in(library: ctypes.CDLL, export: str) -> int | None:
    """A driver may serve a per-thread variant with the plain function, through `cuGetProcAddress`."""
    for name in (export, export.rpartition("_")[0]) if export.endswith(_PER_THREAD) else (export,):
        if hasattr(library, name):
            return ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    return None


def missing(library: ctypes.CDLL, function: Function, recorded_status: int) -> Answer:
    if recorded_status:
        raise Unresolved("the function is missing, but it failed when it was recorded too")
    status = constant(LIBRARIES[function.library].unsupported)
    return Answer(status, mismatch=f"{library._name.rpartition('/')[2]} has no function {function.name}")


def make(call: Call, address: int) -> int:
    """Raises `Unresolved` if that would need host memory of the recorded program's."""
    try:
        return invoke(call, address)
    except ValueError as error:
        raise Unresolved(str(error)) from None
