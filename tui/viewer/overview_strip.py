"""The whole trace on one line: where the red is, and where the cursor is. A click goes there."""

from bisect import bisect_right
from itertools import groupby

from textual import events
from textual.content import Content
from textual.widget import Widget

from zluda_trace.replay.browse.entries import Browser
from zluda_trace.replay.browse.overview import Stretch, overview, worst
from zluda_trace.tui.viewer.background import Latest
from zluda_trace.tui.viewer.look import DIM, GOOD, NAME, POINTER, VERDICT_LOOKS, joined, styled
from zluda_trace.tui.viewer.messages import GoTo

_QUIET = {
    "": ("─", "$foreground 20%"),
    "launch": ("━", NAME),
    "identical": ("━", GOOD),
    "close": ("═", POINTER),
}
_QUIET |= {"unchecked": ("┅", DIM)}


class OverviewStrip(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._stretches: list[Stretch] = []
        self._call = 0
        self._reader = Latest(self)

    def show(self, browser: Browser) -> None:
        self._reader.ask(lambda progress: overview(browser, progress), self._adopt)

    def point_at(self, call: int) -> None:
        self._call = call
        self.refresh()

    def _adopt(self, stretches: list[Stretch]) -> None:
        self._stretches = stretches
        self.refresh()

    def _span(self, column: int) -> range:
        count, width = len(self._stretches), self.size.width
        start = column * count // width
        return range(start, max(start + 1, (column + 1) * count // width))

    def _stretch_at(self, column: int) -> Stretch:
        return worst([self._stretches[index] for index in self._span(column)])

    def render(self) -> Content:
        if not self._stretches:
            return Content()
        here = max(0, bisect_right(self._stretches, self._call, key=lambda stretch: stretch.start) - 1)
        under_cursor = [column for column in range(self.size.width) if here in self._span(column)]
        cells: list[Content] = []
        for mark, run in groupby(self._stretch_at(column).mark for column in range(self.size.width)):
            symbol, style = _QUIET.get(mark) or VERDICT_LOOKS[mark]
            width = len(list(run))
            drawn = symbol * width if mark in _QUIET else symbol.center(width)
            cells += [styled(cell, style if mark in _QUIET else f"bold reverse {style}") for cell in drawn]
        column = under_cursor[len(under_cursor) // 2]
        mark = self._stretch_at(column).mark
        cells[column] = styled("◆", "" if mark in _QUIET else f"reverse {VERDICT_LOOKS[mark][1]}")
        return joined(*cells)

    def on_click(self, event: events.Click) -> None:
        if self._stretches and (at := event.get_content_offset(self)):
            self.post_message(GoTo(self._stretch_at(at.x).call, reveal=False))
