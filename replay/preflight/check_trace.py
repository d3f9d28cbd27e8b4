"""Checking a trace. Its calls go through the executor as in a replay, so the two agree on what we lack."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import repeat

from zluda_trace.common.progress import Progress
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.executor.interface import Answer, Unsupported
from zluda_trace.executor.registry import supported
from zluda_trace.executor.replayed import Replay
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.finder import operations_of
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.failures import Failures
from zluda_trace.replay.preflight.kernels import Needs, causes_of, examine, examine_module, index_for
from zluda_trace.replay.preflight.programs import NEEDS_NO_DEVICE, ModuleCode, run_lacks
from zluda_trace.replay.preflight.recorded import is_log, placed_variables, recorded_code
from zluda_trace.replay.preflight.report import Cause, Report
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.layers import was_served
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import DeviceInfo, Launch

_NOT_MATH = ("driver", "runtime", "nvml", *NEEDS_NO_DEVICE)

Launches = Counter[tuple[int, str]]
"""Of one kernel: how often each was made, by its id and by why we lack the library call around it."""


class _UnsupportedCalls(Replay):
    def __init__(self, report: Report, declined: set[str], served: bool) -> None:
        """Driver calls go to `report`. `declined` gets the uses that a served library function lacks."""
        super().__init__(served)
        self._report, self._declined = report, declined

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        try:
            return super().replay(thread, name, arguments, status)
        except Unsupported as error:
            if not status and (function := find(name)):
                if function.library == "driver":
                    self._report.add(Cause("call", _with_name(name, str(error))), calls=1)
                elif supported(function.library, name):
                    self._declined.add(_with_name(name, str(error)))
            raise


class _Calls(CallReplay):
    """Remembers the library calls that we translate, since a log has no steps for them."""

    def __init__(self, trace: Trace, process: int, replayer: Replay) -> None:
        super().__init__(trace, process, replayer)
        self.translated: set[int] = set()

    def _make(self, call: r.Call) -> None:
        super()._make(call)
        if call.id in self.work:
            self.translated.add(call.id)


def check_trace(trace: Trace, device: DeviceInfo, progress: Progress) -> Report:
    if trace.is_result:
        raise ReplayError(f"{trace.path} is a replay's result: check {trace.meta.get('parent_name')} instead")
    report = Report("trace", device.backend, device.arch)
    launches: defaultdict[int, defaultdict[int, Launches]] = defaultdict(lambda: defaultdict(Counter))
    steps = trace.scan(r.Step, table(r.Step).c.kind == "launch")
    for step, lack in zip(steps, repeat("")) if device.runs_binaries else _follow_calls(trace, report):
        launch = trace.get(r.Launch, step.launch)
        launches[trace.get(r.Kernel, launch.kernel).module][launch.kernel][launch.id, lack] += 1
    modules = sorted({*launches, *(module.id for module in trace.scan(r.Module) if is_log(trace))})
    for done, module in enumerate(modules):
        progress(done, len(modules))
        _check_module(trace, trace.get(r.Module, module), launches[module], device, report)
    _check_recording(trace, report)
    if not device.runs_binaries:
        _note_what_run_lacks(trace, report)
    return report


def _check_recording(trace: Trace, report: Report) -> None:
    """A program that failed when it was recorded did not show what it needs."""
    for failure in Failures(trace).serious:
        what = f"{failure.function} failed with {failure.status} when it was recorded"
        if failure.lost_code:
            text = f"call {failure.call}: what the program would have done with that code is not here"
            report.add(Cause("module", what, text=text), calls=1)
        elif report.launches or report.translated_calls:
            report.notes.append(f"{what}, at call {failure.call}")
        else:
            text = f"call {failure.call}: the program launched nothing"
            report.add(Cause("unchecked", what, text=text), calls=1)
    if not trace.complete:
        report.unseen.append("the rest of the run, since the trace is cut short")
    if is_log(trace):
        report.notes += trace.meta.get("notes") or ()


def _follow_calls(trace: Trace, report: Report) -> Iterator[tuple[r.Step, str]]:
    """The launches that a replay would run, each with why we lack the library call around it, if any."""
    declined: set[str] = set()
    for process in sorted({thread.process for thread in trace.scan(r.Thread)}):
        calls = _Calls(trace, process, _UnsupportedCalls(report, declined, was_served(trace.meta)))
        for operation in operations_of(trace, process, calls):
            if operation.refusal:
                name = trace.function_of(trace.get(r.Call, operation.last.call)).name
                report.add(Cause("call", _with_name(name, operation.refusal)), calls=1)
            for step in (step for step in operation.steps if step.kind == "launch"):
                calls.until(step.call)
                around = _library_calls_around(trace, step.call)
                if calls.translated.isdisjoint(call.id for call in around):
                    yield step, _why_untranslated(trace, around[-1], calls.refusals) if around else ""
        calls.until(None)
        report.translated_calls += len(calls.translated)
    report.notes += [f"`run` would refuse a call: {reason}" for reason in sorted(declined)]


def _library_calls_around(trace: Trace, number: int) -> list[r.Call]:
    """Innermost first."""
    found, call = [], trace.get(r.Call, number)
    while call.parent is not None and call.parent < call.id:
        call = trace.get(r.Call, call.parent)
        if trace.function_of(call).library not in _NOT_MATH:
            found.append(call)
    return found


def _why_untranslated(trace: Trace, call: r.Call, refusals: dict[int, str]) -> str:
    name = trace.function_of(call).name
    return _with_name(name, refusals.get(call.id, f"{name} is not implemented"))


def _with_name(function: str, reason: str) -> str:
    return reason if function in reason else f"{function}: {reason}"


def _check_module(
    trace: Trace, row: r.Module, launches: dict[int, Launches], device: DeviceInfo, report: Report
) -> None:
    has_binary = device.runs_binaries and row.binary is not None
    code = ModuleCode() if has_binary and not is_log(trace) else recorded_code(trace, row)
    module = index_for(device.arch, code.text) if code.text and launches else None
    kernels, placed = [trace.get(r.Kernel, number) for number in launches], placed_variables(trace, row)
    no_ptx = Untranslated(code.problem or "no PTX: the module's PTX lacks this kernel")
    for kernel in kernels:
        if module and kernel.name in module.kernels:
            needs = examine(module, kernel.name, device, placed)
        else:
            needs = Needs([] if has_binary else causes_of(no_ptx))
        _check_launches(trace, kernel, needs, launches[kernel.id], device, report)
    if is_log(trace) and (code.text or code.without_ptx):
        report.add_module(examine_module(code, device, [kernel.name for kernel in kernels]))
    elif is_log(trace) and not kernels:
        report.add(Cause("unchecked", "a module was not checked", text=code.problem), calls=1)


def _check_launches(
    trace: Trace, kernel: r.Kernel, needs: Needs, launches: Launches, device: DeviceInfo, report: Report
) -> None:
    blocked = 0
    for (number, lack), count in launches.items():
        stopping = needs.stopping(device, _shape_of(trace, trace.get(r.Launch, number)))
        if stopping and lack:
            stopping = [Cause("call", lack, text=f"its own kernels cannot stand in: {stopping[0].what}")]
        for cause in stopping:
            report.add(cause, kernel.demangled or kernel.name, launches=count)
        blocked += count if stopping else 0
    report.count_kernel(bool(blocked), launches.total(), blocked)


def _shape_of(trace: Trace, launch: r.Launch) -> Launch:
    with trace.reading():
        x, y, z = map(int, (launch.attributes or {}).get("cluster") or (1, 1, 1))
    return Launch(launch.grid, launch.block, b"", launch.shared_bytes, cluster=(x, y, z))


def _note_what_run_lacks(trace: Trace, report: Report) -> None:
    """A replay gets past these by the driver calls that they made. Under `run` there are none."""
    for function in trace.functions.values():
        if function.library == "driver" or not run_lacks(function.library, function.name):
            continue
        calls = table(r.Call).c
        if trace.find(
            r.Call, calls.function == function.id, calls.parent.is_(None), calls.status == 0, limit=1
        ):
            report.notes.append(f"a replay gets past {function.name}, but `run` lacks it")
