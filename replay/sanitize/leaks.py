"""Memory that the program allocated and never freed."""

from collections.abc import Iterator

from zluda_trace.replay.compare.allocations import title_of
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding
from zluda_trace.replay.engine.checks.sanitizer.wording import call_side
from zluda_trace.replay.sanitize.host_calls import CONTEXT_ENDS
from zluda_trace.replay.steps import function_of_step
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_ALLOCATORS = ("cuMemAlloc", "cuMemHostAlloc", "cuArray", "cuMipmappedArrayCreate")


def find_leaks(trace: Trace) -> Iterator[Finding]:
    """What a library keeps for itself is not the program's to free."""
    for allocation in trace.scan(r.Allocation):
        if allocation.died is not None and function_of_step(trace, allocation.died) not in CONTEXT_ENDS:
            continue
        if not function_of_step(trace, allocation.born).startswith(_ALLOCATORS):
            continue
        call = trace.get(r.Step, allocation.born).call
        if not _is_in_library(trace, trace.get(r.Call, call)):
            message = f"{title_of(allocation)} ({allocation.size:,} bytes, {allocation.kind}) is never freed"
            side = call_side(trace, call, "allocation")
            yield Finding("leak", message, side, None, "global", allocation.address, allocation.size)


def _is_in_library(trace: Trace, call: r.Call) -> bool:
    while call.parent is not None and call.parent < call.id:
        call = trace.get(r.Call, call.parent)
    return trace.function_of(call).library not in ("driver", "runtime")
