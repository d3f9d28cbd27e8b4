"""Telling whether a launch that diverges has a bug of its own, which would clear the device."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding, fold
from zluda_trace.replay.engine.device.runner import OperationRunner

_LAUNCHES_OF_A_KERNEL = 3
"""A device's fault shows in every launch, and examining them all would make a replay slow."""
_MOST_FINDINGS = 4


class ProgramCheck:
    def __init__(self, cpu: CpuCrossCheck) -> None:
        self._cpu = cpu
        self._examined = Counter[int]()
        self._found: dict[int, list[Finding]] = {}

    def review(self, runner: OperationRunner, judgement: Judgement) -> None:
        """It is the recorded kernel that is examined, whatever the patch."""
        if judgement.verdict not in ("different", "unstable") or len(runner.kernels) != 1:
            return
        kernel = runner.kernels[0].id
        self._examined[kernel] += 1
        if self._examined[kernel] > _LAUNCHES_OF_A_KERNEL:
            for earlier in self._found.get(kernel, [])[:1]:
                judgement.hint(
                    f"the program is at fault in call {earlier.side.call} of this kernel: {earlier}"
                )
        elif findings := self._examine(runner)[:_MOST_FINDINGS]:
            self._found[kernel] = findings
            judgement.hint(*(f"the program is at fault: {finding}" for finding in findings))
            judgement.detail["findings"] = [_without_paths(finding).to_json() for finding in findings]

    def _examine(self, runner: OperationRunner) -> list[Finding]:
        """A replay restores what unwritten global memory held, so that cannot be why a launch differs."""
        from zluda_trace.replay.engine.checks.sanitizer.launch import LaunchSanitizer, joined_allocations
        from zluda_trace.replay.engine.checks.sanitizer.written import WrittenBytes

        folded: dict[Hashable, Finding] = {}
        try:
            checked = self._cpu.under_sanitizer(runner)
            if checked and checked.inputs_known:
                written, joined = WrittenBytes(checked.memory), joined_allocations(runner.trace)
                for finding in LaunchSanitizer(checked, written, joined).examine().findings:
                    fold(folded, finding)
        except Untranslated:
            return []
        return list(folded.values())


def _without_paths(finding: Finding) -> Finding:
    """A result may be shared."""
    other = finding.other and replace(finding.other, file=None)
    return replace(finding, side=replace(finding.side, file=None), other=other)
