"""The calls that hand out the driver's functions: `cuGetProcAddress` and the runtime's two."""

from collections.abc import Callable

from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.api.exports import LEGACY, PER_THREAD, choose_export, driver_versions

ENTRY_POINT_CALLS = ("cuGetProcAddress", "cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion")

_FOUND, _NO_SYMBOL, _TOO_OLD = range(3)
_LAST_MINOR = 990


def get_entry_point(call: Call, cuda: int, address_of: Callable[[str], int]) -> int:
    """`cuda` is the major version of the stub library that was called."""
    pointer, outcome = ("pfn", "symbolStatus") if "pfn" in call else ("funcPtr", "driverStatus")
    symbol, flags = call["symbol"], call["flags"]
    if symbol is None or not call.word(pointer) or flags > PER_THREAD:
        return constant("CUDA_ERROR_INVALID_VALUE")
    per_thread = flags == PER_THREAD or (call.function.per_thread and flags != LEGACY)
    export = choose_export(symbol, call.get("cudaVersion", cuda * 1000 + _LAST_MINOR), per_thread)
    call.set(pointer, address_of(export) if export else 0)
    if outcome not in call:
        return 0 if export else constant("CUDA_ERROR_NOT_FOUND")
    call.set(outcome, _FOUND if export else _TOO_OLD if symbol in driver_versions() else _NO_SYMBOL)
    return 0
