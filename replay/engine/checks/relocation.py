"""A driver is never blamed for addresses that differ from the recorded ones.

A CUDA driver places a module's variables and functions itself, and one without the virtual-memory calls
places everything. We rewrite the plain pointers among a launch's parameters, and no scan could find all the
others: they may be in memory, unaligned, split, encoded, or an offset from another allocation, and a kernel
may store them. So we experiment. The CPU runs the launch with memory where the driver has it, and the same
parameters. If that goes wrong where the recorded addresses do not, a sound driver would go wrong too, and
the launch is beyond judging. So is one that diverges where anything was moved, and that the CPU cannot run.

That is done for every launch that diverges, and beforehand for a kernel that looks as if it would follow a
stale pointer, so that the driver is not given one.
"""

from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.relocated_device import Relocate
from zluda_trace.replay.engine.device.replay_device import ReplayDevice
from zluda_trace.replay.engine.device.runner import OperationRunner, printed_words
from zluda_trace.tracer.format import records as r
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.errors import DeviceError, KernelFault

_DEPENDS = "beyond judging: it depends on the recorded addresses, and this driver has others"
_MAY_DEPEND = "beyond judging: it may depend on the recorded addresses, and the CPU cannot run it to tell"
_ELSEWHERE = 1 << 46
"""Flipping this bit of a variable's address stands for the driver's choice."""
_NEAR = 1 << 32
"""A number that is so near an allocation may be a pointer that the kernel brings back into it."""


_Output = tuple[int, list[bytes]]
"""The fingerprint of memory, and the printed words."""


class _Finding(Enum):
    HARMLESS = auto()
    DIFFERS = auto()
    FAULTS = auto()
    UNKNOWN = auto()


class RelocationCheck:
    def __init__(self, replay_device: ReplayDevice, criteria: Criteria, cpu: CpuCrossCheck) -> None:
        self.device_corrupt = False
        """The driver has run a kernel that may have written anywhere: the replay needs a new process."""
        self._replay_device, self._criteria, self._cpu = replay_device, criteria, cpu
        self._device = device if isinstance(device := replay_device.device, CudaDevice) else None
        self._cleared: set[int] = set()
        """The kernels that are not asked about beforehand again."""
        self._too_slow: set[int] = set()

    def before_run(self, runner: OperationRunner) -> Judgement | None:
        """The verdict on a launch that must not be run. Raises `Untranslated`."""
        kernels = {kernel.id for kernel in runner.kernels}
        if not self._relocated or kernels <= self._cleared or not self._may_follow_stale_pointer(runner):
            return None
        runner.compile()
        if self._experiment(runner) is _Finding.FAULTS:
            return Judgement("unchecked", _DEPENDS, {"relocation": True})
        self._cleared |= kernels
        return None

    def review(self, runner: OperationRunner, judgement: Judgement) -> None:
        """Amend the verdict on a launch that was run."""
        kernels = runner.kernels
        if not judgement.diverges or not kernels or not self._device:
            return
        if self._device.info.runs_binaries and any(map(self._uses_function_addresses, kernels)):
            cause = "beyond judging: it uses the addresses of functions, which the driver chooses"
            self.device_corrupt = self._relocated
        elif not (self._relocated or self._has_relocated_variables(kernels)):
            return
        elif (finding := self._experiment(runner)) is _Finding.UNKNOWN:
            cause = f"{_MAY_DEPEND}: {judgement.reason}"
            self.device_corrupt = self._relocated and self._may_follow_stale_pointer(runner)
        elif finding is _Finding.HARMLESS:
            return
        else:
            cause = _DEPENDS
            if self._relocated and finding is _Finding.FAULTS:
                self.device_corrupt = True
                self._cleared -= {kernel.id for kernel in kernels}
        judgement.amend("unchecked", cause)
        judgement.detail = {"relocation": True}

    @property
    def _relocated(self) -> bool:
        return bool(self._device and self._device.relocated)

    def _has_relocated_variables(self, kernels: Iterable[r.Kernel]) -> bool:
        runs_binaries = self._replay_device.device.info.runs_binaries
        return runs_binaries and any(self._replay_device.variables(kernel.module) for kernel in kernels)

    def _relocate(self, word: int) -> int:
        assert self._device
        if (relocated := self._device.moved(word)) != word or not self._device.info.runs_binaries:
            return relocated
        allocation = self._replay_device.memory.live.find(word)
        return word ^ _ELSEWHERE if allocation and allocation.module is not None else word

    def _experiment(self, runner: OperationRunner) -> _Finding:
        kernels, last = {kernel.id for kernel in runner.kernels}, runner.operation.last
        if kernels & self._too_slow:
            return _Finding.UNKNOWN
        try:
            if (relocated := self._outcome(runner, self._relocate)) is None:
                return _Finding.HARMLESS
            recorded = self._outcome(runner, None)
        except (Untranslated, DeviceError):
            return _Finding.UNKNOWN
        if not isinstance(relocated, KernelFault):
            return _Finding.HARMLESS if relocated == recorded else _Finding.DIFFERS
        if not (isinstance(recorded, KernelFault) and recorded.kind == relocated.kind):
            return _Finding.FAULTS
        failed_when_recorded = last.status or not last.captured
        if failed_when_recorded or runner.patched:
            return _Finding.HARMLESS
        if relocated.kind == "timeout":
            self._too_slow |= kernels
        return _Finding.UNKNOWN

    def _outcome(self, runner: OperationRunner, relocate: Relocate | None) -> KernelFault | _Output | None:
        """What the launch comes to on the CPU. None if that is what was recorded."""
        if not (second := self._cpu.with_its_reach(runner, relocate)) or not second.inputs_known:
            raise Untranslated("the CPU cannot be given its inputs")
        try:
            run = second.run()
        except KernelFault as fault:
            return fault
        if second.judge(run, self._criteria).matches:
            return None
        return second.fingerprint(run), printed_words(run.printed)

    def _may_follow_stale_pointer(self, runner: OperationRunner) -> bool:
        if any(self._replay_device.source.traits(kernel).chases_pointers for kernel in runner.kernels):
            return True
        launches = (runner.trace.get(r.Launch, step.launch) for step in runner.operation.steps)
        return any(self._has_odd_pointer(launch.params) for launch in launches)

    def _has_odd_pointer(self, params: bytes) -> bool:
        """One that is unaligned, or outside its allocation."""
        live = self._replay_device.memory.live
        if len(params) < 8 or not live:
            return False
        words = np.ndarray((len(params) - 7,), np.uint64, params, strides=(1,))
        first, last = live[0], live[-1]
        near = (words > max(first.address - _NEAR, _NEAR)) & (words < last.address + last.size + _NEAR)
        return any(bool(live.find(int(words[offset]))) == bool(offset % 8) for offset in np.flatnonzero(near))

    def _uses_function_addresses(self, kernel: r.Kernel) -> bool:
        try:
            source = self._replay_device.source.current(kernel)
        except Untranslated:
            return False
        return any(
            any(isinstance(operand, ptx.FunctionRef) for operand in instruction.operands)
            != (instruction.opcode == "call")
            for instruction in ptx.reach(source.module, source.function).instructions
        )
