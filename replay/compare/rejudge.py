"""Judging a result again, by other criteria or with what native runs showed, without running anything."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

import numpy as np

from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Pages, Sides, judge
from zluda_trace.replay.compare.outputs import AddressBook, Criteria, Range, launch_ranges, library_ranges
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.executor.seams import Output
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace


def rejudge(
    trace: Trace, old: Trace, criteria: Criteria | None, unstable: Collection[int], new: ResultWriter
) -> None:
    """`unstable` holds the steps that are known to vary from run to run."""
    source, memory = SourceCode(trace), RecordedMemory(trace, old)
    for divergence in old.scan(r.Divergence):
        new.put(divergence)
    for verdict in old.scan(r.Verdict):
        differing = carry_pages(memory, old, verdict.id, new) if verdict.verdict != "identical" else {}
        detail = verdict.detail or {}
        if (
            criteria
            and differing
            and verdict.verdict in ("close", "different")
            and not detail.get("beside_memory")
        ):
            step = trace.get(r.Step, verdict.id)
            recorded = RecordedMemory(trace)
            moments = (recorded, (step.first or step.id) - 1), (recorded, step.id), (memory, step.id)
            sides = Sides(*(partial(side.pages_at, moment) for side, moment in moments))
            found = judge(_ranges(source, step, detail, differing, criteria), differing, sides)
            verdict = verdict._replace(
                verdict=found.verdict, reason=found.reason, detail=detail | found.detail
            )
        if verdict.verdict == "different" and verdict.id in unstable and not detail.get("patched"):
            verdict = verdict._replace(verdict="unstable", reason=f"native runs differ too; {verdict.reason}")
        new.put(verdict)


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


def _ranges(
    source: SourceCode, step: r.Step, detail: r.Json, differing: dict[int, Pages], criteria: Criteria
) -> list[Range]:
    trace = source.trace
    if step.kind == "library":
        with trace.reading():
            outputs = [Output(**fields) for fields in detail.get("declared", ())]
            return library_ranges(
                outputs, AddressBook(trace.live(r.Allocation, step.id, step.process)), criteria
            )
    ends = {allocation: int(pages[-1]) + 1 for allocation, pages in differing.items()}
    for write in trace.writes_of(step.id):
        if write.allocation in ends:
            ends[write.allocation] = max(ends[write.allocation], write.first_page + write.page_count)
    allocations = [trace.get(r.Allocation, allocation) for allocation in ends]
    return [
        found
        for allocation in allocations
        for found in launch_ranges(
            source, [step], allocation, min(allocation.size, ends[allocation.id] * PAGE_SIZE), criteria
        )
    ]
