"""No operation is blamed for a difference that may come of what the recorder could not see."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from zluda_trace.replay.compare.judge import Judgement, Pages
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.trial import Run, Trial
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_UNEXAMINED = "it wrote memory that the recorder did not examine"
_HOST = "the recorder cannot tell whether it or the host wrote this"


def excuse_difference(trial: Trial, run: Run, judgement: Judgement, criteria: Criteria) -> None:
    if judgement.verdict != "different":
        return
    steps = trial.operation.steps
    if cause := _stated(steps, "lacks"):
        _excuse(judgement, cause)
    elif unexamined := _unexamined(trial.trace, steps, run):
        if trial.judge(_without(run, unexamined), criteria).verdict != "different":
            _excuse(judgement, _UNEXAMINED)
    elif (shared := _host_may_write(trial.trace, steps) & run.differing.keys()) and _agrees_where_it_wrote(
        trial, run, shared, criteria
    ):
        _excuse(judgement, _HOST)


def excuse_fault(trace: Trace, steps: Sequence[r.Step], judgement: Judgement, kind: str) -> None:
    """`kind` is the fault's."""
    if judgement.verdict != "faulted" or steps[-1].status:
        return
    if kind in ("timeout", "deadlock"):
        waited = "it may wait for the host, which a replay lacks" if _host_may_write(trace, steps) else ""
        _excuse(judgement, _stated(steps, "lacks") or waited)
    else:
        _excuse(judgement, _stated(steps, "lacks") or _stated(steps, "untracked"))


def _excuse(judgement: Judgement, cause: str) -> None:
    if cause:
        judgement.verdict, judgement.reason = "unchecked", f"{cause}: {judgement.reason}"


def _stated(steps: Sequence[r.Step], key: str) -> str:
    return next((str(step.detail[key]) for step in steps if step.detail and key in step.detail), "")


def _host_may_write(trace: Trace, steps: Sequence[r.Step]) -> set[int]:
    with trace.reading():
        return {int(id) for step in steps for id in (step.detail or {}).get("host_may_write", ())}


def _unexamined(trace: Trace, steps: Sequence[r.Step], run: Run) -> set[int]:
    if trace.meta.get("examined") == "all" or any(step.reach is None for step in steps):
        return set()
    return run.differing.keys() - {id for step in steps for id in step.reach or ()}


def _without(run: Run, allocations: set[int]) -> Run:
    return replace(run, differing={id: pages for id, pages in run.differing.items() if id not in allocations})


def _agrees_where_it_wrote(trial: Trial, run: Run, shared: set[int], criteria: Criteria) -> bool:
    """Whether it is right if the words of `shared` that the run left alone are the host's."""
    sides, held = trial.sides, trial.mirror.memory.held

    def recorded(allocation: r.Allocation, pages: Pages) -> bytes:
        theirs = sides.recorded(allocation, pages)
        if allocation.id not in shared:
            return theirs
        before, ours, words = (
            np.frombuffer(data + bytes(-len(data) % 4), np.uint32)
            for data in (sides.before(allocation, pages), sides.replayed(allocation, pages), theirs)
        )
        return np.where(ours == before, ours, words).tobytes()[: len(theirs)]

    masked = copy(trial)
    masked.sides = replace(sides, recorded=recorded)
    only_hashes = {id for id in shared if not held(trial.expected(id, run.differing[id])).all()}
    return masked.judge(_without(run, only_hashes), criteria).verdict != "different"
