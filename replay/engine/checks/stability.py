"""Telling a difference that thread order makes from one that a fault makes.

The operation is run again: simply again on NVIDIA's own driver, and for any other device under several
schedules on the CPU. That its output varies is not enough, or any fault in a kernel with an atomic would be
passed. The elements that are wrong must be the ones that vary, and by about as much.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import Array
from zluda_trace.replay.compare.judge import Judgement, Pages, elements_on, pieces
from zluda_trace.replay.compare.outputs import Range
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.replay.engine.options import Options
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.translate.errors import KernelFault

RUNS_ON_A_DIFFERENCE = 4
_SCHEDULES = "thread schedules on the CPU"
_SPREAD_FACTOR = 16
"""A few runs show only part of the spread that all orders have."""


@dataclass
class _Watched:
    """A piece of a wrong range, and what each run left there."""

    found: Range
    pages: Pages
    whole: bool
    indices: NDArray[np.int64]
    recorded: Array
    replayed: Array
    runs: list[Array] = field(default_factory=list)

    def explained(self) -> bool:
        if not len(wrong := self.found.wrong(self.indices, self.recorded, self.replayed)):
            return True
        patterns = np.stack([elements.bits(run) for run in self.runs])
        varies = (patterns != patterns[0]).any(axis=0)
        if self.whole and varies.any() and (np.sort(patterns) == np.sort(patterns[0])).all():
            # Only the order varies, as in a list that threads append to: the values must be as recorded.
            return not len(self.found.wrong(self.indices, np.sort(self.recorded), np.sort(self.replayed)))
        if varies[wrong].mean() < 0.5:
            return False
        with np.errstate(invalid="ignore"):
            spread = np.ptp(np.stack([elements.as_float64(run[wrong]) for run in self.runs]), axis=0).max()
        error = elements.errors(self.recorded[wrong], self.replayed[wrong])[0].max()
        return not elements.is_float(self.recorded) or bool(error <= _SPREAD_FACTOR * spread)


def review(
    runner: OperationRunner, first: Run, judgement: Judgement, options: Options, cpu: CpuCrossCheck
) -> None:
    """Run the operation again where that can tell more, and amend the judgement."""
    info = runner.device.info
    on_cpu, native = info.backend == "cpu", info.runs_binaries and options.device.driver is None
    suspicious = judgement.verdict == "different" and not judgement.detail.get("beside_memory")
    if not (suspicious or options.repeat > 1) or (on_cpu and first.library) or runner.operation.last.status:
        return
    if not runner.can_undo(first):
        if options.repeat > 1:
            judgement.hint("it was not repeated: the trace lacks the memory that it started from")
        return
    watched = _watch(runner, first, options) if suspicious else []
    count = max(options.repeat, RUNS_ON_A_DIFFERENCE if suspicious else 1)
    # A patch may itself bring in a race, which is then its fault: it is the recorded kernel that must vary.
    patched = runner.patched
    try:
        if not (on_cpu or native):
            if (found := len(_outcomes(runner, first, options.repeat, [], patched=True))) > 1:
                judgement.hint(f"{options.repeat} runs on this device give {found} different results")
        elif (found := len(_outcomes(runner, None if patched else first, count, watched))) > 1:
            _mark_unstable(judgement, watched, f"{count} {_SCHEDULES if on_cpu else 'native runs'}", found)
        if patched and (on_cpu or native):
            runner.run()  # With hashes only, the next operation starts from what this one leaves.
    except (Untranslated, KernelFault) as error:
        if isinstance(error, KernelFault) and error.device_lost:
            raise
        judgement.hint(f"running it again failed: {error}")
    if suspicious and not (on_cpu or native) and (second := cpu.with_all_memory(runner)):
        _review_on_cpu(second, judgement, watched, options)
        if judgement.verdict == "different":
            cpu.settled.add(runner.kernels[-1].id)


def _review_on_cpu(
    runner: OperationRunner, judgement: Judgement, watched: list[_Watched], options: Options
) -> None:
    with suppress(Untranslated, KernelFault):
        if not runner.can_undo(first := runner.run(patched=False)):
            return
        matches = runner.judge(first, options.criteria).matches
        if (found := len(_outcomes(runner, first, RUNS_ON_A_DIFFERENCE, watched))) > 1:
            _mark_unstable(judgement, watched, f"{RUNS_ON_A_DIFFERENCE} {_SCHEDULES}", found)
        elif matches:
            judgement.hint("on the CPU the recorded kernel gives what was recorded, under each schedule")


def _outcomes(
    runner: OperationRunner, first: Run | None, count: int, watched: list[_Watched], *, patched: bool = False
) -> set[int]:
    """Of so many runs. `first` is the one that the device has just made, if that counts."""
    outcomes = set()
    for number in range(count):
        run = first if first and not number else runner.run(patched=patched, schedule=number)
        outcomes.add(runner.fingerprint(run))
        for piece in watched:
            piece.runs.append(elements_on(piece.found, piece.pages, runner.sides.replayed)[1][0])
    return outcomes


def _mark_unstable(judgement: Judgement, watched: list[_Watched], runs: str, results: int) -> None:
    finding = f"{runs} give {results} different results"
    if judgement.verdict != "different" or (watched and all(piece.explained() for piece in watched)):
        judgement.amend("unstable", "; ".join(filter(None, (finding, judgement.reason))))
    else:
        judgement.hint(finding)


def _watch(runner: OperationRunner, run: Run, options: Options) -> list[_Watched]:
    watched = []
    for found in runner.ranges(run, options.criteria):
        touched = list(pieces(found, run.touched.get(found.allocation.id)))
        differing = next(pieces(found, run.differing.get(found.allocation.id)), None)
        if differing is not None:
            pages = touched[0] if len(touched) == 1 else differing
            try:
                indices, values = elements_on(found, pages, runner.sides.recorded, runner.sides.replayed)
            except NotCaptured:
                return []
            watched.append(_Watched(found, pages, len(touched) == 1, indices, values[0], values[1]))
    return watched
