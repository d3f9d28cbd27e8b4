"""Examining one launch on a `CheckingDevice`.

Correct code often loads bytes that nothing wrote, and throws them away. So such a load is a finding only if
the launch gives another result when those bytes read as something else. Registers are tried likewise.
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
from zluda_trace.tracer.format.pages import consecutive
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices.cpu import checking_heap
from zluda_trace.translate.devices.cpu.checking import PROBLEMS, CheckingDevice, Report, Seen, Watch, Watching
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


@dataclass(frozen=True)
class _Trial:
    result: Hashable
    seen: Seen
    run: Run | None
    fault: KernelFault | None
    marks: list[tuple[Span, Marks]]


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
        changed = {write.allocation for write in runner.operation.recorded_writes(runner.trace)}
        buffers = runner.memory.buffers
        self._watches = [
            Watch(buffers[n].allocation.address, written.marks.get(n), n in changed, n in joined)
            for n in buffers.keys() & {*changed, *written.marks, *joined}
        ]

    def examine(self, with_stretches: bool = False) -> Examination:
        """Leaves in `written` what the launch wrote. Raises `Untranslated`."""
        first = self._try(Watching(self._watches, with_stretches))
        repeatable = first.run is not None and self._runner.can_undo(first.run)
        if first.seen.missed and (repeatable or first.fault):
            first = self._try(Watching(self._watches, everything=True))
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
            self._try_unwritten(first, repeatable, unwritten, found)
        if found.findings:
            self._excuse(found, as_recorded=first.run is not None and not first.run.differing)
        self._keep_written(first)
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
            self._written.take_back(Span(*span) for span in fault.written)
            return _Trial((fault.kind, fault.line), self._device.seen, None, fault, [])
        seen = self._device.seen
        wrong = frozenset(
            r.here.site for r in seen.reports if PROBLEMS[r.problem] in ("outside", "unaligned")
        )
        result = runner.fingerprint(run), tuple(printed_words(run.printed)), wrong
        return _Trial(result, seen, run, None, self._written.take_back(seen.written))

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
        runner, usual = self._runner, Watching(self._watches)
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
                judgement.detail["fault"] = {
                    "address": finding.address if finding.space == "global" else None
                }
                recording_gaps.review_fault(runner.trace, runner.operation.steps, judgement, finding.kind)
        if not as_recorded:
            PtxTargetCheck(runner.source).review(runner.kernels[0], judgement)
        if judgement.verdict == "unchecked":
            found.findings, found.unexamined = [], [*found.unexamined, judgement.reason]
