"""`zluda-trace bundle`"""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.outputs import writing
from zluda_trace.tui.cli.output import (
    ForceFlag,
    JsonFlag,
    KeepArgumentsFlag,
    TraceArgument,
    parse_size,
    reporting_beside,
    say,
    say_json,
)


def bundle(
    trace: TraceArgument,
    results: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[RESULT]...",
            help="Its replays' results, or another recording. [default: the results beside it]",
            show_default=False,
        ),
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="ZIP")] = Path("report.zip"),
    max_size: Annotated[
        str, typer.Option(metavar="SIZE", help="Shrink to the divergent launches if it would be larger.")
    ] = "25MB",
    no_data: Annotated[
        bool,
        typer.Option(
            "--no-data", help="Leave out buffer contents, and the values given to calls and kernels."
        ),
    ] = False,
    no_results: Annotated[
        bool, typer.Option("--no-results", help="Leave out the results that lie beside it.")
    ] = False,
    source: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FOLDER", help="Also pack the kernels' source files from here. It may be repeated."
        ),
    ] = None,
    keep_arguments: KeepArgumentsFlag = False,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Pack a trace and its results into one file to attach to a bug report."""
    from zluda_trace.replay.diff.changes import is_result
    from zluda_trace.replay.diff.pair import bundled_results, open_pair, open_result, result_places
    from zluda_trace.replay.share.bundle import write_bundle
    from zluda_trace.replay.share.source_files import SourceFiles
    from zluda_trace.tracer.importers import open_trace

    limit = parse_size(max_size)
    with ExitStack() as stack:
        recording = stack.enter_context(open_trace(trace))
        found = [(trace, member) for member in bundled_results(trace)]
        if not (results or no_results):
            found += [place for place in result_places(recording) if place not in found]
        opened, others = [], []
        for path in results or ():
            if is_result(path) or bundled_results(path):
                opened.append(stack.enter_context(open_result(recording, path)))
            elif compared := stack.enter_context(open_pair(trace, path))[1]:
                opened.append(compared)
                others.append(stack.enter_context(open_trace(path)))
        opened += [stack.enter_context(open_result(recording, *place)) for place in found]
        inputs = [trace, *(results or ()), *(path for path, _ in found)]
        bundled = write_bundle(
            recording,
            opened,
            stack.enter_context(writing(output, replace=force, inputs=inputs)),
            limit,
            no_data=no_data,
            keep_arguments=keep_arguments,
            recordings=others,
            sources=SourceFiles(trace, source) if source else None,
        )
    with reporting_beside(output):
        if json:
            say_json({"output": str(output)} | asdict(bundled))
            return
        say(f"Wrote {output} ({bundled.size:,} bytes).")
        say("Its README.md is a summary to paste into an issue, and report.html opens in a browser.", "")
        for name, size in bundled.files.items():
            say(f"{size:>14,}  {name}")
        say("", *bundled.contents)
