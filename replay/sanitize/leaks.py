"""Memory that the program allocated and never freed.

Many programs leave all their memory to the end of the process, on purpose. One that allocates several times,
frees nothing and keeps its context is taken to be such a program, and gets a note in place of findings.
"""

from collections import defaultdict
from collections.abc import Iterator

from zluda_trace.replay.compare.allocations import title_of
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding
from zluda_trace.replay.engine.checks.sanitizer.wording import call_side
from zluda_trace.replay.sanitize.host_calls import CONTEXT_ENDS, is_in_library
from zluda_trace.replay.steps import function_of_step
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_ALLOCATORS = ("cuMemAlloc", "cuMemHostAlloc", "cuArray", "cuMipmappedArrayCreate")
_AT_EXIT = ("", "cuDevicePrimaryCtxRelease")


def find_leaks(trace: Trace) -> Iterator[Finding | str]:
    """Findings, and notes."""
    for ends in _ends_by_process(trace):
        if len(ends) > 1 and all(end in _AT_EXIT for _, end in ends):
            size = sum(allocation.size for allocation, _ in ends)
            yield f"the program frees none of its {len(ends):,} allocations ({size:,} bytes) before it ends"
            continue
        for allocation in (allocation for allocation, end in ends if end in (*_AT_EXIT, *CONTEXT_ENDS)):
            message = f"{title_of(allocation)} ({allocation.size:,} bytes, {allocation.kind}) is never freed"
            side = call_side(trace, trace.get(r.Step, allocation.born).call, "allocation")
            yield Finding("leak", message, side, None, "global", allocation.address, allocation.size)


def _ends_by_process(trace: Trace) -> list[list[tuple[r.Allocation, str]]]:
    """Each allocation, with the function that ended it. A library's are not the program's to free."""
    found = defaultdict(list)
    for allocation in trace.scan(r.Allocation):
        call = trace.get(r.Call, trace.get(r.Step, allocation.born).call)
        if function_of_step(trace, allocation.born).startswith(_ALLOCATORS) and not is_in_library(
            trace, call
        ):
            end = "" if allocation.died is None else function_of_step(trace, allocation.died)
            found[allocation.process].append((allocation, end))
    return list(found.values())
