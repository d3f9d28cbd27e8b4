"""What `replay` does with several traces, and shares with `triage`."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from zluda_trace.tui.cli.output import progress, say, say_json
from zluda_trace.tui.cli.verdicts import MOST_SHOWN
from zluda_trace.tui.models.wording import counted

if TYPE_CHECKING:
    from zluda_trace.replay.engine.options import Options
    from zluda_trace.replay.suite.inputs import Shard
    from zluda_trace.replay.suite.regression import Outcome

ShardOption = Annotated[
    str | None, typer.Option(metavar="I/N", help="Take only the Ith of N equal shares of the files.")
]
_WORDS = ("passed", "failed", "not replayed", "incomplete")
"""By exit status."""


def parse_shard(text: str | None) -> "Shard":
    from zluda_trace.replay.suite.inputs import Shard

    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", "1/1" if text is None else text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise typer.BadParameter(f"{text!r} is not a share such as 1/4 or 4/4", param_hint="--shard")
    return Shard(int(found[1]), int(found[2]))


def replay_suite(
    inputs: Mapping[str, Path],
    options: "Options",
    expected_failures: Path | None,
    *,
    junit: Path | None,
    allow: bool,
    everything: bool,
    json: bool,
) -> NoReturn:
    from zluda_trace.replay.compare.junit import write_junit
    from zluda_trace.replay.suite.expectations import read_expectations
    from zluda_trace.replay.suite.regression import replay_one, worst_status

    expectations = read_expectations(expected_failures) if expected_failures else []
    stems = Counter(path.parent / path.stem for path in inputs.values())
    outcomes: dict[str, Outcome] = {}
    for name, path in inputs.items():
        expected = [each for each in expectations if each.is_about(name)]
        # a.db and a.zip would have one result.
        shared = stems[path.parent / path.stem] > 1
        output = path.with_name(f"{path.name}.{options.device.backend}.db") if shared else None
        with progress(f"Replaying {len(outcomes) + 1} of {len(inputs)}") as advance:
            outcomes[name] = replay_one(path, options, expected, allow, advance, output)
        if not json:
            _print(name, outcomes[name], everything)
    if junit:
        write_junit({name: outcome.cases for name, outcome in outcomes.items()}, junit)
    statuses = [outcome.exit_status for outcome in outcomes.values()]
    counts = {word: statuses.count(status) for status, word in enumerate(_WORDS)}
    if json:
        say_json({"traces": [_as_json(*each) for each in outcomes.items()], "counts": counts})
    else:
        said = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        say("", f"{counted(len(outcomes), 'trace')}: {said or 'this share is empty'}.")
    raise typer.Exit(worst_status(outcomes.values()))


def _as_json(name: str, outcome: "Outcome") -> dict[str, object]:
    own = {key: value for key, value in vars(outcome).items() if key not in ("cases", "report")}
    return {"trace": name, **own, **outcome.report}


def _print(name: str, outcome: "Outcome", everything: bool) -> None:
    counts = [f"{count} {verdict}" for verdict, count in outcome.report.get("verdicts", {}).items() if count]
    counts += [counted(outcome.expected_failures, "expected failure")] * bool(outcome.expected_failures)
    said = outcome.error or ", ".join(counts) or "nothing was judged"
    say(f"{_WORDS[outcome.exit_status]:<12}  {name}: {said}")
    notable = [case for case in outcome.cases if case.outcome and case.kind != "expected failure"]
    notable.sort(key=lambda case: case.outcome == "skipped")
    for case in () if outcome.error else notable if everything else notable[:MOST_SHOWN]:
        say(f"{'':>14}{case.name}: {case.kind}: {case.message}")
    if len(notable) > MOST_SHOWN and not everything:
        say(f"{'':>14}and {len(notable) - MOST_SHOWN} more (--all lists them)")
