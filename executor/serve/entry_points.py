"""The calls that hand out the driver's functions: `cuGetProcAddress` and the runtime's two."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant, function, library
from zluda_trace.tracer.api.model import base_name

ENTRY_POINT_CALLS = ("cuGetProcAddress", "cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion")

_LEGACY, _PER_THREAD = 1, 2
_FOUND, _NO_SYMBOL, _TOO_OLD = range(3)
_LAST_MINOR = 990


def get_entry_point(call: Call, cuda: int, address_of: Callable[[str], int]) -> int:
    """`cuda` is the major version of the stub library that was called."""
    pointer, outcome = ("pfn", "symbolStatus") if "pfn" in call else ("funcPtr", "driverStatus")
    symbol, flags = call["symbol"], call["flags"]
    if symbol is None or not call.word(pointer) or flags > _PER_THREAD:
        return constant("CUDA_ERROR_INVALID_VALUE")
    per_thread = flags == _PER_THREAD or (call.function.per_thread and flags != _LEGACY)
    export = _choose(symbol, call.get("cudaVersion", cuda * 1000 + _LAST_MINOR), per_thread)
    call.set(pointer, address_of(export) if export else 0)
    if outcome not in call:
        return 0 if export else constant("CUDA_ERROR_NOT_FOUND")
    call.set(outcome, _FOUND if export else _TOO_OLD if symbol in _versions() else _NO_SYMBOL)
    return 0


@cache
def _versions() -> dict[str, list[str]]:
    exports = defaultdict(list)
    for name in library("driver").exports():
        exports[base_name(name)].append(name)
    return dict(exports)


def _choose(symbol: str, version: int, per_thread: bool) -> str | None:
    """The newest export of that name that CUDA `version` had."""
    known = [function(name) for name in _versions().get(symbol, [])]
    plain = [found for found in known if not found.per_thread and found.since <= version]
    if not plain:
        return None
    newest = max(plain, key=lambda found: found.since).name
    twins = (found.name for found in known if found.name in (f"{newest}_ptsz", f"{newest}_ptds"))
    return next(twins, newest) if per_thread else newest
