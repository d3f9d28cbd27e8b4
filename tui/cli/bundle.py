"""`zluda-trace bundle`"""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.tui.cli.output import ForceFlag, JsonFlag, TraceArgument, parse_size, say, say_json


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
        bool, typer.Option("--no-data", help="Leave out all buffer contents and argument values.")
    ] = False,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Pack a trace and its results into one file to attach to a bug report."""
    from zluda_trace.replay.compare.pair import bundled_results
    from zluda_trace.replay.share.bundle import write_bundle
    from zluda_trace.replay.share.extract import drafting
    from zluda_trace.replay.sources import open_trace
    from zluda_trace.tracer.format.reader import Trace

    limit = parse_size(max_size)
    with ExitStack() as stack:
        recording = stack.enter_context(open_trace(trace))
        opened = [stack.enter_context(Trace(path)) for path in results or ()]
        opened += [stack.enter_context(Trace(trace, member)) for member in bundled_results(trace)]
        draft = stack.enter_context(drafting(output, force, trace, *(results or ())))
        bundled = write_bundle(recording, opened, draft, limit, no_data=no_data)
    if json:
        say_json({"output": str(output)} | asdict(bundled))
        return
    say(f"Wrote {output} ({bundled.size:,} bytes). Its README.md is a summary to paste into an issue.", "")
    for name, size in bundled.files.items():
        say(f"{size:>14,}  {name}")
    say("", *bundled.contents)
