"""Running a launch again on the CPU, whichever device the replay is on. All checks do that here."""

from collections.abc import Callable, Hashable

from zluda_trace.common.worker import tell
from zluda_trace.replay.engine.checks.relocated_device import Relocate, RelocatedDevice
from zluda_trace.replay.engine.device.replay_device import ReplayDevice
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.messages import Attempt
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import DeviceUnavailable

MOST_LIVE_BYTES = 2 << 30
MOST_SECONDS = 10.0
_MEMORY_SHARE = 0.25
"""Of the machine's memory, for each copy of what a launch reaches."""


def _open_cpu() -> Device:
    return open_device(DeviceChoice("cpu"))


class _CpuRunner(OperationRunner):
    def _announce(self, seconds: float, compiling: int | None = None) -> None:
        """If the worker does not survive this, the replay's device is not to blame."""
        tell(Attempt(tuple(row._replace(verdict="unchecked") for row in self._rows), seconds))


class CpuCrossCheck:
    def __init__(self) -> None:
        self.settled: set[int] = set()
        """Kernels to ask no more about: a translator's fault shows in every launch, and one is enough."""
        self._devices: dict[Hashable, ReplayDevice] = {}

    def with_all_memory(self, runner: OperationRunner) -> OperationRunner | None:
        """The same launch on the CPU, unless that would cost too much or has told all that it can."""
        if not runner.kernels:
            return None
        if runner.device.info.backend == "cpu":
            return runner
        if runner.kernels[-1].id in self.settled or sum(a.size for a in runner.memory.live) > MOST_LIVE_BYTES:
            return None
        return self._runner(runner, set(runner.memory.buffers), min(runner.timeout, MOST_SECONDS))

    def with_its_reach(self, runner: OperationRunner, relocate: Relocate | None) -> OperationRunner | None:
        """The same launch with only the memory that it reaches: relocated, or at the recorded addresses."""
        held = {buffer.allocation.id for buffer in runner.reach}
        return self._runner(runner, held, runner.timeout, relocate)

    def under_sanitizer(self, runner: OperationRunner) -> OperationRunner | None:
        """The same launch on a `CheckingDevice`, with all memory unless that is too much."""
        from zluda_trace.translate.devices.cpu.checking import CheckingDevice

        is_small = sum(allocation.size for allocation in runner.memory.live) <= MOST_LIVE_BYTES
        held = set(runner.memory.buffers) if is_small else {b.allocation.id for b in runner.reach}
        return self._runner(runner, held, min(runner.timeout, MOST_SECONDS), make=CheckingDevice)

    def _runner(
        self,
        runner: OperationRunner,
        held: set[int],
        timeout: float,
        relocate: Relocate | None = None,
        make: Callable[[], Device] = _open_cpu,
    ) -> OperationRunner | None:
        first, operation = runner.replay_device, runner.operation
        if (key := (make, relocate)) not in self._devices:
            try:
                device = make()
            except DeviceUnavailable:
                return None
            device = RelocatedDevice(device, relocate) if relocate else device
            self._devices[key] = ReplayDevice(first.source, device, first.process, first.memory.step)
        cpu = self._devices[key]
        if (
            sum(a.size for a in first.memory.live if a.id in held)
            > _MEMORY_SHARE * cpu.device.info.memory_bytes
        ):
            return None
        cpu.memory.advance(operation.first - 1)
        cpu.memory.hold_only(held)
        return _CpuRunner(cpu, operation, timeout)
