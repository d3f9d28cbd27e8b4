"""The whole trace on one line: where the red is, and where the cursor is. A click goes there."""

from bisect import bisect_left, bisect_right
from itertools import groupby

from textual import events
from textual.content import Content
from textual.widget import Widget

from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.overview import Stretch, overview, resample
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.messages import GoTo
from zluda_trace.tui.viewer.theme import DIM, GOOD, NAME, POINTER, VERDICT_STYLES, joined, styled

_QUIET = {
    "": ("─", "$foreground 20%"),
    "launch": ("━", NAME),
    "identical": ("━", GOOD),
    "close": ("═", POINTER),
    "unchecked": ("┅", DIM),
}
"""Marks that are drawn as a line. The others are a block with their symbol in it."""


class OverviewStrip(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._stretches: list[Stretch] = []
        self._columns: list[Stretch] = []
        self._call = 0
        self._reader = BackgroundTask(self)

    def show(self, browser: Browser) -> None:
        self._reader.ask(lambda progress: overview(browser, progress), self._adopt)

    def point_at(self, call: int) -> None:
        before, self._call = self._cursor, call
        if self._cursor != before:
            self.refresh()

    @property
    def _cursor(self) -> int:
        """The middle of the columns that stand for the call's stretch."""
        starts = [column.start for column in self._columns] or [0]
        last = max(0, bisect_right(starts, self._call) - 1)
        return (bisect_left(starts, starts[last]) + last) // 2

    def _adopt(self, stretches: list[Stretch]) -> None:
        self._stretches = stretches
        self.on_resize()

    def on_resize(self) -> None:
        self._columns = resample(self._stretches, self.size.width)
        self.refresh()

    def render(self) -> Content:
        if not self._columns:
            return Content()
        line = joined(*(_drawn(mark, len(list(run))) for mark, run in groupby(c.mark for c in self._columns)))
        mark = self._columns[at := self._cursor].mark
        cursor = styled("◆", "" if mark in _QUIET else f"reverse {VERDICT_STYLES[mark][1]}")
        return joined(line[:at], cursor, line[at + 1 :])

    def on_click(self, event: events.Click) -> None:
        if self._columns and (at := event.get_content_offset(self)):
            self.post_message(GoTo(self._columns[at.x].call, reveal=False))


def _drawn(mark: str, width: int) -> Content:
    if mark in _QUIET:
        return styled(_QUIET[mark][0] * width, _QUIET[mark][1])
    symbol, style = VERDICT_STYLES[mark]
    return styled(symbol.center(width), f"bold reverse {style}")
