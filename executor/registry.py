"""Which function serves which export.

A handler is registered under base names, so one serves `cuMemcpyHtoD_v2` and `cuMemcpyHtoD_v2_ptds` alike; an
exact export name wins over its base. A library's handlers are imported when it is first asked about.
"""

import functools
import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.api.overlay import expand

Handler = Callable[[Any, Call], int | None]
"""Takes the calling `Thread`; one that no replay calls may ask for a `LiveThread`. Returns None or a status,
or raises `CudaError`, `Unsupported` or `Unresolved`."""
H = TypeVar("H", bound=Handler)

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
    serve: Handler
    replay: Handler | None
    refuses: bool


_entries: dict[str, Entry] = {}


def handles(*patterns: str, live_only: bool = False, refuses: bool = False) -> Callable[[H], H]:
    """A pattern is a name, with any `{a,b}` choices.

    `live_only`: the answer depends on the machine or on what no trace holds, so a replay does not ask.

    `refuses`: we lack the function, and the handler only notes what follows from that.
    """

    def register(handler: H) -> H:
        for name in (name for pattern in patterns for name in expand(pattern)):
            if name in _entries:
                raise ValueError(f"{name} has two handlers")
            _entries[name] = Entry(handler, None if live_only else handler, refuses)
        return handler

    return register


def replays(served: Handler) -> Callable[[H], H]:
    """A replay calls this handler in place of `served`: for the few calls where the two share little."""

    def register(handler: H) -> H:
        for name, entry in _entries.items():
            if entry.serve is served:
                _entries[name] = entry._replace(replay=handler)
        return handler

    return register


@functools.cache
def lookup(library: str, export: str) -> Entry | None:
    _import_handlers(library)
    return _entries.get(export) or _entries.get(base_name(export))


def supported(library: str, export: str) -> bool:
    entry = lookup(library, export)
    return not entry.refuses if entry else base_name(export) in _ANSWERED_BY_STUBS


@functools.cache
def _import_handlers(library: str) -> None:
    if not library.isidentifier():
        return
    parent = "zluda_trace.executor" + ("" if library in _OWN_LIBRARIES else ".libraries")
    if find_spec(f"{parent}.{library}"):
        package = import_module(f"{parent}.{library}")
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            import_module(f"{package.__name__}.{module.name}")
