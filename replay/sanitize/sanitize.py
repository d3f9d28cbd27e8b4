"""`sanitize`, from the outside: a worker for each process, and the report."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from zluda_trace.common.progress import Progress, no_progress
from zluda_trace.common.worker import Worker, WorkerLost
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding, fold
from zluda_trace.replay.engine.messages import Attempt
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.failures import Failures
from zluda_trace.replay.sanitize.leaks import find_leaks
from zluda_trace.replay.sanitize.session import Examined, sanitize_process
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tracer.format.occasions import gaps_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table


@dataclass
class Unexamined:
    reason: str
    name: str | None = None
    call: int | None = None
    """The first of the `count`."""
    count: int = 0


@dataclass
class Report:
    folded: dict[Hashable, Finding] = field(default_factory=dict)
    left_out: dict[Hashable, Unexamined] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    operations: int = 0
    examined: int = 0

    @property
    def findings(self) -> list[Finding]:
        """In the order of their calls, and leaks last."""
        return sorted(self.folded.values(), key=lambda finding: (finding.kind == "leak", finding.side.call))

    def leave_out(self, reason: str, name: str | None = None, call: int | None = None) -> None:
        self.left_out.setdefault((reason, name), Unexamined(reason, name, call)).count += 1

    def to_json(self) -> r.Json:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "unexamined": [vars(each) for each in self.left_out.values()],
            "notes": self.notes,
            "operations": self.operations,
            "examined": self.examined,
        }


def sanitize(trace: Trace, options: Options, progress: Progress = no_progress) -> Report:
    """Of `options`, only the selection of calls and kernels and the time-out count."""
    if trace.is_result:
        raise ReplayError(f"{trace.path} is a replay's result: give {trace.meta.get('parent_name')} instead")
    if options.first_call > max(1, last := trace.last_id(r.Call)):
        raise ReplayError(f"there is no call {options.first_call}: the trace ends with call {last}")
    report = Report()
    for process in sorted({thread.process for thread in trace.scan(r.Thread)}):
        _listen(trace, process, options, report, progress)
    faulted = trace.find(r.Step, table(r.Step).c.status != 0, limit=1)
    if faulted and options.last_call is None:
        report.leave_out(f"all work after call {faulted[0].call}, which faulted when it was recorded")
    ran_to_its_end = trace.complete and not (faulted or trace.meta.get("signal") or "excerpt" in trace.meta)
    for leak in find_leaks(trace) if ran_to_its_end and not options.kernel else ():
        if isinstance(leak, str):
            report.notes.append(leak)
        elif options.covers(leak.side.call):
            fold(report.folded, leak)
    _note_what_is_missing(trace, options, report)
    return report


def _listen(trace: Trace, process: int, options: Options, report: Report, progress: Progress) -> None:
    reached, calls = 0, trace.last_id(r.Call)
    try:
        with Worker[object](sanitize_process, trace.file, process, options) as worker:
            for message in worker:
                if isinstance(message, Attempt):
                    worker.timeout = message.seconds
                elif isinstance(message, Finding):
                    fold(report.folded, message)
                elif isinstance(message, Examined):
                    worker.timeout, reached = None, message.call
                    report.operations += 1
                    report.examined += not message.left_out
                    for reason in message.left_out:
                        report.leave_out(reason, message.name, message.call)
                    progress(reached, calls)
    except WorkerLost as loss:
        report.leave_out(f"all work after call {reached}, since {loss}")


def _note_what_is_missing(trace: Trace, options: Options, report: Report) -> None:
    for gap in gaps_of(trace.meta):
        report.leave_out(gap)
    if not trace.complete:
        report.leave_out("the recording was cut short")
    if signal := trace.meta.get("signal"):
        report.leave_out(f"what the program had left to do when it was killed ({signal})")
    for failure in Failures(trace).serious:
        if failure.lost_code and options.covers(failure.call):
            report.leave_out("code that failed to load or to start", call=failure.call)
    if not trace.call_count:
        report.leave_out("the program made no CUDA call")
    elif trace.launch_count and not (report.operations or report.left_out):
        report.leave_out("no launch or library call is selected")
    may_lack_edges = layer_of(trace.meta) or not trace.holds(
        r.Caller
    )  # The second is a trace of release 0.1.0.
    if may_lack_edges and trace.find(r.Step, table(r.Step).c.node > 1, limit=1):
        report.notes.append(
            "the trace may lack the edges of its graphs, so races between their nodes may be missed"
        )
