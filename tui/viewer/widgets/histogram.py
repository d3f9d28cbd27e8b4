"""How many elements are how many ULPs apart. It is the heat map's legend too."""

import math
from itertools import pairwise

from textual.content import Content
from textual.widget import Widget

from zluda_trace.replay.analysis.elements import FLOATS
from zluda_trace.tui.models.comparison import EQUAL, NOT_CAPTURED, ULP_BOUNDS, Survey
from zluda_trace.tui.viewer.theme import DIM, heat_style, joined, lines, styled


def _bound(number: int) -> str:
    return f"2^{number.bit_length() - 1}" if number > 256 else str(number)


_LABELS = (
    "0",
    *(_bound(high) if high == low + 1 else f"≤ {_bound(high)}" for low, high in pairwise(ULP_BOUNDS)),
    f"> {_bound(ULP_BOUNDS[-1])}",
    "NaN, inf",
)


class Histogram(Widget):
    _counts: tuple[tuple[str, int, int], ...] = ()
    """A label, a level and a count."""
    _judged = False

    def show(self, survey: Survey | None) -> None:
        self._counts, self.border_title = (), ""
        if survey:
            comparison = survey.comparison
            self._judged = comparison.judged
            self.border_title = "ULPs apart" if comparison.buffer.dtype in FLOATS else "Distance"
            counts = [(_LABELS[level], level, n) for level, n in enumerate(survey.histogram.tolist())]
            equal = comparison.buffer.length - int(survey.histogram.sum()) - survey.not_captured
            if not comparison.judged:
                self.border_title, counts = "Elements", [("changed", 0, int(survey.histogram.sum()))]
            elif comparison.buffer.dtype not in FLOATS:
                counts = counts[1:-1]
            self._counts = (
                ("equal", EQUAL, equal),
                *([("no data", NOT_CAPTURED, survey.not_captured)] if survey.not_captured else []),
                *counts,
            )
        self.refresh()

    def render(self) -> Content:
        if not self._counts:
            return Content()
        most = max(count for _, _, count in self._counts)
        digits = len(f"{most:,}")
        room = max(1, self.size.width - digits - 11)
        shown = []
        for label, level, count in self._counts:
            symbol, style = heat_style(level, self._judged)
            bar = symbol * math.ceil(room * math.log1p(count) / math.log1p(most or 1))
            shown.append(
                joined(
                    styled(f"{label:>8} ", DIM),
                    styled(f"{count:>{digits},} ", "" if count else DIM),
                    styled(bar, style),
                )
            )
        return lines(*shown)
