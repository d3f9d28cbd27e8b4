"""`zluda-trace diff`"""

from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli import verdicts
from zluda_trace.tui.cli.output import JsonFlag, TraceArgument


def diff(
    trace: TraceArgument,
    other: Annotated[
        Path | None,
        typer.Argument(metavar="OTHER", help="A replay's result, or another recording. A bundle needs none."),
    ] = None,
    exact: verdicts.ExactFlag = False,
    tolerance: verdicts.ToleranceOption = None,
    dtype: verdicts.DtypeOption = None,
    native: Annotated[
        Path | None,
        typer.Option(
            metavar="RESULT",
            help="A result of --repeat, which says what is unstable. [default: TRACE.cuda.db]",
        ),
    ] = None,
    junit: verdicts.JunitOption = None,
    allow_untranslated: verdicts.AllowFlag = False,
    everything: verdicts.AllFlag = False,
    json: JsonFlag = False,
) -> None:
    """Compare a trace with a replay's result, or with another recording of the program."""
    from zluda_trace.replay.compare.report import report
    from zluda_trace.replay.diff.pair import open_pair

    verdicts.check_junit(junit, [trace, other, native])
    asked = exact or tolerance is not None or dtype
    criteria = verdicts.criteria_from(exact, tolerance, dtype) if asked else None
    with open_pair(trace, other, criteria, native) as (recording, result):
        if result is None:
            raise ReplayError(f"{trace}: name a result or another recording to compare it with")
        shown = other if recording.path == trace else trace
        found = report(recording, result)
        verdicts.conclude(
            found, shown, json=json, everything=everything, junit=junit, allow=allow_untranslated
        )
