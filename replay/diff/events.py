"""The operations and uploads of two recordings, lined up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select

from zluda_trace.replay.compare.allocations import pointers_in
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.diff.align import align
from zluda_trace.replay.diff.recorded_calls import ThreadCalls
from zluda_trace.replay.steps import names_of
from zluda_trace.tracer.api.display import as_json
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table


@dataclass(frozen=True)
class Event:
    """An operation, or an upload, in one recording."""

    trace: Trace
    step: r.Step
    key: str

    @property
    def before(self) -> int:
        return (self.step.first or self.step.id) - 1

    def words(self) -> dict[object, int]:
        """All that may be a pointer among its arguments, by place."""
        if self.step.kind == "launch":
            return dict(pointers_in(self.trace.get(r.Launch, self.step.launch).params))
        if self.step.kind == "upload":
            return {"to": target.address} if (target := Box.of(self.trace, self.step, "to")) else {}
        return {
            name: int(v, 16) for name, v in self.arguments().items() if re.fullmatch("0x[0-9a-f]+", str(v))
        }

    def arguments(self) -> r.Json:
        call = self.trace.get(r.Call, self.step.issued_by)
        return as_json(self.trace.function_of(call).name, self.trace.arguments_of(call))

    def answers_unlike(self, other: "Event") -> dict[str, tuple[bytes, bytes]]:
        """By parameter: a library call's results in host memory, here and there, where they differ."""
        if self.step.kind != "library":
            return {}
        ours, theirs = (
            e.trace.arguments_of(e.trace.get(r.Call, e.step.issued_by)).outputs for e in (self, other)
        )
        return {
            name: (ours[name], theirs[name]) for name in ours if theirs.get(name, ours[name]) != ours[name]
        }

    def written(self) -> dict[int, list[tuple[int, int]]]:
        """By allocation: the bytes of the pages that it changed."""
        found: dict[int, list[tuple[int, int]]] = {}
        for write in self.trace.find(r.Write, table(r.Write).c.step.between(self.before + 1, self.step.id)):
            allocation = self.trace.get(r.Allocation, write.allocation)
            RecordedMemory(self.trace).hashes_of(write, allocation)
            start, stop = write.first_page * PAGE_SIZE, (write.first_page + write.page_count) * PAGE_SIZE
            if allocation.born <= self.before:
                found.setdefault(allocation.id, []).append((start, stop))
        return found


def paired_events(
    first: Trace, second: Trace, thread: ThreadCalls, other: ThreadCalls | None
) -> Iterator[tuple[Event, Event | None]]:
    theirs = _events(second, other) if other else iter(())
    pairs = align(_events(first, thread), theirs, lambda event: event.key)
    return ((ours, partner) for ours, partner in pairs if ours)


def _events(trace: Trace, thread: ThreadCalls) -> Iterator[Event]:
    """What a library call does inside is its own affair: only its result is an event."""
    steps, calls = table(r.Step).c, table(r.Call).c
    ours = select(calls.id).where(calls.id == steps.call, calls.thread == thread.id).exists()
    for step in trace.scan(
        r.Step, steps.kind.in_((*r.OPERATIONS, "upload")), steps.call.between(thread.first, thread.last), ours
    ):
        call = trace.get(r.Call, step.call)
        while call.parent is not None and call.parent < call.id:
            call = trace.get(r.Call, call.parent)
        if call.id != step.call and trace.function_of(call).library not in ("runtime", "driver"):
            continue
        yield Event(trace, step, "upload" if step.kind == "upload" else base_name(names_of(trace, step)[0]))
