"""The operations that a replay judges, found without running any."""

from collections.abc import Iterator

from zluda_trace.executor.replayed import Replay
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.options import Options
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table


def judged_steps(trace: Trace) -> Iterator[r.Step]:
    """A library call that we translate stands for its launches. Any other is judged by those it has."""
    steps = table(r.Step).c
    libraries = list(trace.scan(r.Step, steps.kind == "library"))
    translated = {
        (process, call)
        for process in {step.process for step in libraries}
        for call in _translated(trace, process)
    }
    inner = {
        (step.process, number)
        for step in libraries
        if (step.process, step.issued_by) in translated
        for number in range(max(1, step.first or step.id), step.id)
    }
    last_launch: dict[int, int] = {}
    for step in trace.scan(r.Step, steps.kind.in_(r.OPERATIONS)):
        if (step.process, step.id) in inner:
            continue
        if step.kind == "launch":
            last_launch[step.process] = step.id
            yield step
        elif (step.process, step.issued_by) in translated or (
            last_launch.get(step.process, 0) < (step.first or step.id) and trace.writes_of(step.id)
        ):
            yield step


def _translated(trace: Trace, process: int) -> list[int]:
    calls = CallReplay(trace, process, Replay(), Options(), reported=0, fatal=(), risky=False)
    calls.until(None)
    return list(calls.work)
