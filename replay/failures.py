"""The calls that failed or never returned, and which of them are worth a person's attention.

They have an index of their own, so the calls that succeeded are not read.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from zluda_trace.replay.steps import step_before
from zluda_trace.tracer.api.display import status_name
from zluda_trace.tracer.api.loading import is_about_code, loads_code
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

_MOST_EXAMPLES = 32
_STEPS_BEFORE = 64
_ROUTINE = re.compile(
    r"NOT_READY|NotReady|DEINITIALIZED|CudartUnloading|^cuCtxGetDevice.* CUDA_ERROR_INVALID_CONTEXT"
    r"|^(?:cuGetProcAddress|cudaGetDriverEntryPoint).*(?:NOT_FOUND|NotFound|INVALID_VALUE|InvalidValue)"
    r"|::context_local_storage_get "
)
"""For a function's name and its status: polls, calls made at exit, and probes."""
_FIRST_FAILURES = (
    "SELECT min(id), function, EXISTS (SELECT 1 FROM calls WHERE id = failed.parent AND status = 0) "
    "AS handled FROM calls AS failed WHERE status IS NOT 0 AND status IS NOT NULL "
    "GROUP BY function, status, handled"
)
_UNFINISHED = "SELECT id FROM calls WHERE status IS NOT 0 AND status IS NULL ORDER BY id DESC LIMIT ?"


class FailedCall(NamedTuple):
    call: int
    function: str
    status: str | None
    """None if the call never returned."""

    @property
    def lost_code(self) -> bool:
        """A module did not load, or lacked a kernel, so that launches are missing from the trace."""
        return bool(self.status and is_about_code(self.function, self.status))

    @property
    def sentence(self) -> str:
        outcome = f"failed with {self.status}" if self.status else "never returned"
        lost = ": that code never ran, and is not judged" if self.lost_code else ""
        return f"In the recording, call {self.call} ({self.function}) {outcome}{lost}."


class FailedFunction(NamedTuple):
    routine: bool
    first: list[FailedCall]
    """With each status. Routine ones are left out if there are others."""
    function: r.Function


class Failures:
    """A failure is routine if programs provoke it on purpose, or if its caller went on to succeed. A module
    that does not load never is: the runtime reports that later, as a missing kernel."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        firsts: defaultdict[object, list[tuple[int, bool]]] = defaultdict(list)
        for id, function, handled in sorted(trace.query_sql(_FIRST_FAILURES)):
            firsts[function].append((id, handled))
        failed = (self._function(f, firsts[f.id]) for f in trace.functions.values() if f.failures)
        self.functions = sorted(failed, key=lambda each: (each.routine, each.first))
        self.serious = sorted(call for each in self.functions if not each.routine for call in each.first)
        self.in_flight = [self._call(id) for (id,) in sorted(trace.query_sql(_UNFINISHED, _MOST_EXAMPLES))]

    @property
    def routine_functions(self) -> frozenset[int]:
        """The ids of those whose failures are all routine, and which are not in flight."""
        in_flight = {call.function for call in self.in_flight}
        routine = (each.function for each in self.functions if each.routine)
        return frozenset(function.id for function in routine if function.name not in in_flight)

    def device_fault(self) -> r.Step | None:
        """The work that faulted. A later call reports that, so it is sought before each failure."""
        trace, c = self._trace, table(r.Step).c
        for call in [*(each.call for each in self.serious[:_MOST_EXAMPLES]), trace.last_id(r.Call)]:
            last = step_before(trace, call + 1)
            recent = c.id.between(last - _STEPS_BEFORE, last)
            if found := trace.find(r.Step, recent, c.status != 0, order=c.id, limit=1):
                return found[0]
        return None

    def first_call(self) -> int | None:
        """The one to look at first: a fault, the first serious failure, or the one in flight."""
        found = self.device_fault() or next(iter(self.serious + self.in_flight[-1:]), None)
        return found.call if found else None

    def _function(self, function: r.Function, firsts: list[tuple[int, bool]]) -> FailedFunction:
        examples = {self._call(id): handled for id, handled in firsts[:_MOST_EXAMPLES]}
        serious = [
            call
            for call, handled in examples.items()
            if loads_code(call.function) or not (handled or _ROUTINE.search(f"{call.function} {call.status}"))
        ]
        return FailedFunction(
            0 < len(firsts) <= _MOST_EXAMPLES and not serious, serious or [*examples], function
        )

    def _call(self, id: int) -> FailedCall:
        call = self._trace.get(r.Call, id)
        name = self._trace.function_of(call).name
        return FailedCall(id, name, None if call.status is None else status_name(name, call.status))
