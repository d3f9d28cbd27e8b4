"""The CPU device as a second opinion on a launch that differs, whichever device the replay is on."""

from functools import cached_property

from zluda_trace.replay.engine.device.replay_device import Stage, open_for
from zluda_trace.replay.engine.device.runner import Trial
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable

MOST_BYTES = 2 << 30
"""Beside another device, the CPU must hold a copy of all live memory."""
MOST_SECONDS = 10.0


class Witness:
    def __init__(self, stage: Stage) -> None:
        self._first = stage
        self._dismissed: set[int] = set()

    def trial_like(self, trial: Trial) -> Trial | None:
        """The same operation on the CPU, unless that would cost too much or has told all that it can."""
        if trial.operation.work:
            return None
        if self._first.device.info.backend == "cpu":
            return trial
        live = sum(buffer.allocation.size for buffer in trial.mirror.buffers.values())
        if self.is_dismissed(trial) or live > MOST_BYTES or not self._stage:
            return None
        return Trial(self._stage, trial.operation, min(trial.timeout, MOST_SECONDS))

    def dismiss(self, trial: Trial) -> None:
        """A translator's fault shows in every launch of a kernel, and asking about one of them is enough."""
        self._dismissed.add(self._kernel(trial))

    def is_dismissed(self, trial: Trial) -> bool:
        return self._kernel(trial) in self._dismissed

    def _kernel(self, trial: Trial) -> int:
        return trial.trace.kernel_of(trial.operation.last).id

    @cached_property
    def _stage(self) -> Stage | None:
        first = self._first
        try:
            device = open_for(first.trace, first.process, DeviceChoice("cpu"))
        except DeviceUnavailable:
            return None
        return Stage(first.source, device, first.process, first.mirror.step)
