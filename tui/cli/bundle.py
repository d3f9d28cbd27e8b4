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
        typer.Argument(metavar="[RESULT]...", help="Its replays' results.", show_default=False),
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
    keep_arguments: KeepArgumentsFlag = False,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Pack a trace and its results into one file to attach to a bug report."""
    from zluda_trace.replay.diff.pair import bundled_results, open_result
    from zluda_trace.replay.share.bundle import write_bundle
    from zluda_trace.tracer.importers import open_trace

    limit = parse_size(max_size)
    with ExitStack() as stack:
        recording = stack.enter_context(open_trace(trace))
        opened = [stack.enter_context(open_result(recording, path)) for path in results or ()]
        opened += [
            stack.enter_context(open_result(recording, trace, name)) for name in bundled_results(trace)
        ]
        draft = stack.enter_context(writing(output, replace=force, inputs=[trace, *(results or ())]))
        bundled = write_bundle(
            recording, opened, draft, limit, no_data=no_data, keep_arguments=keep_arguments
        )
    with reporting_beside(output):
        if json:
            say_json({"output": str(output)} | asdict(bundled))
            return
        say(
            f"Wrote {output} ({bundled.size:,} bytes). Its README.md is a summary to paste into an issue.", ""
        )
        for name, size in bundled.files.items():
            say(f"{size:>14,}  {name}")
        say("", *bundled.contents)
