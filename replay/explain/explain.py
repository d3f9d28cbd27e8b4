"""`explain`, from the outside: choosing the launch, and keeping the search in a worker."""

import tempfile
from dataclasses import replace
from pathlib import Path

from zluda_trace.common.progress import Progress
from zluda_trace.common.worker import WorkerLost
from zluda_trace.replay.callers import caller_json
from zluda_trace.replay.compare.report import report
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import UNNAMED_DRIVER
from zluda_trace.replay.engine.supervisor import replay, run_supervised
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.explanation import Explanation
from zluda_trace.replay.explain.layered import on_the_cpu, search_layer, suspects_recording
from zluda_trace.replay.explain.search import search_launch
from zluda_trace.replay.steps import find_operation, label, names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

REFERENCES = ("cpu", "cuda")


def explain(
    trace: Trace,
    options: Options,
    call: str | int | None = None,
    reference: str | None = None,
    progress: Progress | None = None,
    result: Trace | None = None,
) -> Explanation:
    """Explain `call`, or the first launch that diverges: in `result` if there is one, else in a new replay.

    With no `reference`, each is tried.
    """
    check_devices(options, reference)
    if (layered := suspects_recording(trace, options)) and reference not in (None, "cpu"):
        raise ReplayError("the trace was recorded under a translation layer, so its reference is the CPU")
    step: r.Step | Explanation
    if call is not None:
        step = find_operation(trace, call)
    elif result and (first := next(report(trace, result).operations(*DIVERGENT), None)):
        step = trace.get(r.Step, first.id)
    else:
        step = _first_divergent(trace, on_the_cpu(options) if layered else options, progress)
    if isinstance(step, Explanation):
        return step
    found = _explain_step(trace, step, options, reference)
    found.caller = caller_json(trace, step.call, found.demangled or "").get("caller")
    for stored in result.find_by(r.Verdict, "id", step.id) if result else ():
        if result and stored.verdict != found.verdict:
            how = f"on {result.meta.get('backend')}" + ", chained" * bool(result.meta.get("chained"))
            found.notes.append(
                f"in the result, {how}, it is {stored.verdict}: {stored.reason}".removesuffix(": ")
            )
    return found


def check_devices(options: Options, reference: str | None) -> None:
    if reference not in (None, *REFERENCES):
        raise ReplayError(f"unknown reference {reference!r}: choose from {', '.join(REFERENCES)}")
    if options.device.driver == UNNAMED_DRIVER:
        raise ReplayError(
            "the result was made on another libcuda: name it with --driver, or give another --backend"
        )


def why_not_alone(step: r.Step) -> str | None:
    """Why an operation cannot be instrumented and run by itself."""
    if step.kind != "launch":
        return f"call {label(step)} is a library call, which has no PTX to look into"
    if (step.detail or {}).get("overlapped"):
        return "the launch overlapped others, so its own outputs are not known"
    return None


def _explain_step(trace: Trace, step: r.Step, options: Options, reference: str | None) -> Explanation:
    unexplained = Explanation("", step.call, step.node, *names_of(trace, step))
    if reason := why_not_alone(step):
        return replace(unexplained, reason=reason)
    search = search_layer if suspects_recording(trace, options) else search_launch
    try:
        return run_supervised(search, trace.file, step.id, options, [reference] if reference else REFERENCES)
    except WorkerLost as loss:
        return replace(unexplained, reason=f"running the launch ended its process: {loss}")


def _first_divergent(trace: Trace, options: Options, progress: Progress | None) -> r.Step | Explanation:
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        path = replay(trace, replace(options, until_divergence=True), Path(folder) / "result.db", progress)
        with Trace(path) as result:
            found = report(trace, result)
            if first := next(found.operations(*DIVERGENT), None):
                return trace.get(r.Step, first.id)
            counts = ", ".join(f"{count} {verdict}" for verdict, count in found.verdicts.items() if count)
            reason = f"no launch diverges on {found.backend} ({counts or 'there is none'})"
            if call := next(found.divergent_calls(), None):
                reason += f", but call {call.id} does: {call.name} {call.reason}"
            return Explanation(reason, backend=found.backend)
