"""What a trace holds, in a time that does not depend on how many calls it has.

The writer keeps a count for each function and each kernel, so the calls themselves need not be read.
"""

from collections import Counter

from zluda_trace.replay.callers import caller_json
from zluda_trace.replay.compare.verdicts import divergence_count, verdict_counts
from zluda_trace.replay.diff.pair import bundle_members
from zluda_trace.replay.failures import FailedCall, FailedFunction, Failures
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.occasions import Occasion, occasions_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tui.models.calls import is_noise
from zluda_trace.tui.models.code import why_no_ptx
from zluda_trace.tui.models.entries import Action, Browser
from zluda_trace.tui.models.results import machine_name, results_of

_PASSED_ON = (
    *("id", "created", "format_version", "source", "command"),
    *("capture", "native", "layer", "backend", "exit_status", "machine"),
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
    failures, browser = Failures(trace), Browser(trace)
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
        "failures": [_failed_function(browser, each) for each in failures.functions],
        "in_flight": [_failed_call(browser, call) for call in failures.in_flight],
        "device_fault": _fault(Action(browser, step, None)) if (step := failures.device_fault()) else None,
        "occasions": [_occasion(trace, occasion) for occasion in occasions_of(trace.meta)],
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


def _failed_function(browser: Browser, failed: FailedFunction) -> r.Json:
    function, first = failed.function, [_failed_call(browser, call) for call in failed.first]
    return {"function": function.name, "count": function.failures, "routine": failed.routine, "first": first}


def _failed_call(browser: Browser, failed: FailedCall) -> r.Json:
    entry = browser.entry(failed.call)
    shown = {"arguments": entry.argument_text, "status": entry.status, "thread": entry.call.thread}
    return {
        "call": failed.call,
        "function": failed.function,
        **shown,
        **caller_json(browser.trace, failed.call),
    }


def _occasion(trace: Trace, occasion: Occasion) -> r.Json:
    call = occasion.call if occasion.call and trace.find_by(r.Call, "id", occasion.call) else None
    return occasion._asdict() | (caller_json(trace, call, occasion.name) if call else {})


def _fault(action: Action) -> r.Json:
    work = action.name + action.configuration
    return {"call": action.step.call, "node": action.step.node, "work": work, "status": action.fault}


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
