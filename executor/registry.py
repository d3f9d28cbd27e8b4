"""Which function serves which export.

A handler is registered under base names, so one serves `cuMemcpyHtoD_v2` and `cuMemcpyHtoD_v2_ptds` alike; an
exact export name wins over its base. A library's handlers are imported when it is first asked about.
"""

import functools
import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from zluda_trace.tracer.api.model import base_name

if TYPE_CHECKING:
    from zluda_trace.executor.thread import Thread
    from zluda_trace.tracer.api.call import Call

Handler = Callable[["Thread", "Call"], int | None]
"""Returns None or a status, or raises `CudaError`, `Unsupported` or `Unresolved`."""

_OWN_LIBRARIES = ("driver", "runtime", "nvml")
_ANSWERED_BY_STUBS = frozenset(
    {
        "cuGetProcAddress",
        "cudaGetDriverEntryPoint",
        "cudaGetDriverEntryPointByVersion",
        "__cudaPushCallConfiguration",
        "__cudaPopCallConfiguration",
    }
)


class Entry(NamedTuple):
    handler: Handler
    live_only: bool
    refuses: bool


_entries: dict[str, Entry] = {}


def handles(*names: str, live_only: bool = False, refuses: bool = False) -> Callable[[Handler], Handler]:
    """`live_only`: the answer depends on the machine or on what no trace holds, so a replay does not ask.

    `refuses`: we lack the function, and the handler only notes what follows from that.
    """

    def register(handler: Handler) -> Handler:
        for name in names:
            if name in _entries:
                raise ValueError(f"{name} has two handlers")
            _entries[name] = Entry(handler, live_only, refuses)
        return handler

    return register


@functools.cache
def lookup(library: str, export: str) -> Entry | None:
    _import_handlers(library)
    return _entries.get(export) or _entries.get(base_name(export))


def supported(library: str, export: str) -> bool:
    entry = lookup(library, export)
    return not entry.refuses if entry else base_name(export) in _ANSWERED_BY_STUBS


def registered(library: str) -> list[str]:
    """The names that have handlers, once those of `library` are among them."""
    _import_handlers(library)
    return list(_entries)


@functools.cache
def _import_handlers(library: str) -> None:
    if not library.isidentifier():
        return
    parent = "zluda_trace.executor" + ("" if library in _OWN_LIBRARIES else ".libraries")
    if find_spec(parent) and find_spec(f"{parent}.{library}"):
        package = import_module(f"{parent}.{library}")
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            import_module(f"{package.__name__}.{module.name}")
