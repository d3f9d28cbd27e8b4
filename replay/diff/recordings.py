"""Two recordings of one program, compared as if the second were a replay of the first.

Their memory lies at other addresses, starts with other garbage, and holds other pointers. So an operation is
judged by the words that it changed on either side, and a pointer matches one to the same place.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from heapq import merge
from typing import TYPE_CHECKING

from zluda_trace.replay.analysis.tolerance import Tolerance
from zluda_trace.replay.compare.allocations import title_of
from zluda_trace.replay.compare.judge import Judgement, Sides, in_doubt, judge, worst
from zluda_trace.replay.compare.outputs import Criteria, Range, launch_ranges, library_ranges
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.diff.events import Event, paired_events
from zluda_trace.replay.diff.live import LiveByProcess
from zluda_trace.replay.diff.overlay import Overlay
from zluda_trace.replay.diff.recorded_calls import call_differences, paired_threads
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.replay.steps import blank_verdict
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace

if TYPE_CHECKING:
    from zluda_trace.replay.diff.references import Reference, References

LIBRARY_TOLERANCE = {"float64": 2.0**-40, "float32": 2.0**-8, "float16": 2.0**-7, "bfloat16": 2.0**-5}
"""For a call that we have no reference for, and for what follows a close one. float32 allows for TF32."""
_LIBRARY_TYPES = {"R_64F": "float64", "C_64F": "float64", "R_16F": "float16", "R_16BF": "bfloat16"}
_LIBRARY_LETTERS = {"D": "float64", "Z": "float64", "H": "float16"}
_OUTPUT_NAMES = ("C", "D", "y", "Y", "odata", "result")


def compare_recordings(first: Trace, second: Trace, criteria: Criteria, result: ResultWriter) -> None:
    comparison = _Comparison(first, second, criteria, result)
    threads = list(paired_threads(first, second))
    pairs = (paired_events(first, second, *both) for both in threads)
    for ours, partner in merge(*pairs, key=lambda pair: pair[0].step.id):
        comparison.compare(ours, partner)
    for thread, other in threads:
        for divergence in call_differences(first, second, thread, other):
            result.put(divergence)


class _Comparison:
    def __init__(self, first: Trace, second: Trace, criteria: Criteria, result: ResultWriter) -> None:
        self.first, self.second = first, second
        self.ours, self.theirs = RecordedMemory(first), RecordedMemory(second)
        self.live = LiveByProcess(first), LiveByProcess(second)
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
        live = self.live[0].at(ours.step), self.live[1].at(theirs.step)
        view = Overlay((ours, theirs), (self.ours, self.theirs), live, self.result)
        differing, ends = {}, []
        for allocation, pages in view.touched():
            if len(wrong := view.differing(allocation, pages)):
                differing[allocation.id] = wrong
                ends.append((allocation, min(allocation.size, (int(pages[-1]) + 1) * PAGE_SIZE)))
        answers = ours.answers_unlike(theirs)
        reference = (
            self._reference(ours, theirs) if ours.step.kind == "library" and (ends or answers) else None
        )
        if reference:
            ranges = library_ranges(reference.outputs(), live[0], self.criteria)
        else:
            ranges = [found for allocation, end in ends for found in self._ranges(ours, allocation, end)]
            if ranges and self.carried and self.criteria.earned and not self._same_inputs(ours, view):
                ranges = list(map(self._with_carried, ranges))
        before, after = (partial(self.ours.pages_at, step) for step in (ours.before, ours.step.id))
        found = judge(ranges, differing, Sides(before, after, view.read))
        if found.verdict == "close" or in_doubt(found.detail):
            self.carried = max(self.carried, *map(_passed_on, ranges))
        if found.verdict == "different" and reference and self._both_may_be_right(reference, theirs):
            found.leave_unchecked("the call has several right answers, and each recording may hold one")
        found = worst(
            [found, *(self._judge_answer(reference, name, *both) for name, both in answers.items())]
        )
        if found.verdict == "identical" and view.unpaired:
            return Judgement("unchecked", f"allocation {view.unpaired} has no partner in the other recording")
        if found.verdict == "different" and view.lacking:
            return Judgement(
                "unchecked", "page hashes differ, which other addresses or old contents would explain"
            )
        return found

    @cached_property
    def _references(self) -> "tuple[References, References]":
        from zluda_trace.replay.diff.references import References

        return References(self.first), References(self.second)

    def _reference(self, ours: Event, theirs: Event) -> "Reference | None":
        if not (reference := self._references[0].of(ours.step, self.live[0].at(ours.step))):
            return None
        other = self._references[1].of(theirs.step, self.live[1].at(theirs.step)) if self.carried else None
        return reference.between(other, self.carried)

    def _both_may_be_right(self, ours: "Reference", theirs: Event) -> bool:
        if not (self.criteria.earned and ours.is_one_of_many()):
            return False
        other = self._references[1].of(theirs.step, self.live[1].at(theirs.step))
        return bool(other and other.is_one_of_many())

    def _judge_answer(
        self, reference: "Reference | None", name: str, ours: bytes, theirs: bytes
    ) -> Judgement:
        if not reference or name not in reference.answers or len(ours) != len(theirs):
            verdict = "different" if self.criteria.exact else "unchecked"
            return Judgement(verdict, f"{name} differs, and there is no reference to say how far it may")
        found = reference.compare_answer(name, ours, theirs, self.criteria)
        if found.verdict == "close":
            dtype = reference.answers[name].values.real.dtype.name
            self.carried = max(self.carried, LIBRARY_TOLERANCE.get(dtype, 0.0))
        return found

    def _same_inputs(self, event: Event, view: Overlay) -> bool:
        """Whether it is certain that no earlier difference flows into this launch."""
        if event.step.kind != "launch":
            return False
        return (
            self.source.traits(self.first.kernel_of(event.step)).reads_only_arguments
            and view.same_arguments()
        )

    def _ranges(self, event: Event, allocation: r.Allocation, end: int) -> list[Range]:
        if event.step.kind == "launch":
            return launch_ranges(self.source, [event.step], allocation, end, self.criteria)
        if event.step.kind == "upload":
            dtype = "uint8" if end % 4 else "float32" if self.carried else "uint32"
            name = title_of(allocation)
            return [Range(allocation, 0, end, dtype, name, Tolerance(guessed=True))]
        return list(self._library_ranges(event, allocation, end))

    def _with_carried(self, found: Range) -> Range:
        if found.tolerance.relative >= self.carried:
            return found
        return replace(found, tolerance=Tolerance.earned(self.carried, guessed=found.tolerance.guessed))

    def _library_ranges(self, event: Event, allocation: r.Allocation, end: int) -> Iterator[Range]:
        arguments, words = event.arguments(), event.words()
        named = str(arguments.get("Ctype", "")).removeprefix("CUDA_")
        letter = re.sub("^cu(blas|sparse|fftExec)", "", event.key)[:1]
        dtype = self.criteria.dtype or _LIBRARY_TYPES.get(named) or _LIBRARY_LETTERS.get(letter, "float32")
        tolerance = self.criteria.decide(Tolerance.earned(LIBRARY_TOLERANCE.get(dtype, 0.0), guessed=True))
        inside = {str(name): word - allocation.address for name, word in words.items()}
        inside = {name: at for name, at in inside.items() if 0 <= at < end and "work" not in name.lower()}
        if inside:
            name = min(inside, key=lambda name: (name not in _OUTPUT_NAMES, inside[name]))
            yield Range(allocation, inside[name], end - inside[name], dtype, name, tolerance)


def _passed_on(found: Range) -> float:
    """The tolerance that those who read this range need."""
    library = LIBRARY_TOLERANCE.get(found.dtype, 0.0) if found.layout else 0.0
    return max(found.tolerance.relative, library, *(relative for _, relative in found.tolerance.may_be))
