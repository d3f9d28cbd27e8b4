"""`zluda-trace sanitize`"""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.common.native import require_supported_system
from zluda_trace.tui.cli.output import JsonFlag, complain, progress, say, say_json
from zluda_trace.tui.cli.replay import CallsOption, call_range
from zluda_trace.tui.cli.results import TIMEOUT
from zluda_trace.tui.cli.run import CapabilityOption
from zluda_trace.tui.statuses import DIVERGED, FINE, INCOMPLETE

if TYPE_CHECKING:
    from zluda_trace.replay.engine.checks.sanitizer.findings import Side
    from zluda_trace.replay.sanitize.sanitize import Report


def sanitize(
    context: typer.Context,
    target: Annotated[
        list[str],
        typer.Argument(metavar="TRACE | -- PROGRAM [ARG…]", help="A trace or a bundle, or a program to run."),
    ],
    calls: CallsOption = None,
    kernel: Annotated[str | None, typer.Option(metavar="GLOB", help="Only kernels so named.")] = None,
    timeout: Annotated[float, TIMEOUT] = 120,
    capability: CapabilityOption = None,
    json: JsonFlag = False,
) -> None:
    """Find the program's own bugs: bad accesses, uninitialised values, races and leaks. Needs no GPU."""
    from zluda_trace.replay.engine.options import Options
    from zluda_trace.replay.sanitize.sanitize import sanitize as run
    from zluda_trace.tracer.importers import open_trace

    first, last = call_range(calls)
    is_program = context.meta["after_dashes"] == target
    if not is_program and (len(target) > 1 or capability):
        raise typer.BadParameter("give one trace; a program and its arguments go after --")
    with ExitStack() as cleanup:
        path, status = Path(target[0]), 0
        if is_program:
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-")), "trace.db")
            with _output_to_stderr() if json else ExitStack():
                status = _record(target, path, capability)
        trace = cleanup.enter_context(open_trace(path))
        with progress("Examining") as advance:
            report = run(
                trace, Options(first_call=first, last_call=last, kernel=kernel, timeout=timeout), advance
            )
    if status:
        report.leave_out(f"whatever the program left undone when it ended with status {status}")
    if json:
        say_json(report.to_json())
    else:
        _print(report)
    raise typer.Exit(DIVERGED if report.folded else INCOMPLETE if report.left_out else FINE)


def _record(command: list[str], path: Path, capability: int | None) -> int:
    """On the CPU. Gives the program's exit status."""
    require_supported_system()
    from zluda_trace.executor.serve.server import served
    from zluda_trace.tracer.recorder import session
    from zluda_trace.tracer.recorder.options import Options
    from zluda_trace.translate.devices import FORGIVE_VARIABLE, DeviceChoice

    os.environ[FORGIVE_VARIABLE] = "1"  # so that the program goes on to its later bugs
    with served(DeviceChoice("cpu"), complain, capability) as (injection, backend):
        options = Options(backend=backend, memory_stacks=True)
        summary = session.record(command, path, options, serving=[injection], tell=complain)
    for sentence in summary.notes:
        complain(sentence)
    return summary.exit_status


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """For the processes that are started meanwhile."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _print(report: "Report") -> None:
    for finding in report.findings:
        say(f"{finding.kind}: {finding.message}{f' ({finding.count:,} times)' if finding.count > 1 else ''}")
        for side in filter(None, (finding.side, finding.other)):
            _print_side(side)
        say()
    for each in report.left_out.values():
        what = ", ".join(filter(None, (f"call {each.call}" if each.call else None, each.name)))
        more = f" and {each.count - 1:,} more" if each.count > 1 else ""
        say(f"not examined: {f'{what}{more}: ' if what else ''}{each.reason}")
    for note in report.notes:
        say(f"note: {note}")
    kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(f.kind for f in report.findings).items())
    say(f"{report.examined:,} of {report.operations:,} operations examined. Findings: {kinds or 'none'}.")


def _print_side(side: "Side") -> None:
    who = f", block {side.block}, thread {side.thread}" if side.thread else ""
    say(f"  {side.access} in call {side.call}{f'.{side.node}' if side.node else ''}, {side.function}{who}")
    if side.line:
        say(f"    {f'{side.source}, ' if side.source else ''}PTX line {side.line}: {side.instruction or ''}")
    if side.caller:
        say(f"    called from {side.caller}")
