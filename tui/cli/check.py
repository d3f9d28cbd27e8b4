from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.tui.cli.compile import ARCH_HELP
from zluda_trace.tui.cli.output import JsonFlag, progress, say, say_json
from zluda_trace.tui.models.wording import counted, cut
from zluda_trace.tui.statuses import FINE, INCOMPLETE

if TYPE_CHECKING:
    from zluda_trace.replay.preflight.report import Obstacle, Report

_NAME_WIDTH = 80
_UNCOUNTED = {"call": "imported", "unchecked": "not checked"}


def check(
    path: Annotated[
        Path,
        typer.Argument(metavar="TRACE|BINARY|PTX", help="A trace, a program, a library, a fatbin or PTX."),
    ],
    backend: Annotated[
        str, typer.Option("--backend", help="cpu, hip, cuda, intel, or auto. It need not be here.")
    ] = "auto",
    arch: Annotated[
        str | None, typer.Option("--arch", metavar="ARCH", help=f"In place of the back end's. {ARCH_HELP}")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List all that would keep it from running, with no GPU: what stops the most launches comes first."""
    from zluda_trace.replay.preflight.check import check as find_blockers

    with progress("Checking") as advance:
        report = find_blockers(path, backend, advance, arch)
    if as_json:
        say_json(report.as_json())
    else:
        for obstacle in report.blockers:
            _show(obstacle)
        for note in report.all_notes:
            say(f"note: {note}")
        say(_summary(report))
    raise typer.Exit(INCOMPLETE if report.blockers else FINE)


def _show(obstacle: "Obstacle") -> None:
    counts = ((obstacle.launches, "launch"), (len(obstacle.kernels), "kernel"), (obstacle.calls, "call"))
    weight = next((counted(*count) for count in counts if count[0]), _UNCOUNTED.get(obstacle.kind, "module"))
    say(f"{weight:>16}  {obstacle.what}")
    if obstacle.text or obstacle.line:
        say(" " * 20 + (f"line {obstacle.line}: " if obstacle.line else "") + obstacle.text)
    if obstacle.kernels:
        first, others = obstacle.kernels[0], len(obstacle.kernels) - 1
        say(" " * 20 + f"in {cut(first, _NAME_WIDTH)}" + (f" and {others:,} more" if others else ""))


def _summary(report: "Report") -> str:
    parts = [f"{report.kernels - report.blocked_kernels:,} of {counted(report.kernels, 'kernel')}"]
    if report.source == "trace":
        parts.append(f"{report.launches - report.blocked_launches:,} of {counted(report.launches, 'launch')}")
    if report.translated_calls:
        parts.append(counted(report.translated_calls, "library call"))
    found = counted(len(report.blockers), "blocker") if report.blockers else "No blockers"
    where = f"hip ({report.arch})" if report.backend == "hip" else report.backend
    if report.complete:
        return f"{found} on {where}. What can run: {', '.join(parts)}."
    return (
        f"{found} on {where}, but not all could be checked. Of what was, these can run: {', '.join(parts)}."
    )
