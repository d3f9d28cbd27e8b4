"""The second recording's memory after one event, laid over the first's."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.compare.allocations import pointers_in
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Pages, batches
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.diff.events import Event
from zluda_trace.replay.diff.live import LiveAllocations
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, UNKNOWN, consecutive, hash_pages, page_count


class Overlay:
    """Each pair holds the first recording's, and then the second's."""

    def __init__(
        self,
        events: tuple[Event, Event],
        memories: tuple[RecordedMemory, RecordedMemory],
        live: tuple[LiveAllocations, LiveAllocations],
        result: ResultWriter,
    ) -> None:
        self.unpaired: int | None = None
        self.lacking = False
        self._events, self._memories, self._live, self._result = events, memories, live, result
        ours, theirs = events
        self._partners: dict[int, tuple[r.Allocation, int] | None] = {}
        """By allocation: its partner, and how much further into that the same data lies."""
        their_words = theirs.words()
        for place, word in ours.words().items():
            mine, other = self._live[0].find(word), self._live[1].find(their_words.get(place, 0))
            if mine and other:
                shift = (their_words[place] - other.address) - (word - mine.address)
                self._partners.setdefault(mine.id, (other, shift))

    def touched(self) -> Iterator[tuple[r.Allocation, Pages]]:
        ours, theirs = (event.written() for event in self._events)
        for allocation in self._candidates(ours, theirs):
            spans = ours.get(allocation.id, [])
            if partner := self._partner(allocation):
                spans = spans + [(a - partner[1], b - partner[1]) for a, b in theirs.get(partner[0].id, ())]
                pages = [
                    np.arange(max(0, a) // PAGE_SIZE, page_count(min(b, allocation.size))) for a, b in spans
                ]
                if pages and len(joined := np.unique(np.concatenate(pages))):
                    yield allocation, joined
            elif spans and self._events[0].step.kind != "library":
                self.unpaired = allocation.id

    def same_arguments(self) -> bool:
        """Whether two launches were given the same numbers, and pointers to the same contents."""
        ours, theirs = (bytearray(e.trace.get(r.Launch, e.step.launch).params) for e in self._events)
        if len(ours) != len(theirs):
            return False
        given = set()
        for (offset, word), (_, their_word) in zip(
            pointers_in(bytes(ours)), pointers_in(bytes(theirs)), strict=True
        ):
            mine, other = self._live[0].find(word), self._live[1].find(their_word)
            if (
                mine
                and other
                and (word - mine.address, mine.size) == (their_word - other.address, other.size)
            ):
                theirs[offset : offset + 8] = ours[offset : offset + 8]
                given.add((mine.id, other.id))
        return ours == theirs and all(self._same_contents(*pair) for pair in given)

    def _same_contents(self, *numbers: int) -> bool:
        allocations = [
            event.trace.get(r.Allocation, n) for event, n in zip(self._events, numbers, strict=True)
        ]
        count = page_count(allocations[0].size)
        for first in range(0, count, PAGES_AT_A_TIME):
            ours, theirs = (
                memory.hashes(allocation, event.before, first, min(PAGES_AT_A_TIME, count - first))
                for memory, allocation, event in zip(self._memories, allocations, self._events, strict=True)
            )
            if ((ours != theirs) | (ours == UNKNOWN)).any():
                return False
        return True

    def differing(self, allocation: r.Allocation, pages: Pages) -> Pages:
        """Those of these pages that differ. They go into the result."""
        step, wrong = self._events[0].step.id, []
        for first, stop in batches(pages):
            batch = np.arange(first, stop)
            recorded = self._memories[0].hashes(allocation, step, first, len(batch))
            if np.array_equal(recorded, self._their_hashes(allocation, batch)):
                continue
            try:
                data = self.read(allocation, batch)
            except NotCaptured:
                self.lacking = True
                wrong.append(batch)
                continue
            hashes = hash_pages(data)
            wrong.append(batch[hashes != recorded])
            for a, b in consecutive(wrong[-1] - first) if self._events[0].step.kind != "upload" else ():
                self._result.add_pages(
                    step, allocation.id, first + a, hashes[a:b], data[a * PAGE_SIZE : b * PAGE_SIZE]
                )
        return np.concatenate([pages[:0], *wrong])

    def read(self, allocation: r.Allocation, pages: Pages) -> bytes:
        return b"".join(self._overlay(allocation, first, stop) for first, stop in consecutive(pages))

    def _their_hashes(self, allocation: r.Allocation, pages: Pages) -> NDArray[np.int64]:
        partner = self._partner(allocation)
        if not partner or partner[1] or partner[0].size != allocation.size:
            return pages[:0]
        return self._memories[1].hashes(partner[0], self._events[1].step.id, int(pages[0]), len(pages))

    def _overlay(self, allocation: r.Allocation, first: int, stop: int) -> bytes:
        partner = self._partner(allocation)
        assert partner
        other, shift = partner
        start = first * PAGE_SIZE
        size = min(stop * PAGE_SIZE, allocation.size) - start
        ours, theirs = self._events
        after = self._words(0, allocation, start, size, ours.step.id)
        their_after = self._words(1, other, start + shift, size, theirs.step.id)
        offsets = start + 4 * np.arange(len(after))
        if target := Box.of(ours.trace, ours.step, "to"):
            # What an upload replaces need not have been captured.
            changed = target.holds(allocation.address + offsets)
        else:
            changed = after != self._words(0, allocation, start, size, ours.before)
            changed |= their_after != self._words(1, other, start + shift, size, theirs.before)
        changed &= (offsets + shift >= 0) & (offsets + shift < other.size)
        laid = np.where(changed, their_after, after)
        self._match_pointers(after.view(np.uint64), laid.view(np.uint64), their_after.view(np.uint64))
        return laid.tobytes()[:size]

    def _words(
        self, side: int, allocation: r.Allocation, offset: int, size: int, step: int
    ) -> NDArray[np.uint32]:
        """Padded with zeros, to whole pointers and wherever the allocation has no bytes."""
        skipped = min(size, max(0, -offset))
        data = bytes(skipped) + self._memories[side].read(allocation, step, offset + skipped, size - skipped)
        return np.frombuffer(data.ljust(size + -size % 8, b"\0"), np.uint32)

    def _match_pointers(
        self, ours: NDArray[np.uint64], laid: NDArray[np.uint64], theirs: NDArray[np.uint64]
    ) -> None:
        if not (live := self._live[0]):
            return
        lowest, highest = live[0].address, live[-1].address + live[-1].size
        places = np.flatnonzero((ours != laid) & (ours >= lowest) & (ours <= highest))
        places = places[np.argsort(ours[places])]
        pointers, done = ours[places], 0
        while done < len(places):
            first, done = done, done + 1
            for target in self._live[0].overlapping(int(pointers[first]) - 1, 2):
                end = np.uint64(target.address + target.size)  # A pointer may point just past it.
                done = max(done, int(np.searchsorted(pointers, end)))
                if partner := self._partner(target):
                    into = places[first : np.searchsorted(pointers, end, side="right")]
                    distance = np.uint64((partner[0].address + partner[1] - target.address) % (1 << 64))
                    same = into[ours[into] + distance == theirs[into]]
                    laid[same] = ours[same]

    def _candidates(self, ours: Iterable[int], theirs: Iterable[int]) -> list[r.Allocation]:
        """Those that an argument names, that were written here, or whose counterparts were written there."""
        (mine, other), (first, second) = self._live, (event.trace for event in self._events)
        found = [first.get(r.Allocation, number) for number in (*ours, *self._partners)]
        for number in theirs:
            if (written := second.get(r.Allocation, number)) in other:
                found += filter(None, [other.counterpart(written, mine)])
        live = {allocation.address: allocation for allocation in found if allocation in mine}
        return [live[address] for address in sorted(live)]

    def _partner(self, allocation: r.Allocation) -> tuple[r.Allocation, int] | None:
        """Where no argument tells: the variable of that name, or its like among those of its size."""
        if allocation.id not in self._partners:
            other = self._live[0].counterpart(allocation, self._live[1])
            self._partners[allocation.id] = other and (other, 0)
        return self._partners[allocation.id]
