"""The calls that failed or never returned, and which of them are worth a person's attention.

They have an index of their own, so the calls that succeeded are not read.
"""

import re
from collections import defaultdict

from zluda_trace.tracer.api.loading import is_about_code, loads_code
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Json, Step
from zluda_trace.tracer.format.schema import table
from zluda_trace.tui.models.entries import Action, Browser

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


def find_failures(trace: Trace) -> tuple[list[Json], list[Json]]:
    """The functions that failed, with the first failure of each status; and the calls that never returned.

    A failure is routine if programs provoke it on purpose, or if its caller went on to succeed. A module that
    does not load never is: the runtime reports that later, as a missing kernel.
    """
    firsts: defaultdict[object, list[tuple[int, bool]]] = defaultdict(list)
    for id, function_id, handled in sorted(trace.query_sql(_FIRST_FAILURES)):
        firsts[function_id].append((id, handled))
    browser = Browser(trace)
    failures: list[Json] = []
    for function in (function for function in trace.functions.values() if function.failures):
        found = firsts[function.id]
        examples = [(_example(browser, id), handled) for id, handled in found[:_MOST_EXAMPLES]]
        serious = [
            example
            for example, handled in examples
            if loads_code(function.name)
            or not (handled or _ROUTINE.search(f"{function.name} {example['status']}"))
        ]
        failures.append(
            {
                "function": function.name,
                "count": function.failures,
                "routine": 0 < len(found) <= _MOST_EXAMPLES and not serious,
                "first": serious or [example for example, _ in examples],
            }
        )
    failures.sort(key=lambda failure: (failure["routine"], [example["call"] for example in failure["first"]]))
    return failures, [_example(browser, id) for (id,) in sorted(trace.query_sql(_UNFINISHED, _MOST_EXAMPLES))]


def serious_failures(trace: Trace) -> list[Json]:
    """The first failure of each function and status that is not routine, in the order of the calls."""
    return sorted(_serious(find_failures(trace)[0]), key=lambda example: int(example["call"]))


def failed_loads(trace: Trace) -> list[Json]:
    """Those of `serious_failures` that say that a module did not load, or that a kernel was not in it."""
    return [each for each in serious_failures(trace) if is_about_code(each["function"], each["status"])]


def first_trouble(trace: Trace) -> int | None:
    """The call to look at first in a recording: a fault, the first serious failure, or the one in flight."""
    failures, in_flight = find_failures(trace)
    examples = [device_fault(trace, failures), *_serious(failures), *in_flight[-1:]]
    return next((int(example["call"]) for example in examples if example), None)


def device_fault(trace: Trace, failures: list[Json]) -> Json | None:
    """The work that faulted on the device. A later call reports that, so it is sought before each failure."""
    browser, c = Browser(trace), table(Step).c
    for call in [*(example["call"] for example in _serious(failures)[:_MOST_EXAMPLES]), browser.calls.last]:
        last = browser.addresses.step_before(call + 1)
        for step in trace.find(
            Step, c.id.between(last - _STEPS_BEFORE, last), c.status != 0, order=c.id, limit=1
        ):
            action = Action(browser, step, None)
            return {
                "call": step.call,
                "node": step.node,
                "work": action.name + action.configuration,
                "status": action.fault,
            }
    return None


def _serious(failures: list[Json]) -> list[Json]:
    return [example for failure in failures if not failure["routine"] for example in failure["first"]]


def routine_functions(trace: Trace) -> frozenset[int]:
    """The ids of those whose failures are all routine, and which are not in flight."""
    failures, in_flight = find_failures(trace)
    names = {f["function"] for f in failures if f["routine"]} - {call["function"] for call in in_flight}
    return frozenset(function.id for function in trace.functions.values() if function.name in names)


def _example(browser: Browser, id: int) -> Json:
    entry = browser.entry(id)
    return {
        "call": id,
        "function": entry.function.name,
        "arguments": entry.argument_text,
        "status": entry.status,
        "thread": entry.call.thread,
    }
