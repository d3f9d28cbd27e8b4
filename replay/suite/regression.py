"""Replaying one trace of a regression suite, and holding what comes out against the expected failures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from zluda_trace.common.progress import Progress
from zluda_trace.replay.compare.junit import CALL_DIVERGENCE, Case, judged_in
from zluda_trace.replay.compare.report import Report, report
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.supervisor import replay
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.suite.expectations import Expectation
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.importers import open_trace
from zluda_trace.translate.errors import DeviceError

_WORST_FIRST = (2, 1, 3, 0)


@dataclass
class Outcome:
    exit_status: int
    cases: list[Case]
    report: r.Json = field(default_factory=dict)
    """As `replay --json` gives it."""
    error: str | None = None
    expected_failures: int = 0
    unexpected_passes: list[str] = field(default_factory=list)


def worst_status(outcomes: Iterable[Outcome]) -> int:
    return min((outcome.exit_status for outcome in outcomes), key=_WORST_FIRST.index, default=0)


def replay_one(
    path: Path,
    options: Options,
    expected: Sequence[Expectation],
    allow_untranslated: bool,
    progress: Progress,
    output: Path | None = None,
) -> Outcome:
    """A trace that cannot be read or replayed is an outcome too, so that the others still run."""
    try:
        with open_trace(path) as trace, Trace(replay(trace, options, output, progress)) as result:
            return _outcome(report(trace, result), expected, options, allow_untranslated)
    except (TracerError, ReplayError, DeviceError) as error:
        return Outcome(2, [Case("replay", "error", "not replayed", str(error))], error=str(error))


def _outcome(found: Report, expected: Sequence[Expectation], options: Options, allow: bool) -> Outcome:
    outcome = Outcome(0, [], found.to_json() | {"result": str(found.result.path)})
    unsupported = {(str(each.first_call), each.name): each for each in found.unsupported_calls}
    excused: Counter[str] = Counter()
    met: set[Expectation] = set()
    for judged in judged_in(found):
        case = judged.case
        if case.outcome and (covering := [each for each in expected if each.covers(judged)]):
            met.update(covering)
            outcome.expected_failures += 1
            if judged.verdict != "untranslated" or not unsupported.pop((judged.call, judged.name), None):
                excused[judged.verdict] += 1
            case = Case(case.name, "skipped", "expected failure", f"{judged.verdict}: {judged.reason}")
        outcome.cases.append(case)
    for each in expected if options.kernel is None else ():
        if each not in met:
            sentence = f"{each.where} expects a failure that did not happen"
            outcome.unexpected_passes.append(sentence)
            outcome.cases.append(Case(f"expected: {each.operation}", "failure", "unexpected pass", sentence))
    divergences = found.call_divergences - excused.pop(CALL_DIVERGENCE, 0)
    verdicts = {verdict: count - excused[verdict] for verdict, count in found.verdicts.items()}
    verdicts["identical"] += excused.total()
    rest = replace(
        found, verdicts=verdicts, call_divergences=divergences, unsupported_calls=[*unsupported.values()]
    )
    outcome.exit_status = 1 if outcome.unexpected_passes else rest.exit_status(allow)
    return outcome
