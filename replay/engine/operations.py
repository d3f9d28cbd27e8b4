"""The operations of a trace: what is run, and judged, as one."""

from collections.abc import Iterator
from dataclasses import dataclass

from zluda_trace.executor.interface import LibraryWork
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

PREPARATIONS = ("allocate", "free", "found")
"""Kinds of step. What a library call allocates and finds before it starts to work is part of its input."""


@dataclass(frozen=True)
class Operation:
    steps: tuple[r.Step, ...]
    """Each gets the verdict. There are several only where launches had to overlap."""
    first: int
    """The step before which it starts."""
    work: LibraryWork | None = None
    """For a library call."""
    refusal: str = ""
    """Why a library call can be neither translated nor judged by its launches."""

    @property
    def last(self) -> r.Step:
        return self.steps[-1]

    def never_ended(self, trace: Trace) -> bool:
        """Whether the program was stopped while this work ran."""
        step = self.last
        running = bool((step.detail or {}).get("running"))
        return not step.captured and (running or trace.get(r.Call, step.call).status is None)

    def recorded_writes(self, trace: Trace) -> Iterator[r.Write]:
        if self.first == self.last.id:
            yield from trace.writes_of(self.first)
        else:
            step = table(r.Write).c.step
            yield from trace.find(r.Write, step.between(self.first, self.last.id), order=step)


def starting_at(trace: Trace, step: r.Step) -> Operation:
    """The operation that this launch begins: itself, or all the launches that overlapped it."""
    if not (step.detail and step.detail.get("overlapped") == step.id):
        return Operation((step,), step.id)
    group = []
    for later in trace.scan(r.Step, table(r.Step).c.kind == "launch", start=step.id):
        if (later.detail or {}).get("overlapped") == step.id:
            group.append(later)
            if later.first == step.id:
                break
    return Operation(tuple(group), step.id)
