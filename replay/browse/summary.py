"""What a trace holds, in a time that does not depend on how many calls it has.

The writer keeps a count for each function and each kernel, and failed calls have an index of their own, of
which only the two ends are read.
"""

import re
from collections import Counter
from typing import Any

from zluda_trace.replay.browse.calls import is_noise
from zluda_trace.replay.browse.code import why_no_ptx
from zluda_trace.replay.browse.entries import Browser
from zluda_trace.replay.browse.results import (
    bundle_members,
    divergence_count,
    machine_name,
    results_of,
    verdict_counts,
)
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_FAILURES_READ = 5000
"""From each end."""
_MOST_IN_FLIGHT = 32
_ROUTINE = re.compile("NOT_READY|NotReady|DEINITIALIZED|CudartUnloading")
_PASSED_ON = (
    *("id", "created", "format_version", "source", "command"),
    *("capture", "native", "backend", "exit_status", "machine"),
)
_OF_A_RESULT = ("parent", "parent_name", "device", "chained")


def summarize(trace: Trace) -> r.Json:
    """docs/viewer.md lists the keys."""
    functions = sorted(trace.functions.values(), key=lambda function: (-function.calls, function.name))
    libraries: Counter[str] = Counter()
    for function in functions:
        libraries[function.library] += function.calls
    kernels = [_kernel(trace, k) for k in sorted(trace.kernels.values(), key=lambda k: -k.launches)]
    last = trace.find_by(r.Call, "id", trace.last_id(r.Call))
    notes = trace.meta.get("notes")
    failures, in_flight = find_failures(trace)
    summary = {
        "path": str(trace.path),
        "kind": "result" if trace.is_result else "recording",
        "calls": trace.call_count,
        "launches": trace.launch_count,
        "complete": trace.complete,
        **{key: trace.meta.get(key) for key in _PASSED_ON},
        "device_name": machine_name(trace),
        "file_bytes": trace.path.stat().st_size if trace.path.is_file() else None,
        "duration_ns": last[0].start + (last[0].duration or 0) if last else 0,
        "processes": trace.last_id(r.Process),
        "threads": trace.last_id(r.Thread),
        "streams": trace.last_id(r.Stream),
        "allocations": trace.last_id(r.Allocation),
        "noise_calls": sum(function.calls for function in functions if is_noise(function.name)),
        "libraries": dict(libraries.most_common()),
        "functions": {f.name: f.calls for f in functions if f.calls and not is_noise(f.name)},
        "failures": failures,
        "in_flight": in_flight,
        "kernels": kernels,
        "kernels_without_ptx": sum(1 for kernel in kernels if kernel["launches"] and not kernel["ptx"]),
        "notes": [str(note) for note in notes] if isinstance(notes, list) else [],
        "results": [{"name": result.name, "device_name": result.machine} for result in results_of(trace)],
        "bundle": {member.filename: member.file_size for member in bundle_members(trace.path)} or None,
    }
    if trace.is_result:
        summary |= {key: trace.meta.get(key) for key in _OF_A_RESULT}
        summary |= {"verdicts": verdict_counts(trace), "call_divergences": divergence_count(trace)}
    return summary


def find_failures(trace: Trace) -> tuple[list[r.Json], list[r.Json]]:
    """The functions that failed, with the first failure of each status; and the calls that never returned."""
    seen: dict[tuple[Any, Any], int] = {}
    unfinished: set[int] = set()
    for order in ("ASC", "DESC"):
        sql = f"SELECT id, function, status FROM calls WHERE status IS NOT 0 ORDER BY id {order} LIMIT ?"
        for id, function, status in trace.query_sql(sql, _FAILURES_READ):
            if status is None:
                unfinished.add(id)
            else:
                seen[function, status] = min(id, seen.get((function, status), id))
    browser = Browser(trace)
    failures: list[r.Json] = []
    for function in trace.functions.values():
        if function.failures:
            ids = sorted(id for (failed, _), id in seen.items() if failed == function.id)
            examples = [_example(browser, id) for id in ids[:_MOST_IN_FLIGHT]]
            expected = bool(examples) and all(_ROUTINE.search(example["status"]) for example in examples)
            routine = expected or is_noise(function.name)
            failures.append(
                {"function": function.name, "count": function.failures, "routine": routine, "first": examples}
            )
    failures.sort(key=lambda failure: (failure["routine"], [example["call"] for example in failure["first"]]))
    return failures, [_example(browser, id) for id in sorted(unfinished)[-_MOST_IN_FLIGHT:]]


def first_trouble(trace: Trace) -> int | None:
    """The call to look at first in a recording: the first real failure, or else the one in flight."""
    failures, in_flight = find_failures(trace)
    examples = [example for failure in failures if not failure["routine"] for example in failure["first"]]
    return next((int(example["call"]) for example in examples + in_flight[-1:]), None)


def _example(browser: Browser, id: int) -> r.Json:
    entry = browser.entry(id)
    return {
        "call": id,
        "function": entry.function.name,
        "arguments": entry.argument_text,
        "status": entry.status,
        "thread": entry.call.thread,
    }


def _kernel(trace: Trace, kernel: r.Kernel) -> r.Json:
    module = trace.get(r.Module, kernel.module)
    return {
        "name": kernel.name,
        "demangled": kernel.demangled,
        "launches": kernel.launches,
        "ptx": module.ptx is not None,
        "note": why_no_ptx(module) if module.ptx is None else module.detail.get("note"),
        "origin": module.detail.get("origin"),
    }
