"""`step`: running a launch with every instruction logged, and giving one thread's history."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import WorkerLost
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.supervisor import run_supervised
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain import instrument
from zluda_trace.replay.explain.explain import check_devices, why_not_alone
from zluda_trace.replay.explain.history import History, Request, ThreadStep, source_lines_of
from zluda_trace.replay.explain.logs import Execution, Log, ravel
from zluda_trace.replay.explain.origins import Origins
from zluda_trace.replay.explain.probing import Probed, probe
from zluda_trace.replay.explain.search import LACKS_INPUTS, LOG_BYTES, has_inputs
from zluda_trace.replay.explain.sites import every_site, find_sites
from zluda_trace.replay.explain.thread_logs import WARP, ThreadLogs
from zluda_trace.replay.explain.writers import name_writers
from zluda_trace.replay.sourcecode import KernelSource, SourceCode
from zluda_trace.replay.steps import find_operation, names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import KernelFault


def step_through(trace: Trace, options: Options, call: str | int, request: Request) -> History:
    """A history that could not be had, or not all of it, is not `complete`, and its notes say why."""
    check_devices(options, request.reference)
    step = find_operation(trace, call)
    if step.kind != "launch":
        raise ReplayError(str(why_not_alone(step)))
    launch = trace.get(r.Launch, step.launch)
    for name, place, shape in (
        ("block", request.block, launch.grid),
        ("thread", request.thread, launch.block),
    ):
        if not all(0 <= at < size for at, size in zip(place, shape, strict=True)):
            raise ReplayError(f"there is no {name} {place}: the launch has {shape} {name}s, counted from 0")
    lane = ravel(request.thread, launch.block) % WARP
    history = History(step.call, step.node, *names_of(trace, step), request.block, request.thread, lane)
    if not (reason := why_not_alone(step)):
        try:
            return run_supervised(_in_worker, trace.file, step.id, options, request, history)
        except WorkerLost as loss:
            reason = f"running the launch ended its process: {loss}"
    history.notes.append(reason)
    return history


def _in_worker(path: Path, step: int, options: Options, request: Request, history: History) -> History:
    with Trace(path) as trace:
        try:
            _Stepper(trace, trace.get(r.Step, step), options, request, history).run()
        except Untranslated as error:
            history.complete = False
            history.notes.append(f"the kernel cannot be run: {error}")
        except KernelFault as fault:
            history.complete = False
            history.notes.append(f"the device did not survive the kernel, so its log is lost: {fault}")
    return history


class _Stepper:
    def __init__(
        self, trace: Trace, step: r.Step, options: Options, request: Request, history: History
    ) -> None:
        self._trace, self._step, self._options = trace, step, options
        self._request, self._history = request, history
        self._source = SourceCode(trace, options.patch)
        self._kernel, self._launch = trace.kernel_of(step), trace.get(r.Launch, step.launch)
        self._thread = ravel(request.thread, self._launch.block)
        self._block = range(prod(self._launch.block))
        self._warp = self._block[self._thread - history.lane :][:WARP]

    def run(self) -> None:
        history, code = self._history, self._source.current(self._kernel)
        runner = OperationRunner.alone(self._source, self._step, self._options.device, self._options.timeout)
        history.backend, history.patched = runner.device.info.backend, self._source.is_patched(self._kernel)
        if not has_inputs(runner):
            history.notes.append(LACKS_INPUTS)
            return
        logs, probed = self._log(runner, code)
        executions = self._executions(logs)
        history.steps = logs.steps(executions)
        reached = {execution.site.instruction for execution in executions}
        history.locations = {each.line: source_lines_of(each.location) for each in reached}
        self._conclude(runner, logs, probed)
        origins = Origins(logs, self._trace, self._step)
        for step, execution in zip(history.steps, executions, strict=True):
            step.origin = origins.of(execution)
        if origins.unlogged:
            name_writers(runner, code, self._launch, origins.unlogged)
        if self._request.lanes:
            for step, lanes in zip(history.steps, logs.lanes(executions, self._warp), strict=True):
                step.lanes = lanes
        if self._request.reference:
            self._compare(self._request.reference, executions)

    def _log(self, runner: OperationRunner, code: KernelSource) -> tuple[ThreadLogs, Probed]:
        """The whole block if it fits, since its threads share memory. Else fewer threads, for longer."""
        sites, block = every_site(code), ravel(self._request.block, self._launch.grid)
        fewest = self._warp if self._request.lanes else range(self._thread, self._thread + 1)
        for threads, total in (
            (self._block, LOG_BYTES[0]),
            (self._block, LOG_BYTES[1]),
            (fewest, LOG_BYTES[2]),
        ):
            text = instrument.with_history(sites, self._launch.block, threads)
            most = self._request.limit * max(len(site.slots) for site in sites.sites) + 1
            each = min(total // len(threads) // instrument.RECORD_BYTES, most) * instrument.RECORD_BYTES
            probed = probe(runner, text, block, each, each * len(threads))
            logs = ThreadLogs(sites, Log(probed.table, len(threads), len(sites.by_slot)), threads)
            if not logs.log.full or len(logs.starts(self._thread - threads.start)) > self._request.limit:
                break
        return logs, probed

    def _executions(self, logs: ThreadLogs) -> list[Execution]:
        return logs.executions(self._thread - logs.threads.start, self._request.limit)

    def _conclude(self, runner: OperationRunner, logs: ThreadLogs, probed: Probed) -> None:
        history, row = self._history, self._thread - logs.threads.start
        cut = bool(logs.log.slot[row, -1]) or len(logs.starts(row)) > len(history.steps)
        history.complete = not cut
        history.notes += [f"the thread goes on after these {len(history.steps):,} steps"] * cut
        if logs.threads != self._block:
            history.notes.append(
                "the block's logs were too long to keep, so others' stores to shared memory are not named"
            )
        if probed.run:
            history.verdict = runner.judge(probed.run, self._options.criteria).verdict
        elif fault := probed.fault:
            history.verdict = "faulted"
            history.complete &= (fault.block, fault.thread) == (history.block, history.thread)
            history.notes.append(f"the launch faulted, which ends every thread's history: {fault}")

    def _compare(self, backend: str, executions: list[Execution]) -> None:
        history, recorded = self._history, self._source.recorded(self._kernel)
        runner = OperationRunner.alone(self._source, self._step, DeviceChoice(backend), self._options.timeout)
        logs, probed = self._log(runner, recorded)
        verdict = runner.judge(probed.run, self._options.criteria).verdict if probed.run else "faulted"
        history.reference = backend
        history.notes.append(f"on the reference, {backend}, the recorded kernel is {verdict}")
        sites = find_sites(recorded, self._source.current(self._kernel)).sites
        paired = [(site.suspect.instruction, site.reference.instruction) for site in sites]
        pairs = {ours.start: theirs.start for ours, theirs in paired if ours and theirs}
        others = self._executions(logs)
        theirs = _among(set(pairs.values()), others, logs.steps(others))
        for start, step in _among(set(pairs), executions, history.steps):
            their_start, other = next(theirs, (None, None))
            if not other or their_start != pairs[start]:
                history.notes.append(f"the reference does not come to line {step.line} as this side does")
                return
            names = [*step.results] if len(step.results) == len(other.results) else [*other.results]
            step.reference = dict(zip(names, other.results.values(), strict=True))


def _among(
    starts: set[int], executions: list[Execution], steps: list[ThreadStep]
) -> Iterator[tuple[int, ThreadStep]]:
    """The steps whose instructions start at one of these offsets into the text, each with its offset."""
    offsets = (execution.site.instruction.start for execution in executions)
    return ((offset, step) for offset, step in zip(offsets, steps, strict=True) if offset in starts)
