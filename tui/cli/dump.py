import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.text import one_line
from zluda_trace.tui.cli.output import TraceArgument


class Format(StrEnum):
    text = "text"
    jsonl = "jsonl"
    perfetto = "perfetto"


def _pattern(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="GLOB", help=f"Only {what}, or hold this text.")
    return option


def dump(
    trace: TraceArgument,
    result: Annotated[
        Path | None, typer.Argument(metavar="[RESULT]", help="A result, whose verdicts are shown too.")
    ] = None,
    form: Annotated[
        Format, typer.Option("--format", help="perfetto opens in ui.perfetto.dev.")
    ] = Format.text,
    calls: Annotated[str, typer.Option(metavar="A:B", help="Only these calls, both included.")] = ":",
    name: Annotated[str | None, _pattern("functions whose names match")] = None,
    kernel: Annotated[str | None, _pattern("launches of kernels whose names match")] = None,
    nvtx: Annotated[str | None, _pattern("calls in NVTX ranges whose names match")] = None,
    verdict: Annotated[str | None, typer.Option(metavar="V[,V]", help="Only these verdicts.")] = None,
    stream: Annotated[int | None, typer.Option(metavar="N", max=1 << 62, help="Only this stream.")] = None,
    thread: Annotated[int | None, typer.Option(metavar="N", max=1 << 62, help="Only this thread.")] = None,
    depth: Annotated[
        int | None,
        typer.Option(metavar="N", max=1 << 62, help="No calls nested deeper: 0 is the program's own."),
    ] = None,
    errors: Annotated[
        bool, typer.Option("--errors", help="Only calls that failed or never returned.")
    ] = False,
    operations: Annotated[
        bool, typer.Option("--operations", help="Only launches, math-library calls and transfers.")
    ] = False,
    noise: Annotated[bool, typer.Option("--noise", help="Registration and look-up calls too.")] = False,
) -> None:
    """Print the calls of a trace, a bundle or a log folder of ZLUDA's, with their arguments."""
    from zluda_trace.tui.models.export import export
    from zluda_trace.tui.models.filters import CallFilter, parse_verdicts
    from zluda_trace.tui.models.opening import open_browser

    if not (span := re.fullmatch(r"([0-9]{0,18})(?:(:)([0-9]{0,18}))?", calls)):
        raise typer.BadParameter(f"{calls!r} is not a range such as 100:200", param_hint="--calls")
    first, last = span[1], span[3] if span[2] else span[1]
    wanted = CallFilter(
        name=name,
        kernel=kernel,
        range=nvtx,
        verdicts=parse_verdicts(verdict) if verdict else (),
        stream=stream,
        thread=thread,
        depth=depth,
        errors=errors,
        operations=operations,
        noise=noise or (first == last != ""),
    )
    with open_browser(trace, result) as browser:
        if verdict and not browser.result:
            raise typer.BadParameter("verdicts are in a result: give one after TRACE", param_hint="--verdict")
        for line in export(browser, form, wanted, int(first or 1), int(last) if last else None):
            sys.stdout.write(one_line(line) + "\n")
