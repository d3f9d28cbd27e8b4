"""Examining one launch on a `CheckingDevice`.

Correct code often loads bytes that nothing wrote, and throws them away. So such a load is a finding only if
the launch gives another result when those bytes read as something else. Registers are tried likewise.

A launch is first run on all cores, with each block checked alone. If that cannot tell, or if the
blocks' timing may have had a part in a finding, it is run again on one core, in a fixed order.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.engine.checks import recording_gaps
from zluda_trace.replay.engine.checks.ptx_target import PtxTargetCheck
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding
from zluda_trace.replay.engine.checks.sanitizer.unwritten_registers import find_unwritten
from zluda_trace.replay.engine.checks.sanitizer.wording import Wording
from zluda_trace.replay.engine.checks.sanitizer.written import Marks, WrittenBytes
from zluda_trace.replay.engine.device.runner import OperationRunner, Run, Variant, printed_words
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import consecutive
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices.cpu import checking_heap
from zluda_trace.translate.devices.cpu.checking import (
    PROBLEMS,
    CheckingDevice,
    Races,
    Report,
    Seen,
    Watch,
    Watching,
)
from zluda_trace.translate.devices.cpu.memory import CHOSEN
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.targets.cpu.checking import LINE_SHIFT

_POISONS = (0xFF, 0x7B)
"""NaN and -1, which a maximum ignores; and a large number of every type."""
_NO_RERUN = "the trace lacks the memory that it started from"


class _Unrepeatable(Exception):
    """The launch cannot be tried again. The message says why."""


@dataclass
class Examination:
    findings: list[Finding] = field(default_factory=list)
    unexamined: list[str] = field(default_factory=list)
    """What was left out, and why."""
    seen: Seen = field(default_factory=Seen)
    leaks: list[Finding] = field(default_factory=list)
    """What it has taken from the device's heap, and left for a later launch to free."""


@dataclass(frozen=True)
class _Trial:
    result: Hashable
    seen: Seen
    run: Run | None
    fault: KernelFault | None
    marks: list[tuple[Span, Marks]]
    watching: Watching


def joined_allocations(trace: Trace) -> set[int]:
    """Those that may be pieces of a larger range, which one pointer reaches all of."""
    rows = trace.query_sql(
        "SELECT allocations.id FROM allocations JOIN steps ON steps.id = born JOIN calls ON calls.id = call "
        "JOIN functions ON functions.id = function "
        "WHERE functions.name NOT GLOB 'cuMemAlloc*' AND allocations.kind != 'global'"
    )
    return {number for (number,) in rows}


