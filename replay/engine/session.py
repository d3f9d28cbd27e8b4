"""The worker's side of a replay: one recorded process, step by step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.executor.interface import LibraryWork
from zluda_trace.executor.replayed import Replay
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Judgement
from zluda_trace.replay.compare.operations import blank_verdict, names_of
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.calls.foreign_replay import ForeignCallReplay
from zluda_trace.replay.engine.calls.forward.forwarder import SystemForwarder
from zluda_trace.replay.engine.checks import recording_gaps, stability
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.ptx_target import OtherPtx
from zluda_trace.replay.engine.checks.relocation import RelocationCheck
from zluda_trace.replay.engine.checks.uninitialised import UninitialisedCheck
from zluda_trace.replay.engine.device import transfers
from zluda_trace.replay.engine.device.conditions import UNJUDGED
from zluda_trace.replay.engine.device.replay_device import ReplayDevice, open_for
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.replay.engine.messages import DeviceLost, DifferingPages, Message, Opened, Reached
from zluda_trace.replay.engine.operations import Operation, starting_at
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import consecutive
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.errors import KernelFault

_PROGRESS_SECONDS = 0.1
_NEVER_ENDED = "it had not ended when the recording did"
_NO_INPUTS = "the trace does not hold all of its inputs"


@dataclass
class Plan:
    """One worker's task. After a worker's death the next one gets it again, with the rest filled in."""

    path: Path
    process: int
    options: Options
    done_call: int = 0
    done_step: int = 0
    fatal_calls: set[int] = field(default_factory=set)
    fatal_kernels: dict[int, str] = field(default_factory=dict)
    """Why compiling each of them killed a worker."""
    fatal_steps: dict[int, KernelFault] = field(default_factory=dict)
    """Operations that killed a worker, and that the next one is to judge without running them."""


def replay_process(plan: Plan) -> Iterator[Message]:
    with Trace(plan.path) as trace:
        device = open_for(trace, plan.process, plan.options.device)
        yield Opened(device.info)
        Session(trace, device, plan).run()
        yield Opened(device.info)


def _calls_for(trace: Trace, device: Device, plan: Plan) -> CallReplay:
    process, options, done, fatal = plan.process, plan.options, plan.done_call, plan.fatal_calls
    if not (device.info.runs_binaries or options.device.driver):
        return CallReplay(trace, process, Replay(), options, reported=done, fatal=fatal, risky=False)
    assert isinstance(device, CudaDevice)
    if options.device.driver:
        return ForeignCallReplay(trace, process, device, options, reported=done, fatal=fatal)
    return CallReplay(
        trace, process, SystemForwarder(device), options, reported=done, fatal=fatal, risky=True
    )


class Session:
    def __init__(self, trace: Trace, device: Device, plan: Plan) -> None:
        self.trace = trace
        self.plan = plan
        self.options = options = plan.options
        self.replay_device = ReplayDevice(
            SourceCode(trace, options.patch), device, plan.process, plan.done_step
        )
        self.memory = self.replay_device.memory
        self.calls = _calls_for(trace, device, plan)
        self.cpu = CpuCrossCheck(self.replay_device)
        self.relocation = RelocationCheck(self.replay_device, options.criteria)
        self.poison = UninitialisedCheck(self.memory) if options.poison else None
        self._library_calls: dict[int, Operation] = {}
        """By their first step."""
        self._last_launch = 0
        self._other_ptx = OtherPtx(trace, self.replay_device.source)
        c = table(r.Step).c
        # On a libcuda a captured call's descriptors may be gone by the launch, so its launches are judged.
        in_graphs = () if device.info.runs_binaries else trace.scan(r.Step, c.kind == "library", c.node > 0)
        self._captured_work: dict[int, LibraryWork | None] = {step.issued_by: None for step in in_graphs}
        """By call: library calls made during a capture, which each launch of the graph runs."""
        self._graph_call = 0

    def run(self) -> None:
        told = monotonic()
        ours = table(r.Step).c.process == self.plan.process
        for step in self.trace.scan(r.Step, ours, start=self.plan.done_step + 1):
            if step.id <= self.memory.step:
                continue
            if not self._reach(step):
                break
            operation = self._operation_at(step)
            if not (operation and self._operate(operation)):
                self._pass(step)
            if monotonic() - told > _PROGRESS_SECONDS:
                tell(Reached(self.calls.position, self.memory.step))
                told = monotonic()
        self.calls.finish()
        tell(Reached(self.calls.position, self.memory.step))

    def _reach(self, step: r.Step) -> bool:
        """Make the calls up to this step's. False if the step is past all that was asked for."""
        last = self.options.last_call
        self.calls.until(step.call if last is None else min(step.call, last))
        while self.calls.work:
            call, work = self.calls.work.popitem()
            if call in self._captured_work:
                self._captured_work[call] = work
            for end in self.trace.steps_of(call):
                if end.kind == "library" and end.id > self.plan.done_step:
                    self._library_calls[end.id] = Operation((end,), end.first or end.id, work)
        if self._captured_work and step.node and step.call != self._graph_call:
            self._enter_graph(step)
        return last is None or step.call <= last or bool(self._library_calls)

    def _enter_graph(self, step: r.Step) -> None:
        self._graph_call = step.call
        for end in self.trace.steps_of(step.call):
            if (
                end.kind == "library"
                and end.id >= step.id
                and (work := self._captured_work.get(end.issued_by))
            ):
                self._library_calls[end.id] = Operation((end,), end.first or end.id, work)

    def _operation_at(self, step: r.Step) -> Operation | None:
        # What a library call allocates and finds before it starts to work is part of its input.
        if step.kind not in ("allocate", "free", "found"):
            for end, operation in self._library_calls.items():
                if operation.first <= step.id:
                    del self._library_calls[end]
                    return Operation(operation.steps, step.id, operation.work)
        if step.kind == "launch":
            self._last_launch = step.id
            return starting_at(self.trace, step)
        if step.kind == "library":
            self._report_untranslated_call(step)
        return None

    def _report_untranslated_call(self, step: r.Step) -> None:
        """A library call that we lack is judged by its launches. With none, it is untranslated."""
        refusals = self.calls.refusals
        refusal = refusals.get(step.issued_by) if step.node else refusals.pop(step.call, "")
        reason = refusal or "this function is not translated"
        matters = self.options.device.driver or self.trace.writes_of(step.id)
        silent = self._last_launch < (step.first or step.id) and matters
        if silent and self.options.selects(step.call, names_of(self.trace, step)[0]):
            self._report(Operation((step,), step.id), Judgement("untranslated", reason))

    def _pass(self, step: r.Step, last: int | None = None) -> None:
        if self.poison:
            self.memory.advance(step.id - 1)
            self.poison.note(step)
        transfers.follow(self.memory, step, last=last, chained=self.options.chained)

    def _operate(self, operation: Operation) -> bool:
        """False if it is a library call that has to be replayed by its launches after all."""
        end = operation.last
        start = end._replace(id=operation.first)
        wanted = any(self.options.selects(s.call, names_of(self.trace, s)[0]) for s in operation.steps)
        # With hashes only, what comes later needs this one's outputs, whether or not it is judged.
        if not wanted and not (end.captured and self._lacks_outputs(operation)):
            self._pass(start, end.id)
            return True
        run = None
        self.calls.expect(operation.steps)
        try:
            runner = OperationRunner(self.replay_device, operation, self.options.timeout)
            judgement, run = self._try(runner, wanted)
            recording_gaps.excuse_unknown_inputs(runner, judgement, self.cpu)
        except Untranslated as error:
            if operation.work and operation.first < end.id:
                self.calls.give_up(end.issued_by, str(error))
                first = self.trace.get(r.Step, operation.first)
                inner = self._operation_at(first)
                return inner is not None and self._operate(inner)
            blockers = [{"reason": b.reason, "line": b.line, "text": b.text} for b in error.blockers]
            judgement = Judgement("untranslated", str(error), {"blockers": blockers})
        except KernelFault as fault:
            judgement = self._faulted(runner, fault)
            recording_gaps.excuse_unknown_inputs(runner, judgement, self.cpu)
            if fault.device_lost:
                self._report(operation, judgement, wanted)
                raise DeviceLost from fault
        self._report(operation, judgement, wanted)
        if self.relocation.spoiled:
            raise DeviceLost
        if run is None:
            self._pass(start, end.id)
        else:
            self.memory.advance(end.id)
            if self.options.chained:
                buffers = self.memory.buffers
                touched = [
                    (buffers[n], *s) for n, p in run.touched.items() if n in buffers for s in consecutive(p)
                ]
                transfers.keep_differences(self.memory, touched)
        return True

    def _lacks_outputs(self, operation: Operation) -> bool:
        return transfers.lacks_contents(self.memory, operation.recorded_writes(self.trace))

    def _never_ended(self, step: r.Step) -> bool:
        """Whether the program was stopped while this work ran."""
        running = bool((step.detail or {}).get("running"))
        return not step.captured and (running or self.trace.get(r.Call, step.call).status is None)

    def _try(self, runner: OperationRunner, wanted: bool) -> tuple[Judgement, Run | None]:
        operation, options = runner.operation, self.options
        kernels = [self.trace.kernel_of(step) for step in operation.steps if step.kind == "launch"]
        for kernel in kernels:
            if cause := self.plan.fatal_kernels.get(kernel.id):
                return Judgement("faulted", cause), None
        if fault := self.plan.fatal_steps.get(operation.last.id):
            return self._faulted(runner, fault), None
        is_run = operation.last.captured or operation.last.status or self._never_ended(operation.last)
        if is_run and (refusal := self.relocation.forbids(runner)):
            return refusal, None
        if self._never_ended(operation.last):
            if not runner.inputs_known or operation.work:
                return Judgement("unchecked", f"{_NEVER_ENDED}, and {_NO_INPUTS}"), None
            runner.run()
            return Judgement("unchecked", f"{_NEVER_ENDED}. Here it ends, with nothing to compare"), None
        if not is_run:
            runner.compile()
            return Judgement("unchecked", "its memory was not captured"), None
        run = runner.run()
        if not wanted:
            return Judgement("unchecked"), run
        judgement = runner.judge(run, options.criteria)
        if judgement.verdict != "identical" and not runner.inputs_known:
            return Judgement("unchecked", f"its output differs, but {_NO_INPUTS}"), run
        recording_gaps.excuse_difference(runner, run, judgement, options.criteria)
        if judgement.verdict != "identical":
            self._send_pages(runner, run)
            judgement.hint(
                *dict.fromkeys(h for k in kernels for h in self.replay_device.source.traits(k).hints)
            )
        if not options.chained:
            stability.reconsider(runner, run, judgement, options, self.cpu)
            if self.poison:
                self.poison.test(runner, run, judgement, options.criteria)
        self.relocation.excuse(runner, judgement, run)
        if len(operation.steps) > 1:
            judgement.hint(f"{len(operation.steps)} launches overlapped, and are judged together")
        if any(map(self.replay_device.sets_conditions, kernels)):
            judgement.hint(UNJUDGED)
        if any(map(self.replay_device.source.is_patched, kernels)):
            judgement.detail["patched"] = True
        return judgement, run

    def _faulted(self, runner: OperationRunner, fault: KernelFault) -> Judgement:
        operation = runner.operation
        cause = str(fault).removeprefix(f"{names_of(self.trace, operation.last)[0]}, ")
        if not runner.inputs_known:
            return Judgement("unchecked", f"{_NO_INPUTS}, and without them: {cause}")
        if fault.kind in ("timeout", "deadlock") and (operation.last.detail or {}).get("overlapped"):
            return Judgement("unchecked", "it waits for the host or for other work, which a replay lacks")
        place = {key: getattr(fault, key) for key in ("kind", "line", "block", "thread", "address")}
        judgement = Judgement("faulted", cause, {"fault": place})
        if fault.kind == "timeout" and fault.device_lost:
            self._locate_hang(runner, judgement)
        if status := operation.last.status:
            judgement.hint(f"it failed when it was recorded too, with CUDA error {status}")
        elif self._never_ended(operation.last):
            judgement.hint(_NEVER_ENDED)
        recording_gaps.excuse_fault(self.trace, operation.steps, judgement, fault.kind)
        self.relocation.excuse(runner, judgement, None)
        return judgement

    def _locate_hang(self, runner: OperationRunner, judgement: Judgement) -> None:
        """A GPU cannot tell where a kernel spins."""
        try:
            if second := self.cpu.runner_like(runner):
                second.run()
        except KernelFault as fault:
            if fault.kind in ("timeout", "deadlock") and fault.line:
                judgement.hint(f"it does not end on the CPU either: {fault}")
        except Untranslated:
            pass

    def _send_pages(self, runner: OperationRunner, run: Run) -> None:
        for allocation, pages in run.differing.items():
            buffer = self.memory.buffers[allocation]
            assert buffer.held is not None
            for start, end in consecutive(pages):
                for first in range(start, end, PAGES_AT_A_TIME):
                    stop = min(end, first + PAGES_AT_A_TIME)
                    contents = self.replay_device.device.read(*buffer.span(first, stop))
                    tell(
                        DifferingPages(
                            runner.operation.last.id, allocation, first, buffer.held[first:stop], contents
                        )
                    )

    def _report(self, operation: Operation, judgement: Judgement, wanted: bool = True) -> None:
        for step in operation.steps:
            if step.kind == "launch" and not self.replay_device.device.info.runs_binaries:
                self._other_ptx.qualify(self.trace.kernel_of(step), judgement)
        rows = tuple(
            blank_verdict(self.trace, step, judgement.verdict, judgement.reason, judgement.detail or None)
            for step in (operation.steps if wanted else ())
        )
        tell(Reached(self.calls.position, operation.last.id, rows))
