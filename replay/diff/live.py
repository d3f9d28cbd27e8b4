"""The allocations that are live, kept up as a comparison moves through a trace."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict

from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table


class LiveAllocations(AllocationMap):
    """Of one process. Moving costs only the allocations that begin or end on the way."""

    def __init__(self, trace: Trace, process: int) -> None:
        super().__init__()
        every = trace.scan(r.Allocation, table(r.Allocation).c.process == process)
        self._changes = sorted((step, a) for a in every for step in (a.born, a.died) if step is not None)
        self._passed = 0
        self._live: set[int] = set()
        self._alike: defaultdict[tuple[object, ...], list[r.Allocation]] = defaultdict(list)

    def __contains__(self, allocation: r.Allocation) -> bool:
        return allocation.id in self._live

    def move_to(self, step: int) -> None:
        passed = bisect_right(self._changes, step, key=lambda change: change[0])
        for _, allocation in self._changes[min(passed, self._passed) : max(passed, self._passed)]:
            live = allocation.born <= step and (allocation.died is None or step < allocation.died)
            if live != (allocation in self):
                (self._begin if live else self._end)(allocation)
        self._passed = passed

    def counterpart(self, allocation: r.Allocation, other: "LiveAllocations") -> r.Allocation | None:
        """The one that stands there as this does here, among those of its kind, size and name."""
        position = bisect_left(self._like(allocation), allocation)
        theirs = other._like(allocation)
        return theirs[position] if position < len(theirs) else None

    def _like(self, allocation: r.Allocation) -> list[r.Allocation]:
        return self._alike[allocation.kind, allocation.size, allocation.name]

    def _begin(self, allocation: r.Allocation) -> None:
        self.add(allocation)
        insort(self._like(allocation), allocation)
        self._live.add(allocation.id)

    def _end(self, allocation: r.Allocation) -> None:
        self.remove(allocation)
        del self._like(allocation)[bisect_left(self._like(allocation), allocation)]
        self._live.remove(allocation.id)


class LiveByProcess:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._live: dict[int, LiveAllocations] = {}

    def at(self, step: r.Step) -> LiveAllocations:
        """It holds until the next call for that process."""
        if step.process not in self._live:
            self._live[step.process] = LiveAllocations(self._trace, step.process)
        self._live[step.process].move_to(step.id)
        return self._live[step.process]
