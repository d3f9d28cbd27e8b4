"""Work in different streams that touches the same bytes, with nothing to order it.

Each stream has a vector clock. The host has one for all its threads, since a trace does not show their locks.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.engine.checks.sanitizer.findings import Side
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices.cpu.checking import STRETCH
from zluda_trace.translate.targets.cpu.checking import Flag

Stretches = NDArray[Any]
"""Of `STRETCH`s."""
Clock = dict["Stream", int]

LEGACY_HANDLES, PER_THREAD_HANDLE = (0, 1), 2
_KINDS = (0, Flag.WRITES, Flag.STRONG, Flag.WRITES | Flag.STRONG)


@dataclass(eq=False)
class Work:
    """A launch, a transfer, or an allocation or a free in a stream."""

    name: str
    stretches: Stretches
    side_at: Callable[[int, int], Side]
    """Of a site and a thread."""
    time: int = 0
    step: int = 0
    """Its first, if it has any."""

    def __post_init__(self) -> None:
        kinds = self.stretches["site"] & (Flag.WRITES | Flag.STRONG).value
        each = ((kind, self.stretches[kinds == kind]) for kind in _KINDS)
        self.by_kind = {kind: _in_order(found) for kind, found in each if len(found)}

    def side(self, stretch: Any, address: int) -> Side:
        offset, stride = address - int(stretch["address"]), int(stretch["stride"])
        return self.side_at(
            int(stretch["site"]), int(stretch["thread"]) + (offset // stride if stride else 0)
        )


@dataclass(eq=False)
class Stream:
    blocking: bool = True
    """It takes turns with the legacy default stream."""
    clock: Clock = field(default_factory=dict)
    pending: dict[Hashable, Work] = field(default_factory=dict)
    """What the host has not waited for, oldest first. Of equal work only the last is kept."""


def stretches_of(written: Iterable[Box], read: Iterable[Box]) -> Stretches:
    """Their site is whether they write."""
    parts = [np.zeros(0, STRETCH)]
    for box, writes in (*((box, True) for box in written), *((box, False) for box in read)):
        width, rows, slices = (box.span.size, 1, 1) if box.dense else box.extent
        parts.append(found := np.zeros(rows * slices, STRETCH))
        offsets = np.add.outer(np.arange(slices) * box.strides[1], np.arange(rows) * box.strides[0])
        found["address"], found["size"], found["site"] = box.address + offsets.ravel(), width, writes
    return np.concatenate(parts)


def _in_order(stretches: Stretches) -> Stretches:
    return stretches[np.lexsort([stretches[name] for name in ("site", "thread", "address")])]


def _join(clock: Clock, other: Clock) -> None:
    for stream, time in other.items():
        clock[stream] = max(time, clock.get(stream, 0))


def _overlap(ours: Stretches, theirs: Stretches) -> tuple[Any, Any] | None:
    """Of two sorted lists, the first two that share a byte. Each list's own may overlap."""
    ends = np.maximum.accumulate(theirs["address"] + theirs["size"])
    after = np.searchsorted(ends, ours["address"], "right")
    near = theirs[np.minimum(after, len(theirs) - 1)]
    hits = np.flatnonzero((after < len(theirs)) & (near["address"] < ours["address"] + ours["size"]))
    return (ours[hits[0]], near[hits[0]]) if len(hits) else None


class GraphLaunch:
    """Its nodes run in streams of their own: where it can, in that of a node that it depends on."""

    def __init__(self, start: Clock, spare: list[Stream]) -> None:
        self._start, self._spare = start, spare
        self.streams = list(spare)
        self._ends: dict[int, tuple[Stream, Clock]] = {}

    def stream_after(self, nodes: Iterable[int]) -> Stream:
        ends = [self._ends[node] for node in nodes if node in self._ends]
        stream = next((stream for stream, clock in ends if stream.clock[stream] == clock[stream]), None)
        if not stream and not self._spare:
            self._spare.append(Stream(blocking=False))
            self.streams += self._spare
        stream = stream or self._spare.pop()
        for clock in (self._start, *(clock for _, clock in ends)):
            _join(stream.clock, clock)
        return stream

    def end(self, nodes: Iterable[int], stream: Stream) -> None:
        self._ends |= dict.fromkeys(nodes, (stream, dict(stream.clock)))


