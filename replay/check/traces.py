"""Checking a trace. Its calls go through the executor as in a replay, so the two agree on what we lack."""

from collections import Counter, defaultdict
from collections.abc import Callable
from math import prod

from zluda_trace.replay.check.kernels import Limits, Needs, causes_of, examine
from zluda_trace.replay.check.report import Cause, Report
from zluda_trace.replay.engine.calls import CallReplay
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.executor.executor import Replay
from zluda_trace.replay.executor.registry import supported
from zluda_trace.replay.executor.seams import Answer, Unsupported
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.errors import Untranslated

_NEEDS_NO_DEVICE = ("nvtx", "nvrtc", "nvjitlink")
_NOT_MATH = ("driver", "runtime", "nvml", *_NEEDS_NO_DEVICE)


class _Watched(Replay):
    def __init__(self, lacking: Counter[str], declined: set[str]) -> None:
        """`lacking` counts driver calls. `declined` gets the uses that a served library function lacks."""
        super().__init__()
        self._lacking, self._declined = lacking, declined

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        try:
            return super().replay(thread, name, arguments, status)
        except Unsupported as error:
            if not status and (function := find(name)):
                if function.library == "driver":
                    self._lacking[_naming(name, str(error))] += 1
                elif supported(function.library, name):
                    self._declined.add(_naming(name, str(error)))
            raise


def check_trace(trace: Trace, limits: Limits, progress: Callable[[int, int], None]) -> Report:
    if trace.is_result:
        raise ReplayError(f"{trace.path} is a replay's result: check {trace.meta.get('parent_name')} instead")
    report = Report("trace", limits.backend)
    translated, refusals = (set(), {}) if limits.runs_binaries else _follow_calls(trace, report)
    report.translated_calls = len(translated)
    launches: defaultdict[int, Counter[tuple[int, str]]] = defaultdict(Counter)
    for step in trace.scan(r.Step, table(r.Step).c.kind == "launch"):
        around = _library_calls_around(trace, step.call)
        if not translated & {call.id for call in around}:
            launch = trace.get(r.Launch, step.launch)
            launches[launch.kernel][launch.id, _lack(trace, around[-1], refusals) if around else ""] += 1
    source = SourceCode(trace)
    kernels = sorted((trace.get(r.Kernel, number) for number in launches), key=lambda kernel: kernel.module)
    for done, kernel in enumerate(kernels):
        progress(done, len(kernels))
        _check_kernel(source, kernel, launches[kernel.id], limits, report)
    if not limits.runs_binaries:
        _note_what_run_lacks(trace, report)
    return report


def _follow_calls(trace: Trace, report: Report) -> tuple[set[int], dict[int, str]]:
    """The library calls that we translate, and why we refuse others that we know."""
    translated: set[int] = set()
    refusals: dict[int, str] = {}
    lacking: Counter[str] = Counter()
    declined: set[str] = set()
    for process in sorted({thread.process for thread in trace.scan(r.Thread)}):
        watched = _Watched(lacking, declined)
        calls = CallReplay(trace, process, watched, Options(), reported=0, fatal=(), risky=False)
        calls.until(None)
        translated |= calls.work.keys()
        refusals |= calls.refusals
    report.notes += [f"`run` would refuse a call: {reason}" for reason in sorted(declined)]
    for what, count in lacking.items():
        report.blame(Cause("call", what), calls=count)
    # Where no launch was recorded under a library call, nothing else can stand in for it.
    last_launch = 0
    for step in trace.scan(r.Step, table(r.Step).c.kind.in_(r.OPERATIONS)):
        if step.kind == "launch":
            last_launch = step.id
        elif (
            step.call not in translated and last_launch < (step.first or step.id) and trace.writes_of(step.id)
        ):
            report.blame(Cause("call", _lack(trace, trace.get(r.Call, step.call), refusals)), calls=1)
    return translated, refusals


def _library_calls_around(trace: Trace, number: int) -> list[r.Call]:
    """Innermost first."""
    found, call = [], trace.get(r.Call, number)
    while call.parent is not None and call.parent < call.id:
        call = trace.get(r.Call, call.parent)
        if trace.function_of(call).library not in _NOT_MATH:
            found.append(call)
    return found


def _lack(trace: Trace, call: r.Call, refusals: dict[int, str]) -> str:
    name = trace.function_of(call).name
    return _naming(name, refusals.get(call.id, f"{name} is not implemented"))


def _naming(function: str, reason: str) -> str:
    return reason if function in reason else f"{function}: {reason}"


def _check_kernel(
    source: SourceCode, kernel: r.Kernel, launches: Counter[tuple[int, str]], limits: Limits, report: Report
) -> None:
    trace, needs = source.trace, Needs()
    try:
        if not limits.runs_binaries or trace.get(r.Module, kernel.module).binary is None:
            module = source.recorded(kernel).module
            needs = needs if limits.runs_binaries else examine(module, kernel.name)
    except Untranslated as error:
        needs = Needs(causes_of(error))
    blocked = 0
    for (number, lack), count in launches.items():
        launch = trace.get(r.Launch, number)
        with trace.reading():
            blocks = prod(map(int, (launch.attributes or {}).get("cluster") or ()))
        stopping = limits.stopping(needs, launch.shared_bytes, blocks)
        if stopping and lack:
            stopping = [Cause("call", lack, text=f"its own kernels cannot stand in: {stopping[0].what}")]
        for cause in stopping:
            report.blame(cause, kernel.demangled or kernel.name, launches=count)
        blocked += count if stopping else 0
    report.count_kernel(bool(blocked), launches.total(), blocked)


def _note_what_run_lacks(trace: Trace, report: Report) -> None:
    """A replay gets past these by the driver calls that they made. Under `run` there are none."""
    for function in trace.functions.values():
        if function.library in ("driver", *_NEEDS_NO_DEVICE) or supported(function.library, function.name):
            continue
        calls = table(r.Call).c
        if trace.find(
            r.Call, calls.function == function.id, calls.parent.is_(None), calls.status == 0, limit=1
        ):
            report.notes.append(f"a replay gets past {function.name}, but `run` lacks it")
