"""One process's newest calls, with their stacks and their NVTX ranges."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.recorder.flight.library_state import LibraryState, changes_state
from zluda_trace.tracer.recorder.ring import calls_of
from zluda_trace.tracer.recorder.sink import Numbers

MOST_CALLS = 1 << 18
"""Beyond so many, as when a program polls, the oldest are kept only if steps or libraries need them."""
_BATCH_WEIGHT = 16
"""A batch with no calls takes as much memory as so many calls."""
_SPARE_LABELS = 1 << 14
_IN_FLIGHT = 1 << 63
_ID, _PARENT, _FUNCTION, _DURATION, _RANGE = map(
    r.Call._fields.index, ("id", "parent", "function", "duration", "range")
)


class _Batch(NamedTuple):
    table: Numbers
    blob_ends: Numbers
    blobs: bytes
    last: int


class CallWindow:
    def __init__(self, writer: TraceWriter, functions: Mapping[int, r.Function]) -> None:
        self.libraries = LibraryState()
        """As the calls that are gone left them."""
        self.written: set[int] = set()
        """The calls of the last `write`, and those of earlier ones that were then in flight."""
        self._writer, self._functions = writer, functions
        self._batches: deque[_Batch] = deque()
        self._weight = self._newest = self._written_until = 0
        self._loose: dict[int, tuple[r.Call, int]] = {}
        """Calls that outlast their batch, each with an id that no call under it exceeds."""
        self._written_in_flight: set[int] = set()
        self._stacks: dict[int, int] = {}
        self._written_without_stack: set[int] = set()
        self._ranges: dict[int, r.Range] = {}
        self._most_labels = _SPARE_LABELS
        self._stateful = np.zeros(0, np.bool_)

    def add(self, table: Numbers, blob_ends: Numbers, blobs: bytes, needed: Collection[int]) -> None:
        """`needed` are the calls of the steps that are held."""
        if not len(table):
            return
        self._newest = max(self._newest, int(table[:, _ID].max()))
        for call in calls_of(table, blob_ends, blobs, table[:, _DURATION] < 0):
            self._loose[call.id] = call, _IN_FLIGHT
        self._batches.append(_Batch(table.copy(), blob_ends.copy(), blobs, self._newest))
        self._weight += len(table) + _BATCH_WEIGHT
        while self._weight > MOST_CALLS:
            self._thin(needed)

    def finish(self, call: r.Call) -> None:
        if call.id in self._written_in_flight:
            self._written_in_flight.remove(call.id)
            self._writer.finish_calls([self._linked(call, self.written)])
        self._loose[call.id] = call, self._newest

    def add_callers(self, rows: Numbers) -> None:
        """A call's stack may come after the call has been written, and after further writes of its batch."""
        for call, stack in rows.tolist():
            self._stacks[call] = stack
            if call in self._written_without_stack:
                self._writer.put(r.Caller(call, stack))
        self._written_without_stack &= self.written
        self._limit_labels()

    def add_range(self, row: r.Range) -> None:
        self._ranges[row.id] = row
        self._limit_labels()

    def function_of(self, id: int) -> r.Function | None:
        call = self._held(id, id).get(id)
        return self._functions[call.function] if call else None

    def drop_before(self, first: int, needed: Collection[int]) -> None:
        """The newest batch stays, since steps of its calls may be still to come."""
        if len(self._batches) < 2 or self._batches[0].last >= first:
            return
        first = min(first, min(needed, default=first))
        while len(self._batches) > 1 and self._batches[0].last < first:
            self._thin(())
        for id in sorted(id for id, (_, last) in self._loose.items() if last < first):
            call = self._loose.pop(id)[0]
            self.libraries.follow(call, self._functions[call.function])

    def write(self, first: int, last: int | None, needed: Collection[int]) -> None:
        """Those from `first` to `last` or the newest, and all that they and the `needed` ones lean on."""
        last = last or self._newest
        held = self._held(0, last)
        first = max(min(first, min(needed, default=first)), self._written_until + 1)
        for id in sorted(held):
            if self._written_until < id < first:
                self.libraries.follow(held[id], self._functions[held[id].function])
        kept = {call.id: call for call in self.libraries.calls()}
        waiting = [id for id, call in held.items() if id >= first or id in needed or call.status is None]
        while waiting:
            if (id := waiting.pop()) in held and id not in kept:
                kept[id] = held[id]
                waiting.append(held[id].parent or 0)
        new = [kept[id] for id in sorted(kept) if id > self._written_until]
        self.written = {call.id for call in new} | (self.written & kept.keys())
        for row in self._ranges_over(call.range or 0 for call in new):
            self._writer.put(row if row.parent in self._ranges else row._replace(parent=None))
        self._writer.add_calls([self._linked(call, self.written) for call in new])
        for call in new:
            if call.id in self._stacks:
                self._writer.put(r.Caller(call.id, self._stacks[call.id]))
            else:
                self._written_without_stack.add(call.id)
        self._written_in_flight.update(call.id for call in new if call.status is None)
        self._written_until = max(self._written_until, last)

    def _linked(self, call: r.Call, written: Collection[int]) -> r.Call:
        parent = call.parent if call.parent in written else None
        return call._replace(parent=parent, range=call.range if call.range in self._ranges else None)

    def _held(self, first: int, last: int) -> dict[int, r.Call]:
        held: dict[int, r.Call] = {}
        for table, ends, blobs, _ in self._batches:
            rows = (table[:, _DURATION] >= 0) & (table[:, _ID] >= first) & (table[:, _ID] <= last)
            held.update((call.id, call) for call in calls_of(table, ends, blobs, rows))
        return held | {id: call for id, (call, _) in self._loose.items() if first <= id <= last}

    def _thin(self, needed: Collection[int]) -> None:
        table, ends, blobs, last = self._batches.popleft()
        self._weight -= len(table) + _BATCH_WEIGHT
        if len(self._stateful) <= len(self._functions):
            self._stateful = np.array([False, *map(changes_state, self._functions.values())])
        rows = self._stateful[table[:, _FUNCTION]] & (table[:, _PARENT] == 0)
        wanted = np.fromiter(needed, np.int64, len(needed))
        while len(wanted):
            found = np.isin(table[:, _ID], wanted)
            rows |= found
            wanted = table[found, _PARENT]
        for call in calls_of(table, ends, blobs, rows & (table[:, _DURATION] >= 0)):
            self._loose[call.id] = call, last
        if len(self._loose) > MOST_CALLS:  # calls that were in flight at the end of a batch
            above = {call.parent for call, _ in self._loose.values()}
            self._loose = {
                id: (call, end)
                for id, (call, end) in self._loose.items()
                if end > last or id in needed or id in above or self._stateful[call.function]
            }

    def _ranges_over(self, ids: Iterable[int]) -> Iterator[r.Range]:
        seen = set()
        for id in set(ids):
            while id in self._ranges and id not in seen:
                seen.add(id)
                yield self._ranges[id]
                id = self._ranges[id].parent or 0

    def _limit_labels(self) -> None:
        if len(self._stacks) + len(self._ranges) < self._most_labels:
            return
        oldest = min((int(batch.table[:, _ID].min()) for batch in islice(self._batches, 2)), default=0)
        self._stacks = {id: stack for id, stack in self._stacks.items() if id >= oldest or id in self._loose}
        used = [id for batch in self._batches for id in np.unique(batch.table[:, _RANGE]).tolist()]
        used += [call.range or 0 for call, _ in self._loose.values()]
        used += islice(reversed(self._ranges), _SPARE_LABELS // 2)
        self._ranges = {row.id: row for row in sorted(self._ranges_over(used))}
        self._most_labels = 2 * (len(self._stacks) + len(self._ranges)) + _SPARE_LABELS
