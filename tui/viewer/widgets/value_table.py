"""A buffer's elements, one a line: before, native, translated and the error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from textual.content import Content
from textual.message import Message

from zluda_trace.replay.analysis import elements
from zluda_trace.tui.models.comparison import NOT_FINITE, Comparison, Values, bins
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.theme import DIM, heat_style, joined, styled
from zluda_trace.tui.viewer.widgets.line_view import LineView

_AROUND = 512
"""Elements fetched on each side of those in sight."""
_MARGINS = 3
"""The cursor, the mark and the scroll bar."""
_DROPPED_FIRST = ("relative", "before", "row, column", "ULPs")
_VALUE_WIDTHS = {1: 8, 2: 11, 4: 15, 8: 24}


class Viewport(NamedTuple):
    """The values around one element."""

    comparison: Comparison
    element: int
    span: range
    sides: list[Values]

    @classmethod
    def around(cls, comparison: Comparison, element: int) -> "Viewport":
        length = comparison.buffer.length
        element = max(0, min(element, length - 1))
        span = range(max(0, element - _AROUND), min(length, element + _AROUND))
        return cls(
            comparison, element, span, [comparison.read(s, span.start, span.stop) for s in comparison.sides]
        )


class ValueTable(LineView):
    @dataclass
    class Moved(Message):
        index: int

    class Reshaped(Message):
        """Other columns may fit now."""

    def __init__(self) -> None:
        super().__init__()
        self.comparison: Comparison | None = None
        self.hexadecimal = False
        self.row_width: int | None = None
        self._first = 0
        self._sides: list[Values] = []
        self._asked = range(0)
        self._reader = BackgroundTask(self)

    def show(self, viewport: Viewport | None) -> None:
        comparison, index, self._asked, self._sides = viewport or (None, 0, range(0), [])
        self.comparison, self._first = comparison, self._asked.start
        self._reader.cancel()
        self.set_count(comparison.buffer.length if comparison else 0)
        self.place(index, 0.3)

    def on_resize(self) -> None:
        self.post_message(self.Reshaped())

    def cursor_moved(self) -> None:
        self._fetch(self.cursor)
        self.post_message(self.Moved(self.cursor))

    def heading(self) -> Content:
        columns = self._columns()
        return styled("  " + "".join(name.rjust(width) for name, width in columns.items()), "bold")

    def line(self, index: int, width: int) -> Content:
        self._fetch(index)
        cells = {"index": (str(index), DIM)}
        if self.row_width:
            cells["row, column"] = "{}, {}".format(*divmod(index, self.row_width)), DIM
        if self._sides and 0 <= index - self._first < len(self._sides[0].known):
            cells |= self._cells(index - self._first)
        mark = styled(*cells.get("mark", (" ", "")))
        columns = [(*cells.get(name, ("", "")), room) for name, room in self._columns().items()]
        return joined(mark, *(styled(text.rjust(room), style) for text, style, room in columns))

    def _columns(self) -> dict[str, int]:
        if not (comparison := self.comparison):
            return {}
        digits, size = len(str(self.count)), comparison.dtype.itemsize
        columns = {"index": max(digits, 5)} | ({"row, column": max(digits + 5, 13)} if self.row_width else {})
        columns |= {side.name: max(_VALUE_WIDTHS[size], len(side.name) + 2) for side in comparison.sides}
        columns |= {"error" if comparison.judged else "change": 12}
        if comparison.judged and comparison.buffer.dtype in elements.FLOATS:
            columns |= {"relative": 10, "ULPs": 11}
        for name in _DROPPED_FIRST:
            if sum(columns.values()) > self.size.width - _MARGINS and (comparison.judged or name != "before"):
                columns.pop(name, None)
        return columns

    def _cells(self, at: int) -> dict[str, tuple[str, str]]:
        assert self.comparison
        names = [side.name for side in self.comparison.sides]
        cells = {
            name: (self._text(side.values[at : at + 1]), "") if side.known[at] else ("no data", DIM)
            for name, side in zip(names, self._sides, strict=True)
        }
        cells["before"] = cells["before"][0], DIM
        left, right = (side.values[at : at + 1] for side in self._sides[-2:])
        if not all(side.known[at] for side in self._sides[-2:]) or left.tobytes() == right.tobytes():
            return cells
        found = int(bins(left, right)[0])
        style = heat_style(found, self.comparison.judged)[1]
        absolute, relative = elements.errors(left, right)
        sign = "+" if elements.as_float64(right)[0] >= elements.as_float64(left)[0] else "-"
        distance = int(elements.ulps(left, right)[0])
        error = (
            f"{sign}{absolute[0]:.4g}"
            if elements.is_float(left) or distance >= 10**9
            else f"{sign}{distance}"
        )
        cells |= {
            "mark": ("≠" if self.comparison.judged else "*", style),
            names[-1]: (cells[names[-1]][0], style),
        }
        if found != NOT_FINITE and np.isfinite(absolute[0]):
            cells |= dict.fromkeys(("error", "change"), (error, style))
            cells["relative"] = f"{relative[0]:.2g}", style
            cells["ULPs"] = f"{distance:,}" if distance < 10**7 else f"{distance:.2g}", style
        return cells

    def _text(self, value: elements.Array) -> str:
        if self.hexadecimal:
            return f"{int(elements.bits(value)[0]):#0{2 + 2 * value.itemsize}x}"
        return str(value[0])

    def _fetch(self, index: int) -> None:
        if not (comparison := self.comparison) or index in self._asked or not self.count:
            return
        self._asked = range(index - _AROUND, index + _AROUND)

        def adopt(viewport: Viewport) -> None:
            self._first, self._sides = viewport.span.start, viewport.sides
            self.refresh()

        self._reader.ask(lambda _: Viewport.around(comparison, index), adopt)
