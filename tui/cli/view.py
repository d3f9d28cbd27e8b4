import sys
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.tui.cli.output import TraceArgument, complain
from zluda_trace.tui.statuses import BAD_INPUT, OUR_BUG


def view(
    trace: TraceArgument,
    other: Annotated[
        Path | None, typer.Argument(metavar="[OTHER]", help="A replay's result, or a second recording.")
    ] = None,
    source: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FOLDER", help="Look under here for the kernels' source files. It may be repeated."
        ),
    ] = None,
) -> None:
    """Browse a trace in the terminal, beside its replay."""
    from zluda_trace.tui.models.opening import open_browser

    with open_browser(trace, other, source or ()) as browser:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            complain("view needs a terminal: use diff or dump instead")
            raise typer.Exit(BAD_INPUT)
        from zluda_trace.tui.viewer.app import Viewer

        viewer = Viewer(browser)
        viewer.run()
    if viewer.return_code:
        complain("this is a bug in zluda-trace; please report it with the text above")
        raise typer.Exit(OUR_BUG)
