"""The worker's side of a replay: one recorded process, step by step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.replay.compare.judge import Judgement, batches
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.calls.foreign_replay import ForeignCallReplay
from zluda_trace.replay.engine.calls.forward.forwarder import SystemForwarder
from zluda_trace.replay.engine.checks.review import NEVER_ENDED, NO_INPUTS, Review
from zluda_trace.replay.engine.device import transfers
from zluda_trace.replay.engine.device.conditions import UNJUDGED
from zluda_trace.replay.engine.device.replay_device import ReplayDevice, open_for
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.replay.engine.finder import OperationFinder
from zluda_trace.replay.engine.messages import DeviceLost, DifferingPages, Message, Reached
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.replay.steps import blank_verdict, names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import consecutive
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.errors import KernelFault

_PROGRESS_SECONDS = 0.1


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
        yield device.info
        Session(trace, device, plan).run()
        yield device.info


def _calls_for(trace: Trace, device: Device, plan: Plan) -> CallReplay:
    process, options, done, fatal = plan.process, plan.options, plan.done_call, plan.fatal_calls
    if not (device.info.runs_binaries or options.device.driver):
        return CallReplay(trace, process, options=options, reported=done, fatal=fatal)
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
        self.source = SourceCode(trace, options.patch)
        self.replay_device = ReplayDevice(self.source, device, plan.process, plan.done_step)
        self.memory = self.replay_device.memory
        self.calls = _calls_for(trace, device, plan)
        # On a libcuda a captured call's descriptors may be gone by the launch, so its launches are judged.
        self.finder = OperationFinder(trace, self.calls, plan.done_step, graphs=not device.info.runs_binaries)
        self.review = Review(self.replay_device, options)

    def run(self) -> None:
        told = monotonic()
        last_call = self.options.last_call
        ours = table(r.Step).c.process == self.plan.process
        for step in self.trace.scan(r.Step, ours, start=self.plan.done_step + 1):
            if step.id <= self.memory.step:
                continue
            self.finder.reach(step, last_call)
            if last_call is not None and step.call > last_call and not self.finder.pending:
                break
            if not self._operate(self.finder.starting_at(step)):
                self._pass(step)
            if monotonic() - told > _PROGRESS_SECONDS:
                tell(Reached(self.calls.position, self.memory.step))
                told = monotonic()
        self.calls.finish()
        tell(Reached(self.calls.position, self.memory.step))

    def _pass(self, step: r.Step, last: int | None = None) -> None:
        if self.review.uninitialised:
            self.memory.advance(step.id - 1)
            self.review.uninitialised.note(step)
        transfers.follow(self.memory, step, last=last, chained=self.options.chained)

    def _operate(self, operation: Operation | None) -> bool:
        """False if nothing was run, and its first step is still to be followed."""
        if operation is None:
            return False
        end = operation.last
        start = end._replace(id=operation.first)
        wanted = any(self.options.selects(s.call, names_of(self.trace, s)[0]) for s in operation.steps)
        if operation.refusal:
            if wanted and (self.options.device.driver or self.trace.writes_of(end.id)):
                self._report(operation, Judgement("untranslated", operation.refusal))
            return False
        # With hashes only, what comes later needs this one's outputs, whether or not it is judged.
        writes = operation.recorded_writes(self.trace)
        if not wanted and not (end.captured and transfers.lacks_contents(self.memory, writes)):
            self._pass(start, end.id)
            return True
        run = None
        self.calls.expect(operation.steps)
        try:
            runner = OperationRunner(self.replay_device, operation, self.options.timeout)
            judgement, run = self._try(runner, wanted)
        except Untranslated as error:
            if operation.work and operation.first < end.id:
                self.calls.give_up(end.issued_by, str(error))
                return self._operate(self.finder.starting_at(self.trace.get(r.Step, operation.first)))
            blockers = [{"reason": b.reason, "line": b.line, "text": b.text} for b in error.blockers]
            judgement = Judgement("untranslated", str(error), {"blockers": blockers})
        except KernelFault as fault:
            judgement = self.review.after_fault(runner, fault)
            if fault.device_lost:
                self._report(operation, judgement, wanted)
                raise DeviceLost from fault
        self._report(operation, judgement, wanted)
        if self.review.relocation.device_corrupt:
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

    def _try(self, runner: OperationRunner, wanted: bool) -> tuple[Judgement, Run | None]:
        operation, kernels = runner.operation, runner.kernels
        for kernel in kernels:
            if cause := self.plan.fatal_kernels.get(kernel.id):
                return Judgement("faulted", cause), None
        if fault := self.plan.fatal_steps.get(operation.last.id):
            return self.review.after_fault(runner, fault), None
        never_ended = operation.never_ended(self.trace)
        is_run = operation.last.captured or operation.last.status or never_ended
        if is_run and (refusal := self.review.relocation.before_run(runner)):
            return refusal, None
        if never_ended:
            if not runner.inputs_known or operation.work:
                return Judgement("unchecked", f"{NEVER_ENDED}, and {NO_INPUTS}"), None
            runner.run()
            return Judgement("unchecked", f"{NEVER_ENDED}. Here it ends, with nothing to compare"), None
        if not is_run:
            runner.compile()
            return Judgement("unchecked", "its memory was not captured"), None
        run = runner.run()
        if not wanted:
            return Judgement("unchecked"), run
        judgement = runner.judge(run, self.options.criteria)
        # A library call seldom gives the same bits, and would not come within its bounds on other inputs.
        agrees = judgement.verdict in (("identical", "close") if operation.work else ("identical",))
        if not agrees and not runner.inputs_known:
            return Judgement("unchecked", f"its output differs, but {NO_INPUTS}"), run
        if judgement.verdict != "identical":
            self._send_pages(runner, run)
            judgement.hint(*dict.fromkeys(h for k in kernels for h in self.source.traits(k).hints))
        self.review.after_run(runner, run, judgement)
        if len(operation.steps) > 1:
            judgement.hint(f"{len(operation.steps)} launches overlapped, and are judged together")
        if any(map(self.replay_device.sets_conditions, kernels)):
            judgement.hint(UNJUDGED)
        if runner.patched:
            judgement.detail["patched"] = True
        return judgement, run

    def _send_pages(self, runner: OperationRunner, run: Run) -> None:
        for allocation, pages in run.differing.items():
            buffer = self.memory.buffers[allocation]
            assert buffer.held is not None
            for first, stop in batches(pages):
                contents = runner.device.read(*buffer.span(first, stop))
                tell(
                    DifferingPages(
                        runner.operation.last.id, allocation, first, buffer.held[first:stop], contents
                    )
                )

    def _report(self, operation: Operation, judgement: Judgement, wanted: bool = True) -> None:
        for step in operation.steps:
            if step.kind == "launch" and not self.replay_device.device.info.runs_binaries:
                self.review.ptx_target.review(self.trace.kernel_of(step), judgement)
        rows = tuple(
            blank_verdict(self.trace, step, judgement.verdict, judgement.reason, judgement.detail or None)
            for step in (operation.steps if wanted else ())
        )
        tell(Reached(self.calls.position, operation.last.id, rows))
