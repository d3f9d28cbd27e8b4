"""The whole of a trace in a few hundred marks, and the whole of a replay's errors in as many bars."""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import func, select

from zluda_trace.common.progress import Progress
from zluda_trace.replay.compare.report import readable_name
from zluda_trace.replay.compare.verdicts import outputs_of
from zluda_trace.replay.failures import Failures
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tui.models.entries import SEVERITY, Browser
from zluda_trace.tui.models.wording import short_name

MARKS = ("", "launch", *SEVERITY[:-2], "failed", *SEVERITY[-2:])
"""What a stretch of calls can hold. The later hides the earlier."""
MEASURES = {"max_abs": "absolute error", "max_rel": "relative error", "max_ulp": "error in ULPs"}
_STRETCHES = 256
_FIRST_FAILURE = (
    "SELECT 'failed', id FROM calls WHERE status IS NOT 0 AND id BETWEEN ? AND ? "
    "AND function NOT IN (SELECT value FROM json_each(?)) LIMIT 1"
)
_FIRST_LAUNCH = "SELECT kind, call FROM steps WHERE call BETWEEN ? AND ? AND kind = 'launch' LIMIT 1"
_FIRST_VERDICT = "SELECT verdict, call FROM verdicts WHERE call BETWEEN ? AND ? LIMIT 1"
_FIRST_OF_EACH_FINDING = (
    "SELECT mark, min(call) FROM (SELECT verdict AS mark, call FROM verdicts WHERE verdict != 'identical' "
    "UNION ALL SELECT iif(unsupported, 'untranslated', 'different'), id FROM divergences) "
    "GROUP BY ((call - ? + 1) * ? - 1) / ?, mark"
)
"""In each stretch, given the first call, the number of stretches and the number of calls."""


class Stretch(NamedTuple):
    start: int
    mark: str
    call: int
    """The first call that earns the mark."""


def overview(browser: Browser, progress: Progress) -> list[Stretch]:
    """Equal stretches of calls, from the first step to the last. Start-up and exit go to the two ends."""
    trace, result, last = browser.trace, browser.result, browser.calls.last
    low, high = trace.query_sql("SELECT (SELECT min(call) FROM steps), (SELECT max(call) FROM steps)")[0]
    if not (isinstance(low, int) and isinstance(high, int) and 0 < low < high):
        low, high = 1, last
    count = min(_STRETCHES, high - low + 1)
    starts = [low + (high - low + 1) * number // count for number in range(count)]
    ignored = str(list(Failures(trace).routine_functions))
    found: list[tuple[object, object]] = []
    for number, start in enumerate(starts):
        progress(number, count)
        span = start if number else 1, starts[number + 1] - 1 if number + 1 < count else last
        found += trace.query_sql(_FIRST_FAILURE, *span, ignored) + trace.query_sql(_FIRST_LAUNCH, *span)
        found += result.query_sql(_FIRST_VERDICT, *span) if result else []
    found += result.query_sql(_FIRST_OF_EACH_FINDING, low, count, high - low + 1) if result else []
    stretches = [Stretch(start, "", start) for start in starts]
    for mark, call in found:
        if isinstance(mark, str) and mark in MARKS and isinstance(call, int) and starts:
            number = max(0, bisect_right(starts, call) - 1)
            stretches[number] = _worst([stretches[number], Stretch(starts[number], mark, call)])
    return stretches


def resample(stretches: list[Stretch], width: int) -> list[Stretch]:
    """Exactly `width` of them: each is repeated, or the worst of several stands for them."""
    edges = [column * len(stretches) // width for column in range(width + 1)] if stretches and width else []
    groups = [stretches[start : max(stop, start + 1)] for start, stop in pairwise(edges)]
    return [_worst(group)._replace(start=group[0].start) for group in groups]


def _worst(stretches: list[Stretch]) -> Stretch:
    return max(stretches, key=lambda stretch: MARKS.index(stretch.mark))


class Bar(NamedTuple):
    """The operation with the largest error, among a few consecutive ones."""

    number: int
    """It counts operations, from 1."""
    verdict: r.Verdict
    error: float
    """Infinite where there is a new NaN or infinity."""
    name: str = ""


def error_bars(trace: Trace, result: Trace, measure: str, most: int, progress: Progress) -> list[Bar]:
    """`measure` is a key of `MEASURES`."""
    total = result.query(select(func.count()).select_from(table(r.Verdict)))[0][0]
    bars: dict[int, Bar] = {}
    for index, verdict in enumerate(result.scan(r.Verdict)):
        if index % 1024 == 0:
            progress(index, total)
        column = index * min(most, total) // total
        bar = Bar(index + 1, verdict, _error(verdict, measure))
        if column not in bars or bar.error > bars[column].error:
            bars[column] = bar
    return [bar._replace(name=short_name(readable_name(trace, bar.verdict))) for bar in bars.values()]


def _error(verdict: r.Verdict, measure: str) -> float:
    errors = [0.0]
    for output in outputs_of(verdict):
        if output.get("new_nans") or output.get("new_infs"):
            return math.inf
        if isinstance(error := output.get(measure), int | float) and error > 0:
            errors.append(float(min(error, 1e308)))
    return max(errors)