class LaunchSanitizer:
    def __init__(self, runner: OperationRunner, written: WrittenBytes, joined: Collection[int]) -> None:
        """`joined` are the allocations that may be pieces of larger ranges."""
        assert isinstance(runner.device, CheckingDevice)
        self._runner, self._device, self._written = runner, runner.device, written
        self._wording = Wording(runner, runner.device.heap)
        self._is_as_first_run = True
        self._joined = joined
        self._watched = {write.allocation for write in runner.operation.recorded_writes(runner.trace)}

    def examine(self, contended: Collection[int] | None = None) -> Examination:
        """Leaves in `written` what the launch wrote. Raises `Untranslated`.

        With `contended`, it gives the stretches of its stores, and of its loads from those allocations.
        """
        runner, found, with_stretches = self._runner, None, contended is not None
        self._watched.update(contended or ())
        kind = runner.kernels[0].id, runner.trace.get(r.Launch, runner.operation.last.launch).grid
        if kind not in self._device.needs_one_core and runner.can_undo_recorded():
            first = self._first_run(Watching((), Races.IN_BLOCK, True, with_stretches))
            found = self._judge_blocks(first)
        if not found:
            self._device.needs_one_core.add(kind)
            first = self._first_run(Watching(with_stretches=with_stretches))
            found = self._judge(first)
        self._keep_written(first)
        return found

    def _watches(self) -> list[Watch]:
        buffers, marks = self._runner.memory.buffers, self._written.marks
        return [
            Watch(buffers[n].allocation.address, marks.get(n), n in self._watched, n in self._joined)
            for n in buffers.keys() & {*self._watched, *marks, *self._joined}
        ]

    def _first_run(self, watching: Watching) -> _Trial:
        """The recording does not show a store of the value that was there."""
        first = self._try(replace(watching, watches=self._watches()))
        if first.seen.missed and not first.seen.entangled:
            if first.run and not self._runner.can_undo(first.run):
                return first
            live = self._runner.memory.live
            self._watched |= {each.id for span in first.seen.written for each in live.overlapping(*span)}
            first = self._try(replace(watching, watches=self._watches()))
        return first

    def _judge_blocks(self, first: _Trial) -> Examination | None:
        """None if only a run on one core can tell."""
        if first.seen.entangled and first.run and not self._runner.can_undo(first.run):
            return Examination(unexamined=[f"how its blocks work together: {_NO_RERUN}"], seen=first.seen)
        if first.seen.entangled or first.seen.exhausted or (first.fault and first.fault.kind != "timeout"):
            return None
        found = self._judge(first)
        may_be_timing = first.seen.exchanged and not first.fault and (found.findings or found.unexamined)
        return None if may_be_timing else found

    def _judge(self, first: _Trial) -> Examination:
        repeatable = first.run is not None and self._runner.can_undo(first.run)
        self._is_as_first_run = True
        found = Examination(seen=first.seen)
        unwritten = [report for report in first.seen.reports if PROBLEMS[report.problem] == "unwritten"]
        others = (report for report in first.seen.reports if report not in unwritten)
        found.findings += filter(None, map(self._wording.finding, others))
        if first.seen.exhausted:
            found.unexamined.append("it does too much for all of its races to be looked for in this memory")
        if first.seen.missed:
            found.unexamined.append(f"races on memory that it leaves as it was: {_NO_RERUN}")
        if first.fault:
            self._note_fault(first.fault, found)
        else:
            found.leaks = [*map(self._wording.leak, first.seen.unfreed)]
            self._try_unwritten(first, repeatable, unwritten, found)
        if found.findings:
            self._excuse(found, as_recorded=first.run is not None and not first.run.differing)
        return found

    def _keep_written(self, first: _Trial) -> None:
        """Where this run did not go as recorded, the recorded one may have written other bytes."""
        for span, marks in first.marks:
            self._written.write(span, marks)
        if not first.run:
            self._written.drop(buffer.allocation.id for buffer in self._runner.reach)
            return
        for number, pages in first.run.differing.items():
            for stretch in consecutive(pages):
                self._written.write(self._runner.memory.buffers[number].span(*stretch))

    def _try(self, watching: Watching, text: str | None = None) -> _Trial:
        runner = self._runner
        self._device.watching = watching
        try:
            run = runner.run(patched=False, variant=Variant(text) if text else None)
        except KernelFault as fault:
            self._written.take_back(self._device.seen.written)
            return _Trial((fault.kind, fault.line), self._device.seen, None, fault, [], watching)
        seen = self._device.seen
        wrong = frozenset(
            each.here.site for each in seen.reports if PROBLEMS[each.problem] in ("outside", "unaligned")
        )
        result = runner.fingerprint(run), tuple(printed_words(run.printed)), wrong
        return _Trial(result, seen, run, None, self._written.take_back(seen.written), watching)

    def _note_fault(self, fault: KernelFault, found: Examination) -> None:
        kind = {"deadlock": "barrier", "out-of-bounds": "out-of-bounds"}.get(fault.kind)
        if not kind or fault.address is not None:  # Such an access is among the reports.
            found.unexamined.append(f"it did not run to its end: {fault}")
            return
        side = self._wording.places.at_line(fault.line, "barrier" if kind == "barrier" else "call")
        message = str(fault).partition(": ")[2]
        found.findings.append(Finding(kind, message, replace(side, block=fault.block, thread=fault.thread)))

    def _try_unwritten(
        self, first: _Trial, repeatable: bool, reports: Sequence[Report], found: Examination
    ) -> None:
        """A load that races with the store that it needs is left to that finding."""
        runner, usual = self._runner, replace(first.watching, races=Races.NOWHERE, with_stretches=False)
        raced = {side.line for f in found.findings if f.kind == "race" for side in (f.side, f.other) if side}
        reports = [report for report in reports if report.here.site >> LINE_SHIFT not in raced]
        is_steady: bool | None = None

        def changes_result(watching: Watching, text: str | None = None) -> bool:
            nonlocal is_steady
            if not repeatable:
                raise _Unrepeatable(_NO_RERUN)
            self._is_as_first_run = self._try(watching, text).result == first.result
            if not self._is_as_first_run and is_steady is None:
                is_steady = self._try(usual).result == first.result
            if is_steady is False:
                raise _Unrepeatable("its result changes from run to run")
            return not self._is_as_first_run

        def deciding(suspects: Sequence[Report]) -> list[Report]:
            lines = [report.here.site >> LINE_SHIFT for report in suspects]
            if not lines or not any(
                changes_result(replace(usual, poisoned=lines, poison=p)) for p in _POISONS
            ):
                return []
            half = len(suspects) // 2
            return (half and deciding(suspects[:half]) + deciding(suspects[half:])) or list(suspects)

        try:
            found.findings += filter(None, map(self._wording.finding, deciding(reports)))
            code = runner.source.recorded(runner.kernels[0])
            if register := find_unwritten(code, lambda text: changes_result(usual, text)):
                side = self._wording.places.at_line(register.line, "read")
                found.findings.append(Finding("uninitialised", register.sentence, side, space="register"))
        except _Unrepeatable as reason:
            found.unexamined.append(f"whether values that nothing wrote decide its result: {reason}")
        if not self._is_as_first_run:
            self._try(usual)  # With hashes only, the next launch starts from what this one leaves.

    def _excuse(self, found: Examination, as_recorded: bool) -> None:
        """Findings prove nothing if the trace lacks memory that the launch uses, or the code that ran."""
        runner, judgement = self._runner, Judgement("faulted", str(found.findings[0]))
        for finding in found.findings:
            if finding.kind == "out-of-bounds" and not checking_heap.holds(finding.address or 0):
                address = finding.address if finding.space == "global" else None
                if runner.trace.meta.get("backend") == "cpu" and (address or 0) not in CHOSEN:
                    address = None  # Only its heap is missing from the trace of a run there.
                judgement.detail["fault"] = {"address": address}
                recording_gaps.review_fault(runner.trace, runner.operation.steps, judgement, finding.kind)
        if not as_recorded:
            PtxTargetCheck(runner.source).review(runner.kernels[0], judgement)
        if judgement.verdict == "unchecked":
            found.findings, found.unexamined = [], [*found.unexamined, judgement.reason]
