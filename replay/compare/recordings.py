"""Two recordings of one program, compared as if the second were a replay of the first.

Their memory lies at other addresses, starts with other garbage, and holds other pointers. So an operation is
judged by the words that it changed on either side, and a pointer matches one to the same place.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from zluda_trace.replay.compare.align import align
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Judgement, Pages, Sides, judge
from zluda_trace.replay.compare.operations import blank_verdict, names_of
from zluda_trace.replay.compare.outputs import AddressBook, Criteria, Range, launch_ranges, pointers_in
from zluda_trace.replay.compare.recorded_calls import call_differences, paired_threads
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.compare.tolerance import Tolerance
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.api.display import as_json
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, consecutive, hash_pages, page_count
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

LIBRARY_TOLERANCE = {"float64": 2.0**-40, "float32": 2.0**-8, "float16": 2.0**-7, "bfloat16": 2.0**-5}
"""Nothing runs here to work out a library call's own. float32 allows for TF32 on one side."""
_LIBRARY_TYPES = {"R_64F": "float64", "C_64F": "float64", "R_16F": "float16", "R_16BF": "bfloat16"}
_LIBRARY_LETTERS = {"D": "float64", "Z": "float64", "H": "float16"}
_OUTPUT_NAMES = ("C", "D", "y", "Y", "odata", "result")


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
        call = self.trace.get(r.Call, self.step.call)
        return as_json(self.trace.function_of(call).name, self.trace.arguments_of(call))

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


def compare_recordings(first: Trace, second: Trace, criteria: Criteria, result: ResultWriter) -> None:
    comparison = _Comparison(first, second, criteria, result)
    for thread, other in paired_threads(first, second):
        theirs = _events(second, other) if other else iter(())
        for ours, partner in align(_events(first, thread), theirs, lambda event: event.key):
            if ours:
                comparison.compare(ours, partner)
        for divergence in call_differences(first, second, thread, other):
            result.put(divergence)


def _events(trace: Trace, thread: r.Thread) -> Iterator[Event]:
    """What a library call does inside is its own affair: only its result is an event."""
    steps, calls = table(r.Step).c, table(r.Call).c
    ours = select(calls.id).where(calls.id == steps.call, calls.thread == thread.id).exists()
    for step in trace.scan(r.Step, steps.kind.in_((*r.OPERATIONS, "upload")), ours):
        call = trace.get(r.Call, step.call)
        while call.parent is not None and call.parent < call.id:
            call = trace.get(r.Call, call.parent)
        if call.id != step.call and trace.function_of(call).library not in ("runtime", "driver"):
            continue
        yield Event(trace, step, "upload" if step.kind == "upload" else base_name(names_of(trace, step)[0]))


class _Comparison:
    def __init__(self, first: Trace, second: Trace, criteria: Criteria, result: ResultWriter) -> None:
        self.first, self.second = first, second
        self.ours, self.theirs = RecordedMemory(first), RecordedMemory(second)
        self.source = SourceCode(first)
        self.criteria = criteria
        self.result = result
        self.carried = 0.0
        """Errors flow on in a recording, so the widest tolerance that was needed so far stays in force."""

    def compare(self, ours: Event, theirs: Event | None) -> None:
        if ours.step.kind == "upload":
            if theirs and (found := self._judge(ours, theirs)).verdict == "different":
                name = self.first.function_of(self.first.get(r.Call, ours.step.call)).name
                self.result.put(
                    r.Divergence(ours.step.call, name, 0, 0, f"other data goes up: {found.reason}")
                )
            return
        found = (
            self._judge(ours, theirs) if theirs else Judgement("unchecked", "the other recording lacks it")
        )
        if theirs:
            found.detail["other_call"] = theirs.step.call
        row = blank_verdict(self.first, ours.step, found.verdict, found.reason)
        self.result.put(row._replace(detail=found.detail or None))

    def _judge(self, ours: Event, theirs: Event) -> Judgement:
        if theirs.step.status != ours.step.status:
            statuses = (
                f"CUDA error {theirs.step.status} in the other recording, and {ours.step.status} in this one"
            )
            return Judgement("faulted" if theirs.step.status else "different", f"it ends with {statuses}")
        if not (ours.step.captured and theirs.step.captured):
            return Judgement("unchecked", "its memory was not captured in both recordings")
        view = _View(self, ours, theirs)
        differing, ranges = {}, []
        for allocation, pages in view.touched():
            if len(wrong := view.differing(allocation, pages)):
                differing[allocation.id] = wrong
                ranges += self._ranges(
                    ours, allocation, min(allocation.size, (int(pages[-1]) + 1) * PAGE_SIZE)
                )
        before, after = (partial(self.ours.pages_at, step) for step in (ours.before, ours.step.id))
        found = judge(ranges, differing, Sides(before, after, view.read))
        if found.verdict == "close":
            self.carried = max(self.carried, *(entry.tolerance.relative for entry in ranges))
        if found.verdict == "identical" and view.unpaired:
            return Judgement("unchecked", f"allocation {view.unpaired} has no partner in the other recording")
        if found.verdict == "different" and view.lacking:
            return Judgement(
                "unchecked", "page hashes differ, which other addresses or old contents would explain"
            )
        return found

    def _ranges(self, event: Event, allocation: r.Allocation, end: int) -> list[Range]:
        if event.step.kind == "launch":
            ranges = launch_ranges(self.source, [event.step], allocation, end, self.criteria)
        elif event.step.kind == "upload":
            dtype = "uint8" if end % 4 else "float32" if self.carried else "uint32"
            ranges = [Range(allocation, 0, end, dtype, allocation.name or f"allocation {allocation.id}")]
        else:
            ranges = list(self._library_ranges(event, allocation, end))
        if self.criteria.exact or self.criteria.tolerance is not None:
            return ranges
        widest = Tolerance(self.carried, scaled=True)
        return [replace(x, tolerance=widest) if x.tolerance.relative < self.carried else x for x in ranges]

    def _library_ranges(self, event: Event, allocation: r.Allocation, end: int) -> Iterator[Range]:
        arguments, words = event.arguments(), event.words()
        named = str(arguments.get("Ctype", "")).removeprefix("CUDA_")
        letter = re.sub("^cu(blas|sparse|fftExec)", "", event.key)[:1]
        dtype = self.criteria.dtype or _LIBRARY_TYPES.get(named) or _LIBRARY_LETTERS.get(letter, "float32")
        tolerance = self.criteria.decide(Tolerance(LIBRARY_TOLERANCE.get(dtype, 0.0), scaled=True))
        inside = {str(name): word - allocation.address for name, word in words.items()}
        inside = {name: at for name, at in inside.items() if 0 <= at < end and "work" not in name.lower()}
        if inside:
            name = min(inside, key=lambda name: (name not in _OUTPUT_NAMES, inside[name]))
            yield Range(allocation, inside[name], end - inside[name], dtype, name, tolerance)


