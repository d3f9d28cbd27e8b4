"""Where in a buffer the differences are, with the buffer laid out in rows. A click goes there."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from zluda_trace.tui.models.comparison import Comparison, Grid, Survey
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.theme import DIM, heat_style, joined, lines, styled

_WIDEST_CELL = 4


class HeatMap(Widget):
    @dataclass
    class Surveyed(Message):
        survey: Survey | None

    @dataclass
    class Picked(Message):
        index: int

    def __init__(self) -> None:
        super().__init__()
        self._comparison: Comparison | None = None
        self._row_width = 1
        self._survey: Survey | None = None
        self._asked: tuple[Comparison, Grid] | None = None
        self._cursor = -1
        self._reader = BackgroundTask(self, self._say_progress)

    def show(self, comparison: Comparison | None, row_width: int | None) -> None:
        self._comparison, self._row_width = (
            comparison,
            row_width or (comparison.natural_width if comparison else 1),
        )
        if not (comparison and self.size.area and comparison.buffer.length):
            self._asked = None
            self._reader.cancel()
            self._adopt(None)
        self.on_resize()

    def point_at(self, index: int) -> None:
        before, self._cursor = self._cell_at(self._cursor), index
        if self._cell_at(index) != before:
            self.refresh()

    def _cell_at(self, index: int) -> int | None:
        if self._survey and 0 <= index < self._survey.comparison.buffer.length:
            return int(self._survey.grid.cells_of(np.array([index]))[0])
        return None

    def on_resize(self) -> None:
        width, height = self.size
        if (comparison := self._comparison) and comparison.buffer.length and width and height:
            grid = Grid.fit(comparison.buffer.length, self._row_width, width - self._margin, height)
            if self._asked != (comparison, grid):
                self._asked = comparison, grid
                self._reader.ask(lambda progress: comparison.survey(grid, progress), self._adopt)

    def _adopt(self, survey: Survey | None) -> None:
        self._survey = survey
        self._say_progress(None)
        self.post_message(self.Surveyed(survey))
        self.refresh()

    def _say_progress(self, share: float | None) -> None:
        what = "Changes" if self._comparison and not self._comparison.judged else "Differences"
        if share is not None:
            what += f": reading, {share:.0%}"
            if self._survey:
                self._adopt(None)  # the last buffer's map stays only as long as spares a flicker
        elif self._survey:
            rows, columns = self._survey.grid.cell
            what += f" in rows of {self._row_width:,}" + (
                f", {rows:,}×{columns:,} a cell" * (rows * columns > 1)
            )
        self.border_title = what if self._comparison else ""

    @property
    def _margin(self) -> int:
        return 2 + len(str(self._comparison.buffer.length // self._row_width)) if self._comparison else 0

    def _cell_width(self, grid: Grid) -> int:
        return max(1, min(_WIDEST_CELL, (self.size.width - self._margin) // grid.columns))

    def render(self) -> Content:
        if not self._survey:
            return Content()
        grid, comparison = self._survey.grid, self._survey.comparison
        judged, length = comparison.judged, comparison.buffer.length
        looks = [
            heat_style(level, judged) if grid.first_index(cell) < length else (" ", "")
            for cell, level in enumerate(self._survey.heat.tolist())
        ]
        if (cell := self._cell_at(self._cursor)) is not None:
            looks[cell] = "+", "bold reverse"
        width, shown = self._cell_width(grid), []
        for row in range(grid.rows):
            stretches = groupby(looks[row * grid.columns : (row + 1) * grid.columns])
            cells = [styled(symbol * width * len(list(run)), style) for (symbol, style), run in stretches]
            shown.append(joined(styled(f"{row * grid.cell[0]:>{self._margin - 1}} ", DIM), *cells))
        return lines(*shown)

    def on_click(self, event: events.Click) -> None:
        if self._survey and (at := event.get_content_offset(self)):
            grid = self._survey.grid
            column = (at.x - self._margin) // self._cell_width(grid)
            if 0 <= column < grid.columns and at.y < grid.rows:
                cell = at.y * grid.columns + column
                differing = int(self._survey.first[cell])
                found = differing < self._survey.comparison.buffer.length
                self.post_message(self.Picked(differing if found else grid.first_index(cell)))
