"""Judging a result again, by other criteria or with what native runs showed, without running anything."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from zluda_trace.executor.interface import Output
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Pages, Sides, in_doubt, judge
from zluda_trace.replay.compare.outputs import Criteria, Range, launch_ranges, library_ranges
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.diff.live import LiveByProcess
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace

if TYPE_CHECKING:
    from zluda_trace.replay.diff.references import References


def rejudge(
    trace: Trace, old: Trace, criteria: Criteria | None, unstable: Collection[int], new: ResultWriter
) -> None:
    """`unstable` holds the steps that are known to vary from run to run."""
    memory, again = RecordedMemory(trace, old), criteria and _Judge(trace, old, criteria)
    for divergence in old.scan(r.Divergence):
        new.put(divergence)
    for verdict in old.scan(r.Verdict):
        differing = carry_pages(memory, old, verdict.id, new) if verdict.verdict != "identical" else {}
        detail = verdict.detail or {}
        with old.reading():
            compared = verdict.verdict in ("close", "different") or _only_in_doubt(verdict)
        if again and differing and compared and not detail.get("beside_memory"):
            verdict = again.judge(verdict, differing)
        if verdict.verdict == "different" and verdict.id in unstable and not detail.get("patched"):
            verdict = verdict._replace(verdict="unstable", reason=f"native runs differ too; {verdict.reason}")
        new.put(verdict)


def _only_in_doubt(verdict: r.Verdict) -> bool:
    detail = verdict.detail or {}
    return (
        verdict.verdict == "unchecked" and in_doubt(detail) and not detail["outputs"][0]["beyond_tolerance"]
    )


def carry_pages(memory: RecordedMemory, old: Trace, step: int, new: ResultWriter) -> dict[int, Pages]:
    differing: dict[int, list[Pages]] = {}
    for write in old.writes_of(step):
        allocation = memory.trace.get(r.Allocation, write.allocation)
        hashes = memory.hashes_of(write, allocation)
        pages = np.arange(len(hashes)) + write.first_page
        differing.setdefault(allocation.id, []).append(pages)
        for start in range(0, len(hashes), PAGES_AT_A_TIME):
            piece, contents = slice(start, start + PAGES_AT_A_TIME), None
            with suppress(NotCaptured):
                contents = memory.gather(allocation, pages[piece], hashes[piece])
            new.add_pages(step, allocation.id, int(pages[start]), np.array(hashes[piece]), contents)
    joined = {allocation: np.unique(np.concatenate(pages)) for allocation, pages in differing.items()}
    return {allocation: pages for allocation, pages in joined.items() if len(pages)}


class _Judge:
    def __init__(self, trace: Trace, old: Trace, criteria: Criteria) -> None:
        self._trace, self._old, self._criteria = trace, old, criteria
        self._source, self._live = SourceCode(trace), LiveByProcess(trace)
        self._recorded, self._replayed = RecordedMemory(trace), RecordedMemory(trace, old)

    def judge(self, verdict: r.Verdict, differing: dict[int, Pages]) -> r.Verdict:
        step, detail = self._trace.get(r.Step, verdict.id), verdict.detail or {}
        ranges = self._declared(step, detail) if step.kind == "library" else self._written(step, differing)
        if ranges is None:
            return verdict
        before = step.start - 1
        moments = (self._recorded, before), (self._recorded, step.id), (self._replayed, step.id)
        earlier, recorded, replayed = (partial(side.pages_at, at) for side, at in moments)
        sides = Sides(earlier, recorded, replayed, bool(layer_of(self._trace.meta)))
        found = judge(ranges, differing, sides)
        return verdict._replace(verdict=found.verdict, reason=found.reason, detail=detail | found.detail)

    @cached_property
    def _references(self) -> "References":
        from zluda_trace.replay.diff.references import References

        return References(self._trace)

    def _declared(self, step: r.Step, detail: r.Json) -> list[Range] | None:
        """A result holds where the outputs lie, but not their bounds. None if those cannot be had again."""
        live = self._live.at(step)
        if not self._criteria.earned:
            with self._old.reading():
                outputs = [Output(**fields) for fields in detail.get("declared", ())]
                return library_ranges(outputs, live, self._criteria)
        reference = self._references.of(step, live)
        return library_ranges(reference.outputs(), live, self._criteria) if reference else None

    def _written(self, step: r.Step, differing: dict[int, Pages]) -> list[Range]:
        ends = {allocation: int(pages[-1]) + 1 for allocation, pages in differing.items()}
        for write in self._trace.writes_of(step.id):
            if write.allocation in ends:
                ends[write.allocation] = max(ends[write.allocation], write.first_page + write.page_count)
        ranges = []
        for number, end in ends.items():
            allocation = self._trace.get(r.Allocation, number)
            size = min(allocation.size, end * PAGE_SIZE)
            ranges += launch_ranges(self._source, [step], allocation, size, self._criteria)
        return ranges
