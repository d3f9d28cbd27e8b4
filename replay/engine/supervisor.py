"""Replaying a trace: starting workers, outliving them, and storing what they find as a result."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from zluda_trace.common.progress import Progress
from zluda_trace.common.worker import Worker, WorkerLost, once
from zluda_trace.replay.compare.results import ResultWriter, check_result, result_path
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.engine.device.memory_sync import is_address_collision
from zluda_trace.replay.engine.messages import Attempt, DeviceLost, DifferingPages, Message, Reached
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.session import Plan, replay_process
from zluda_trace.replay.engine.stored_options import as_meta
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import DeviceInfo
from zluda_trace.translate.errors import DeviceError, FaultKind, KernelFault

Found = TypeVar("Found")

ADDRESS_TRIES = 12


def replay(
    trace: Trace, options: Options, output: Path | None = None, progress: Progress | None = None
) -> Path:
    """Replay `trace`, and give the path of the result: `output`, or TRACE.BACKEND.db."""
    if trace.is_result:
        raise ReplayError(
            f"{trace.path} is a replay's result: replay {trace.meta.get('parent_name')} instead"
        )
    if options.first_call > max(1, last := trace.last_id(r.Call)):
        raise ReplayError(f"there is no call {options.first_call}: the trace ends with call {last}")
    if output:
        check_result(output)
    with ExitStack() as stack:
        supervisor = _Supervisor(trace, output, stack, progress)
        for process in _processes(trace):
            supervisor.replay(Plan(trace.file, process, options))
        device = supervisor.device
        assert device
        return supervisor.result.finish(
            device.backend,
            device={"name": device.name, "arch": device.arch, "details": dict(device.details)},
            **as_meta(options),
        )


def run_supervised(function: Callable[..., Found], *arguments: object) -> Found:
    """Call a function that runs operations in a worker, within their time limits. Raises `WorkerLost`."""

    def listen() -> Found:
        with Worker[Found | Attempt](once, function, *arguments) as worker:
            messages = iter(worker)
            while isinstance(message := next(messages), Attempt):
                worker.timeout = message.seconds
            return message

    return _retrying(listen)


def _retrying(start_worker: Callable[[], Found]) -> Found:
    """Start again while a recorded address is taken: each process has its libraries somewhere else."""
    for _ in range(ADDRESS_TRIES - 1):
        try:
            return start_worker()
        except DeviceError as error:
            if not is_address_collision(error):
                raise
    return start_worker()


def _processes(trace: Trace) -> list[int]:
    """Those that made a call. With none, one worker still runs, to say whether the back end is there."""
    return sorted({thread.process for thread in trace.scan(r.Thread)}) or [1]


class _Supervisor:
    result: ResultWriter
    """There once the device is: the back end is part of its name."""

    def __init__(
        self, trace: Trace, output: Path | None, stack: ExitStack, progress: Progress | None
    ) -> None:
        self.device: DeviceInfo | None = None
        self._trace, self._output, self._stack = trace, output, stack
        self._progress = progress
        self._calls = trace.last_id(r.Call)
        self._attempt: Attempt | None = None
        self._diverged = False

    def replay(self, plan: Plan) -> None:
        while not (plan.options.until_divergence and self._diverged):
            try:
                return _retrying(lambda: self._listen(plan))
            except DeviceLost:
                continue
            except WorkerLost as loss:
                self._blame(loss, plan)
        return None

    def _listen(self, plan: Plan) -> None:
        if self.device:  # `auto` is decided once
            plan.options = replace(
                plan.options, device=replace(plan.options.device, backend=self.device.backend)
            )
        self._attempt = None
        with Worker(replay_process, plan) as worker:
            for message in worker:
                self._receive(message, plan)
                if plan.options.until_divergence and self._diverged:
                    return
                worker.timeout = self._attempt.seconds if self._attempt else None

    def _store(self, row: r.Verdict | r.Divergence) -> None:
        self._diverged |= isinstance(row, r.Verdict) and row.verdict in DIVERGENT
        self.result.put(row)

    def _receive(self, message: Message, plan: Plan) -> None:
        match message:
            case DeviceInfo() as device:
                if not self.device:
                    path = self._output or result_path(self._trace, device.backend)
                    self.result = self._stack.enter_context(ResultWriter(self._trace, path))
                self.device = device
            case Attempt():
                self._attempt = message
            case Reached(call, step, verdicts):
                self._attempt = None
                for verdict in verdicts:
                    self._store(verdict)
                plan.done_call, plan.done_step = max(plan.done_call, call), max(plan.done_step, step)
                if self._progress:
                    self._progress(call, self._calls)
            case DifferingPages():
                self.result.add_pages(*vars(message).values())
            case _:
                self._store(message)

    def _blame(self, loss: WorkerLost, plan: Plan) -> None:
        """The worker's end is the verdict on what it was doing."""
        if not (attempt := self._attempt):
            raise ReplayError(f"the replay stopped between operations, after call {plan.done_call}: {loss}")
        cause = str(loss)
        if attempt.compiling is not None:
            cause = plan.fatal_kernels[attempt.compiling] = f"while compiling it, {cause}"
        kind: FaultKind = "timeout" if loss.hung else "crash"
        last = attempt.rows[-1]
        ran = isinstance(last, r.Verdict) and last.verdict == "faulted" and attempt.compiling is None
        if ran and plan.options.device.driver and last.id not in plan.fatal_steps:
            # Whether the driver is to blame, or the addresses that it was given, takes a worker to find out.
            plan.fatal_steps[last.id] = KernelFault(kind, cause, device_lost=loss.hung)
            return
        for row in attempt.rows:
            if isinstance(row, r.Verdict):
                self._store(row._replace(reason=cause, detail={"fault": {"kind": kind}}))
                plan.done_step = max(plan.done_step, row.id)
            elif row.id in plan.fatal_calls:
                raise ReplayError(f"the replay cannot get past call {row.id}: {cause}")
            else:
                self._store(row._replace(reason=cause))
                plan.fatal_calls.add(row.id)
