"""Calling a function of a library that we do not trust to have it."""

import ctypes
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from zluda_trace.executor.interface import Answer, Unresolved
from zluda_trace.replay.engine.calls.forward.handles import copy_of
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES, constant
from zluda_trace.tracer.api.layout import Layout, invoke
from zluda_trace.tracer.api.model import Function

_PER_THREAD = ("_ptsz", "_ptds")
_HOST_PAGE = 4096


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
    return Answer(status, mismatch=f"{Path(library._name).name} has no function {function.name}")


def make(call: Call, address: int, own: Mapping[str, object] | None = None) -> int:
    """`own` gives the arguments that are, or that hold, host addresses of this process's.

    Raises `Unresolved` if the call would need any other host memory, which was the recorded program's.
    """
    try:
        if own:
            others = copy_of(call)
            for name, value in own.items():
                others.replace(name, None)
                call.replace(name, value)
            Layout(others)
        return invoke(call, address, trusted=bool(own))
    except ValueError as error:
        raise Unresolved(str(error)) from None


def host_memory(size: int) -> NDArray[np.uint8]:
    """Zeros that start on a page, and take no room until they are written."""
    try:
        memory = np.zeros(size + _HOST_PAGE, np.uint8)
    except (MemoryError, ValueError):
        raise Unresolved("this machine has no room for its host memory") from None
    return memory[-memory.ctypes.data % _HOST_PAGE :]