def _traits(allocation: r.Allocation) -> tuple[object, ...]:
    return allocation.kind, allocation.size, allocation.name


class _View:
    """The second recording's memory after one event, laid over the first's."""

    def __init__(self, comparison: _Comparison, ours: Event, theirs: Event) -> None:
        self.unpaired: int | None = None
        self.lacking = False
        self._memories = comparison.ours, comparison.theirs
        self._result = comparison.result
        self._events = ours, theirs
        self._books = [
            AddressBook(e.trace.live(r.Allocation, e.step.id, e.step.process)) for e in self._events
        ]
        self._partners: dict[int, tuple[r.Allocation, int] | None] = {}
        """By allocation: its partner, and how much further into that the same data lies."""
        their_words = theirs.words()
        for place, word in ours.words().items():
            mine, other = self._books[0].find(word), self._books[1].find(their_words.get(place, 0))
            if mine and other:
                shift = (their_words[place] - other.address) - (word - mine.address)
                self._partners.setdefault(mine.id, (other, shift))

    def touched(self) -> Iterator[tuple[r.Allocation, Pages]]:
        ours, theirs = (event.written() for event in self._events)
        written_there = {_traits(other) for other in self._books[1].allocations if other.id in theirs}
        for allocation in self._books[0].allocations:
            spans = ours.get(allocation.id, [])
            if not (spans or allocation.id in self._partners or _traits(allocation) in written_there):
                continue
            if partner := self._partner(allocation):
                spans = spans + [(a - partner[1], b - partner[1]) for a, b in theirs.get(partner[0].id, ())]
                pages = [
                    np.arange(max(0, a) // PAGE_SIZE, page_count(min(b, allocation.size))) for a, b in spans
                ]
                if pages and len(joined := np.unique(np.concatenate(pages))):
                    yield allocation, joined
            elif spans and self._events[0].step.kind != "library":
                self.unpaired = allocation.id

    def differing(self, allocation: r.Allocation, pages: Pages) -> Pages:
        """Those of these pages that differ. They go into the result."""
        step, wrong = self._events[0].step.id, []
        for start, end in consecutive(pages):
            for first in range(start, end, PAGES_AT_A_TIME):
                batch = np.arange(first, min(end, first + PAGES_AT_A_TIME))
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
        for target in self._books[0].pointed_into(ours[ours != laid].tobytes()):
            if partner := self._partner(target):
                moved = ours + np.uint64((partner[0].address + partner[1] - target.address) % (1 << 64))
                same = (ours - np.uint64(target.address) <= target.size) & (moved == theirs)
                laid[same] = ours[same]

    def _partner(self, allocation: r.Allocation) -> tuple[r.Allocation, int] | None:
        """Where no argument tells: the variable of that name, or its like among those of its size."""
        if allocation.id not in self._partners:
            alike = [
                sorted(a for a in book.allocations if _traits(a) == _traits(allocation))
                for book in self._books
            ]
            position = alike[0].index(allocation)
            self._partners[allocation.id] = (alike[1][position], 0) if position < len(alike[1]) else None
        return self._partners[allocation.id]
