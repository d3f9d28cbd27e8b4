from typing import Annotated

import typer

from zluda_trace.tui.cli.output import JsonFlag, TraceArgument, say, say_json


def info(
    trace: TraceArgument,
    everything: Annotated[
        bool, typer.Option("--all", help="List every kernel, function and failure.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Summarise a trace, a result, a bundle or a log folder of ZLUDA's: what failed comes first."""
    from zluda_trace.tracer.importers import open_trace
    from zluda_trace.tui.models.sections import aligned, sections
    from zluda_trace.tui.models.summary import summarize

    with open_trace(trace) as opened:
        summary = summarize(opened)
    if as_json:
        say_json(summary)
        return
    for number, section in enumerate(sections(summary, everything)):
        say(*[""] * bool(number), section.title)
        for label, text in aligned(section.rows):
            say(f"  {label}  {text}")
