"""`zluda-trace diff`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli import verdicts
from zluda_trace.tui.cli.output import JsonFlag, TraceArgument, say, say_json

if TYPE_CHECKING:
    from zluda_trace.replay.diff.changes import Change, Changes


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
    """Compare a trace with a replay's result, or with another recording of the program.

    Given two results of one trace, the earlier first, it says what was mended and what was broken.
    """
    from zluda_trace.replay.compare.report import report
    from zluda_trace.replay.diff.changes import changes_between, is_result
    from zluda_trace.replay.diff.pair import open_pair

    verdicts.check_junit(junit, [trace, other, native])
    asked = exact or tolerance is not None or dtype
    criteria = verdicts.criteria_from(exact, tolerance, dtype) if asked else None
    if other and is_result(trace) and is_result(other):
        if criteria or native:
            raise ReplayError("two results are compared by their verdicts: judging anew needs the trace")
        _conclude_changes(changes_between(trace, other), junit, everything=everything, json=json)
    with open_pair(trace, other, criteria, native) as (recording, result):
        if result is None:
            raise ReplayError(f"{trace}: name a result or another recording to compare it with")
        shown = other if recording.path == trace else trace
        found = report(recording, result)
        verdicts.conclude(
            found, shown, json=json, everything=everything, junit=junit, allow=allow_untranslated
        )


def _conclude_changes(changes: "Changes", junit: Path | None, *, everything: bool, json: bool) -> NoReturn:
    from zluda_trace.replay.compare.junit import Case, write_junit
    from zluda_trace.replay.steps import label

    groups: dict[str, list[Change]] = {
        name: getattr(changes, name) for name in ("mended", "changed", "uncompared", "broken")
    }
    if junit:
        outcomes = {"broken": "failure", "uncompared": "skipped"}
        cases = (
            Case(f"call {label(change)} {change.name}", outcomes.get(name), name, _sentence(change))
            for name, group in groups.items()
            for change in group
        )
        write_junit({"changes": cases}, junit)
    if json:
        say_json(asdict(changes))
    else:
        for name, group in groups.items():
            for change in group if everything else group[: verdicts.MOST_SHOWN]:
                verdicts.print_row(label(change), name, change.name, _sentence(change))
            verdicts.print_rest(0 if everything else len(group))
        counts = ", ".join(f"{len(group)} {name}" for name, group in groups.items())
        say(f"{counts}, {changes.unchanged} unchanged. Divergent in both: {changes.still_divergent}.")
    raise typer.Exit(changes.exit_status)


def _sentence(change: "Change") -> str:
    return f"{change.before or 'left out'} → {change.after or 'left out'}: {change.reason}".removesuffix(": ")
