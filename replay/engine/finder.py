"""Which steps a replay judges as one operation.

A library call that we translate stands for its launches. Any other is judged by the launches that it has, and
with none it is untranslated.
"""

from collections.abc import Iterator
from dataclasses import replace
from heapq import merge
from operator import attrgetter

from zluda_trace.executor.interface import LibraryWork
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.operations import PREPARATIONS, Operation, starting_at
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

_steps = table(r.Step).c


class OperationFinder:
    """Of one process, whose steps it is shown in order."""

    def __init__(self, trace: Trace, calls: CallReplay, done_step: int = 0, *, graphs: bool = True) -> None:
        """Without `graphs`, a library call that was captured into a graph is judged by its launches."""
        self.pending: dict[int, Operation] = {}
        """By their last step: the library calls that have been made, and whose work is still to come."""
        self._trace, self._calls, self._done_step = trace, calls, done_step
        in_graphs = trace.scan(r.Step, _steps.kind == "library", _steps.node > 0) if graphs else ()
        self._captured: dict[int, LibraryWork | None] = {step.issued_by: None for step in in_graphs}
        """By call: library calls made during a capture, which each launch of the graph runs."""
        self._graph_call = self._last_launch = 0

    def reach(self, step: r.Step, last_call: int | None = None) -> None:
        """Make the calls up to this step's, but none after `last_call`."""
        self._calls.until(step.call if last_call is None else min(step.call, last_call))
        while self._calls.work:
            call, work = self._calls.work.popitem()
            if call in self._captured:
                self._captured[call] = work
            for end in self._trace.steps_of(call):
                self._expect(end, work if end.id > self._done_step else None)
        if self._captured and step.node and step.call != self._graph_call:
            self._graph_call = step.call
            for end in self._trace.steps_of(step.call):
                self._expect(end, self._captured.get(end.issued_by) if end.id >= step.id else None)

    def starting_at(self, step: r.Step) -> Operation | None:
        for end, operation in self.pending.items():
            if operation.first <= step.id and step.kind not in PREPARATIONS:
                return replace(self.pending.pop(end), first=step.id)
        if step.kind == "launch":
            self._last_launch = step.id
            return starting_at(self._trace, step)
        if step.kind != "library":
            return None
        refusals = self._calls.refusals
        refusal = refusals.get(step.issued_by) if step.node else refusals.pop(step.call, "")
        if self._last_launch >= step.start:
            return None
        return Operation((step,), step.id, refusal=refusal or "this function is not translated")

    def _expect(self, end: r.Step, work: LibraryWork | None) -> None:
        if work and end.kind == "library":
            self.pending[end.id] = Operation((end,), end.start, work)


def operations_of(trace: Trace, process: int, calls: CallReplay) -> Iterator[Operation]:
    """Those that a replay gives a verdict, found without running any."""
    finder, ours, done = OperationFinder(trace, calls), _steps.process == process, 0
    has_libraries = trace.find(r.Step, ours, _steps.kind == "library", limit=1)
    for step in trace.scan(r.Step, ours, _steps.kind.in_(r.OPERATIONS)):
        if has_libraries:
            finder.reach(step)
        if step.id > done and (operation := finder.starting_at(step)):
            done = operation.last.id
            if not operation.refusal or trace.writes_of(step.id):
                yield operation


def judged_steps(trace: Trace) -> Iterator[r.Step]:
    """The steps of every process's operations, in order."""
    processes = {thread.process for thread in trace.scan(r.Thread)}
    found = (operations_of(trace, process, CallReplay(trace, process)) for process in processes)
    return merge(*((step for each in ours for step in each.steps) for ours in found), key=attrgetter("id"))
