"""The CPU device as a second opinion on a launch that differs, whichever device the replay is on."""

from functools import cached_property

from zluda_trace.replay.engine.device.replay_device import ReplayDevice, open_for
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable

MOST_BYTES = 2 << 30
"""Beside another device, the CPU must hold a copy of all live memory."""
MOST_SECONDS = 10.0


class CpuCrossCheck:
    def __init__(self, replay_device: ReplayDevice) -> None:
        self._first = replay_device
        self._dismissed: set[int] = set()

    def runner_like(self, runner: OperationRunner) -> OperationRunner | None:
        """The same operation on the CPU, unless that would cost too much or has told all that it can."""
        if runner.operation.work:
            return None
        if self._first.device.info.backend == "cpu":
            return runner
        live = sum(buffer.allocation.size for buffer in runner.memory.buffers.values())
        if self.is_dismissed(runner) or live > MOST_BYTES or not self._replay_device:
            return None
        return OperationRunner(self._replay_device, runner.operation, min(runner.timeout, MOST_SECONDS))

    def dismiss(self, runner: OperationRunner) -> None:
        """A translator's fault shows in every launch of a kernel, and asking about one of them is enough."""
        self._dismissed.add(self._kernel(runner))

    def is_dismissed(self, runner: OperationRunner) -> bool:
        return self._kernel(runner) in self._dismissed

    def _kernel(self, runner: OperationRunner) -> int:
        return runner.trace.kernel_of(runner.operation.last).id

    @cached_property
    def _replay_device(self) -> ReplayDevice | None:
        first = self._first
        try:
            device = open_for(first.trace, first.process, DeviceChoice("cpu"))
        except DeviceUnavailable:
            return None
        return ReplayDevice(first.source, device, first.process, first.memory.step)
