"""The checks that each judgement goes through, in their order. Each may amend the verdict or add a hint."""

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.engine.checks import recording_gaps, stability
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.ptx_target import PtxTargetCheck
from zluda_trace.replay.engine.checks.relocation import RelocationCheck
from zluda_trace.replay.engine.checks.sanitizer.review import ProgramCheck
from zluda_trace.replay.engine.checks.uninitialised import UninitialisedCheck
from zluda_trace.replay.engine.device.replay_device import ReplayDevice
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.steps import names_of
from zluda_trace.translate.errors import KernelFault

NEVER_ENDED = "it had not ended when the recording did"
NO_INPUTS = "the trace does not hold all of its inputs"


class Review:
    def __init__(self, replay_device: ReplayDevice, options: Options) -> None:
        self._options = options
        self._cpu = CpuCrossCheck()
        self._program = ProgramCheck(self._cpu)
        self.relocation = RelocationCheck(replay_device, options.criteria, self._cpu)
        self.uninitialised = UninitialisedCheck(replay_device.memory) if options.poison else None
        self.ptx_target = PtxTargetCheck(replay_device.source)

    def after_run(self, runner: OperationRunner, run: Run, judgement: Judgement) -> None:
        options = self._options
        recording_gaps.review_difference(runner, run, judgement, options.criteria)
        if not options.chained:
            stability.review(runner, run, judgement, options, self._cpu)
        if self.uninitialised:
            self.uninitialised.review(runner, run, judgement, options.criteria)
        self.relocation.review(runner, judgement)
        recording_gaps.review_unknown_inputs(runner, judgement, self._cpu)
        if not options.chained:
            self._program.review(runner, judgement)

    def after_fault(self, runner: OperationRunner, fault: KernelFault) -> Judgement:
        operation = runner.operation
        cause = str(fault).removeprefix(f"{names_of(runner.trace, operation.last)[0]}, ")
        if not runner.inputs_known:
            return Judgement("unchecked", f"{NO_INPUTS}, and without them: {cause}")
        if fault.kind in ("timeout", "deadlock") and (operation.last.detail or {}).get("overlapped"):
            return Judgement("unchecked", "it waits for the host or for other work, which a replay lacks")
        place = {key: getattr(fault, key) for key in ("kind", "line", "block", "thread", "address")}
        judgement = Judgement("faulted", cause, {"fault": place})
        if fault.kind == "timeout" and fault.device_lost:
            self._locate_hang(runner, judgement)
        if status := operation.last.status:
            judgement.hint(f"it failed when it was recorded too, with CUDA error {status}")
        elif operation.never_ended(runner.trace):
            judgement.hint(NEVER_ENDED)
        recording_gaps.review_fault(runner.trace, operation.steps, judgement, fault.kind)
        self.relocation.review(runner, judgement)
        recording_gaps.review_unknown_inputs(runner, judgement, self._cpu)
        return judgement

    def _locate_hang(self, runner: OperationRunner, judgement: Judgement) -> None:
        """A GPU cannot tell where a kernel spins."""
        try:
            if second := self._cpu.with_all_memory(runner):
                second.run()
        except KernelFault as fault:
            if fault.kind in ("timeout", "deadlock") and fault.line:
                judgement.hint(f"it does not end on the CPU either: {fault}")
        except Untranslated:
            pass
