"""What `replay` and `diff` share: the options that decide a match, and the printing of a report."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from zluda_trace.common.errors import OutputError
from zluda_trace.common.outputs import check_output
from zluda_trace.common.system.files import quote_word
from zluda_trace.common.text import one_line
from zluda_trace.tui.cli.output import say, say_json
from zluda_trace.tui.models.wording import cut, short_name

if TYPE_CHECKING:
    from zluda_trace.replay.compare.outputs import Criteria
    from zluda_trace.replay.compare.report import Finding, Report
    from zluda_trace.tracer.format.records import Verdict

ExactFlag = Annotated[bool, typer.Option("--exact", help="Allow no floating-point tolerance.")]
ToleranceOption = Annotated[
    float | None,
    typer.Option(metavar="RELATIVE", help="The tolerance for floats, in place of the earned one."),
]
DtypeOption = Annotated[
    str | None,
    typer.Option(
        metavar="TYPE", help="The type of kernels' outputs (float32, int8...), if not the inferred one."
    ),
]
AllowFlag = Annotated[
    bool,
    typer.Option("--allow-untranslated", help="Exit 0, not 3, if some work was untranslated or unchecked."),
]
JunitOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")
]
AllFlag = Annotated[bool, typer.Option("--all", help="List every operation, however many there are.")]

SHORT_LIST = 40
"""Up to so many operations are all listed. Of more, only those that need a look."""
MOST_SHOWN = 12
_NAME_WIDTH = 72
_TRACES_AND_BUNDLES = (b"SQLite format 3", b"PK")
_COLOURS = {"identical": "green", "close": "green", "different": "red", "faulted": "red", "diverged": "red"}
_COLOURS |= {"mended": "green", "broken": "red"}


def criteria_from(exact: bool, tolerance: float | None, dtype: str | None) -> "Criteria":
    from zluda_trace.replay.analysis.elements import dtype_named
    from zluda_trace.replay.compare.outputs import Criteria

    return Criteria(exact, tolerance, dtype and dtype_named(dtype))


def check_junit(junit: Path | None, inputs: Iterable[Path | None], results: Iterable[Path] = ()) -> None:
    """Refuses, before any work, a `--junit` that would take the place of an input, a result or any trace."""
    if not junit:
        return
    check_output(junit, replace=True, inputs=inputs)
    if junit.resolve() in {result.resolve() for result in results}:
        raise OutputError(f"{junit} is where the result goes: name another file for --junit")
    if junit.is_file():
        with junit.open("rb") as file:
            if file.read(16).startswith(_TRACES_AND_BUNDLES):
                raise OutputError(f"{junit} is a trace or a bundle: name another file for --junit")


def conclude(
    report: "Report", result: Path | None, *, json: bool, everything: bool, junit: Path | None, allow: bool
) -> NoReturn:
    """Print the report, and exit with its status. `result` is the file that holds it, if there is one."""
    from zluda_trace.replay.compare.junit import judged_in, write_junit

    if junit:
        cases = (judged.case for judged in judged_in(report))
        write_junit({f"{report.trace.path.stem}.{report.backend}": cases}, junit)
    if json:
        say_json(report.to_json() | {"result": result and str(result)})
    else:
        print_report(report, result, everything)
    raise typer.Exit(report.exit_status(allow))


def print_report(report: "Report", result: Path | None, everything: bool) -> None:
    from zluda_trace.replay.compare.verdicts import DIVERGENT

    meta = report.result.meta
    device = meta["device"] if isinstance(meta.get("device"), dict) else {}
    if meta.get("recording"):
        say(f"{report.trace.path} against the recording {meta['recording']}")
    else:
        how = [word for word in ("chained", "patch") if meta.get(word)]
        say(
            f"{report.trace.path} on {report.backend}: {device.get('name')}"
            + "".join(f", with --{w}" for w in how)
        )
    for remark in report.remarks:
        say(remark)
    say()
    total = sum(report.verdicts.values())
    if listed := everything or total <= SHORT_LIST:
        for verdict in report.operations():
            _print_operation(report, verdict)
    else:
        for group in (("unstable",), DIVERGENT):
            for verdict in islice(report.operations(*group), MOST_SHOWN):
                _print_operation(report, verdict)
            print_rest(sum(report.verdicts[name] for name in group))
        unjudged = report.unjudged()
        for found in unjudged[:MOST_SHOWN]:
            _print_finding(found, found.verdict)
        print_rest(len(unjudged))
    for call in islice(report.divergent_calls(), None if everything else MOST_SHOWN):
        print_row(str(call.id), "diverged", call.name, call.reason)
    print_rest(0 if everything else report.call_divergences)
    for found in report.unsupported_calls:
        _print_finding(found, "unsupported")
    matching = report.verdicts["identical"] + report.verdicts["close"]
    if (listed and total) or total > matching or report.call_divergences or report.unsupported_calls:
        say()
    _print_summary(report, total, result)


def _print_operation(report: "Report", verdict: "Verdict") -> None:
    from zluda_trace.replay.compare.judge import describe, measures
    from zluda_trace.replay.compare.report import readable_name
    from zluda_trace.replay.compare.verdicts import MATCHING
    from zluda_trace.replay.steps import label
    from zluda_trace.tui.models.stacks import caller_text

    lines, detail = [verdict.reason], verdict.detail or {}
    with report.result.reading():
        for number, output in enumerate(
            detail.get("outputs", ())[:3] if verdict.verdict == "different" else ()
        ):
            lines += describe(output) if number else "", measures(output)
        lines += [f"note: {hint}" for hint in detail.get("hints", ()) if verdict.verdict != "close"]
    name = readable_name(report.trace, verdict)
    lines += [] if verdict.verdict in MATCHING else [caller_text(report.trace, verdict.call, name)]
    print_row(label(verdict), verdict.verdict, name, *lines)


def _print_finding(found: "Finding", verdict: str) -> None:
    print_row(f"{found.count}×", verdict, found.name, f"{found.reason} (first: call {found.first_call})")


def print_row(number: str, verdict: str, name: str, *lines: str) -> None:
    coloured = typer.style(f"{verdict:<12}", fg=_COLOURS.get(verdict, "yellow"))
    fitting = name if len(name) <= _NAME_WIDTH else short_name(name)
    row = f"{number:>8}  {coloured}  {one_line(cut(fitting, _NAME_WIDTH))}"
    typer.echo(row, color=False if "NO_COLOR" in os.environ else None)
    for line in filter(None, lines):
        say(f"{'':>12}{line}")


def print_rest(count: int) -> None:
    if count > MOST_SHOWN:
        say(f"{'':>10}and {count - MOST_SHOWN} more (--all lists them)")


def _print_summary(report: "Report", total: int, result: Path | None) -> None:
    from zluda_trace.tui.models.stacks import caller_text

    counts = ", ".join(f"{count} {verdict}" for verdict, count in report.verdicts.items() if count)
    calls, unjudged = report.call_divergences, sum(found.count for found in report.unsupported_calls)
    say(
        (
            f"{total} operation{'s' * (total != 1)}: {counts}."
            if total
            else "Nothing was judged: no kernel launch or library call is in range."
        )
        + (f" {calls} call{'s' * (calls != 1)} diverged." if calls else "")
        + (f" {unjudged} call{'s' * (unjudged != 1)} could not be judged." if unjudged else "")
    )
    for gap in report.gaps[:MOST_SHOWN]:
        say(f"Not in the trace: {gap}")
    for failure in report.recorded_failures[:MOST_SHOWN]:
        say(failure.sentence)
        if caller := caller_text(report.trace, failure.call):
            say(f"  {caller}")
    if result and not report.result.meta.get("recording"):
        say(f"Result: {result}")
    if (first := report.first_divergence) and result:
        both = f"{quote_word(str(report.trace.path))} {quote_word(str(result))}"
        say(f"First divergence: call {first['call']}. Look at it: zluda-trace view {both}")