class StreamOrder:
    def __init__(self) -> None:
        self._graphs: dict[Stream, tuple[int, GraphLaunch]] = {}
        """The last one in each stream, with its call."""
        self._legacy = Stream()
        self._named: dict[Hashable, Stream] = {}
        self._busy: dict[Stream, None] = {}
        """The streams that the host has not waited for."""
        self._host: Clock = {}
        self._events: dict[int, Clock] = {}

    def stream(self, handle: int, thread: int) -> Stream:
        if handle in LEGACY_HANDLES:
            return self._legacy
        return self._named.setdefault((handle, thread) if handle == PER_THREAD_HANDLE else handle, Stream())

    def create(self, handle: int, blocking: bool) -> None:
        self._named[handle] = Stream(blocking)

    def _issue(self, stream: Stream) -> Clock:
        """What the next thing in the stream comes after."""
        if stream is self._legacy:
            for other in self._busy:
                _join(stream.clock, other.clock if other.blocking else {})
        elif stream.blocking:
            _join(stream.clock, self._legacy.clock)
        _join(stream.clock, self._host)
        self._busy[stream] = None
        return stream.clock

    def record(self, event: int, stream: Stream) -> None:
        self._events[event] = dict(self._issue(stream))

    def wait_for_event(self, stream: Stream, event: int) -> None:
        _join(self._issue(stream), self._events.get(event, {}))

    def wait_for_all(self, stream: Stream) -> None:
        for other in list(self._busy):
            _join(self._issue(stream), other.clock)

    def synchronize_event(self, event: int) -> None:
        self._reach(self._events.get(event, {}))

    def synchronize_stream(self, stream: Stream) -> None:
        self._reach(self._issue(stream))

    def synchronize(self) -> None:
        for stream in list(self._busy):
            self._reach(stream.clock)

    def _reach(self, clock: Clock) -> None:
        _join(self._host, clock)
        for stream in list(self._busy):
            done = self._host.get(stream, 0)
            stream.pending = {key: work for key, work in stream.pending.items() if work.time > done}
            if all(time <= self._host.get(other, 0) for other, time in stream.clock.items()):
                del self._busy[stream]

    def oldest_pending(self, stream: Stream) -> int | None:
        """The first step of any work in another stream that the host has not waited for."""
        steps = (
            (work.step for work in each.pending.values() if work.step)
            for each in self._busy
            if each is not stream
        )
        return min(filter(None, (next(each, None) for each in steps)), default=None)

    def add(self, stream: Stream, work: Work) -> list[tuple[int, Side, Side]]:
        """Gives the address and both sides of each conflict with earlier work."""
        clock = self._issue(stream)
        work.time = clock[stream] = clock.get(stream, 0) + 1
        conflicts: list[tuple[int, Side, Side]] = []
        for other in self._busy:
            for earlier in reversed(other.pending.values()):
                if earlier.time <= clock.get(other, 0):
                    break
                conflicts += _conflicts(work, earlier)
        columns = (found[name] for found in work.by_kind.values() for name in ("address", "size", "site"))
        key = work.name, *(hash(column.tobytes()) for column in columns)
        stream.pending.pop(key, None)
        stream.pending[key] = work
        return conflicts

    def add_nodes(
        self, stream: Stream, call: int, nodes: Iterable[int], after: Iterable[int], work: Work
    ) -> list[tuple[int, Side, Side]]:
        """As `add`, for the work of these nodes of the graph that `call` has launched in the stream."""
        last, graph = self._graphs.get(stream, (None, None))
        if not graph or last != call:
            graph = GraphLaunch(dict(self._issue(stream)), graph.streams if graph else [])
            self._graphs[stream] = call, graph
        own = graph.stream_after(after)
        conflicts = self.add(own, work)
        graph.end(nodes, own)
        _join(self._issue(stream), own.clock)
        return conflicts

    def forget(self, span: Span) -> None:
        """These addresses were freed, and may be given out again."""
        for work in (work for stream in self._busy for work in stream.pending.values()):
            outside = {
                kind: found[
                    (found["address"] < span.address) | (found["address"] >= span.address + span.size)
                ]
                for kind, found in work.by_kind.items()
            }
            work.by_kind = {kind: found for kind, found in outside.items() if len(found)}


def _conflicts(work: Work, earlier: Work) -> Iterator[tuple[int, Side, Side]]:
    for (kind, ours), (other, theirs) in product(work.by_kind.items(), earlier.by_kind.items()):
        if (
            (kind | other) & Flag.WRITES
            and not kind & other & Flag.STRONG
            and (two := _overlap(ours, theirs))
        ):
            address = max(int(stretch["address"]) for stretch in two)
            yield address, work.side(two[0], address), earlier.side(two[1], address)
