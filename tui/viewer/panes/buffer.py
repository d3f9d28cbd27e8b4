"""One buffer of the call under the cursor: its values, a heat map and a histogram."""

import re
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.widgets import Static

from zluda_trace.common.progress import Progress
from zluda_trace.replay.analysis.elements import DTYPES
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format.records import Step
from zluda_trace.tui.models.buffers import Buffer, buffers_of
from zluda_trace.tui.models.comparison import Comparison
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.models.wording import size_text
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.messages import GoTo
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.theme import BAD, DIM, NAME, POINTER, joined, lines, plain, styled
from zluda_trace.tui.viewer.widgets.dialogs import Choice, Prompt
from zluda_trace.tui.viewer.widgets.heat_map import HeatMap
from zluda_trace.tui.viewer.widgets.histogram import Histogram
from zluda_trace.tui.viewer.widgets.value_table import ValueTable, Viewport

_ROLE_STYLES = {"differs": ("≠", BAD), "written": ("*", NAME), "unchanged": ("·", DIM)}
_ROOM_FOR_BOTH = 32
"""Lines that show the values and the charts together."""


class BufferPane(Pane):
    TITLE, POSITION = "Buffer", 1
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "difference(False)", "Next diff", tooltip="Go to the buffer's next difference"),
        Binding("N", "difference(True)", "Previous diff", show=False),
        Binding("right,l,right_square_bracket", "buffer(1)", "Buffer", key_display="←→"),
        Binding("left,h,left_square_bracket", "buffer(-1)", show=False),
        Binding("t", "type", "Type", tooltip="Read the buffer as another element type"),
        Binding("H", "hex", "Hex", tooltip="Show the elements' bits"),
        Binding("w", "width", "Width", tooltip="Set the buffer's row width"),
        Binding("m", "map", "Map", tooltip="Give the heat map more room, or less"),
        Binding("s", "source", "Writer", tooltip="Go to the call that last wrote this element"),
        Binding("colon", "index", "Go to element", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.table = ValueTable()
        self.sought: tuple[int, int] | None = None
        """The allocation and offset to show next."""
        self._names, self._heat_map = Static(id="buffer-names"), HeatMap()
        self._row: Row | None = None
        self._buffers: list[Buffer] = []
        self._chosen = 0
        self._reader, self._finder = (
            BackgroundTask(self, self._say_progress),
            BackgroundTask(self, self._say_progress),
        )

    def compose(self) -> ComposeResult:
        yield self._names
        with Vertical(id="values"):
            yield Static(id="value-heading")
            yield self.table
        with Container(id="charts"):
            yield self._heat_map
            yield Histogram()

    @property
    def element(self) -> tuple[int, int] | None:
        """The allocation and offset under the cursor."""
        if not (comparison := self.table.comparison):
            return None
        buffer = comparison.buffer
        return buffer.allocation.id, buffer.offset + self.table.cursor * comparison.dtype.itemsize

    @property
    def moving(self) -> bool:
        return self._reader.fresh or self._finder.fresh

    def on_resize(self) -> None:
        self.set_class(self.size.height < _ROOM_FOR_BOTH, "-cramped")

    def load(self, browser: Browser, row: Row | None) -> None:
        sought, self.sought = self.sought, None

        def read(_: Progress) -> tuple[list[Buffer], int, Viewport | None]:
            if not (row and (buffers := buffers_of(row))):
                return [], 0, None
            for number, buffer in enumerate(buffers):
                if sought and buffer.holds(*sought):
                    return buffers, number, _viewport(row, buffer, sought[1])
            return buffers, 0, _viewport(row, buffers[0], None)

        def adopt(answer: tuple[list[Buffer], int, Viewport | None]) -> None:
            self._finder.cancel()
            self._row, self.table.row_width = row, None
            self._buffers, self._chosen, viewport = answer
            self._show(viewport)

        self._reader.ask(read, adopt)

    def _choose(self, number: int, buffer: Buffer, offset: int | None) -> None:
        def adopt(viewport: Viewport) -> None:
            self.table.row_width = self.table.row_width if number == self._chosen else None
            self._chosen, self._buffers[number] = number, buffer
            self._show(viewport)

        if row := self._row:
            self._finder.ask(lambda _: _viewport(row, buffer, offset), adopt)

    def _show(self, viewport: Viewport | None) -> None:
        self.table.placeholder = "" if viewport else "This call touches no memory that the trace knows of."
        self.table.show(viewport)
        self._heat_map.show(self.table.comparison, self.table.row_width)
        self._draw()

    def _draw(self) -> None:
        names = []
        for number, buffer in list(enumerate(self._buffers))[max(0, self._chosen - 2) :]:
            symbol, style = _ROLE_STYLES[buffer.role]
            name = joined(" ", styled(symbol, style), f" {buffer.name} ")
            names.append(name.stylize_before("bold underline on $panel" if number == self._chosen else DIM))
        about = Content()
        if self._buffers:
            buffer = self._buffers[self._chosen]
            pattern = (buffer.output or {}).get("pattern")
            about = joined(
                styled(f" {buffer.place}", POINTER),
                f"{buffer.dtype}[{buffer.length:,}]",
                styled(f"{size_text(buffer.size)}, {buffer.role}", DIM),
                styled(pattern, BAD) if pattern else "",
                between="  ",
            )
        self._names.update(lines(joined(*names, between=" "), about), layout=False)
        self.query_one("#value-heading", Static).update(self.table.heading(), layout=False)
        self._say_progress(None)

    def _say_progress(self, share: float | None) -> None:
        row = self._row
        name = row and (row.action.name if row.action and row.action.launch else row.entry.function.name)
        title = f"Buffers of {row.label}, {name}" if row else "Buffers"
        self._names.border_title = plain(title + ("" if share is None else f": searching, {share:.0%}"))

    def on_value_table_moved(self, event: ValueTable.Moved) -> None:
        self._heat_map.point_at(event.index)

    def on_value_table_reshaped(self) -> None:
        self._draw()

    def on_heat_map_surveyed(self, event: HeatMap.Surveyed) -> None:
        self.query_one(Histogram).show(event.survey)

    def on_heat_map_picked(self, event: HeatMap.Picked) -> None:
        self.table.go(event.index, centre=True)

    def action_difference(self, backwards: bool) -> None:
        def arrive(index: int | None) -> None:
            if index is None:
                self.notify(f"No {'earlier' if backwards else 'further'} difference in this buffer.")
            else:
                self.table.go(index, centre=True)

        if comparison := self.table.comparison:
            start = self.table.cursor
            self._finder.ask(lambda progress: comparison.next_difference(start, backwards, progress), arrive)

    def action_buffer(self, by: int) -> None:
        if self._buffers:
            number = (self._chosen + by) % len(self._buffers)
            self._choose(number, self._buffers[number], None)

    def action_type(self) -> None:
        def retype(choice: int) -> None:
            if element := self.element:
                self._choose(
                    self._chosen, self._buffers[self._chosen]._replace(dtype=names[choice]), element[1]
                )

        if self._buffers:
            buffer, names = self._buffers[self._chosen], list(DTYPES)
            Choice("Element type", [*map(plain, names)], names.index(buffer.dtype)).ask(self, retype)

    def action_hex(self) -> None:
        self.table.hexadecimal = not self.table.hexadecimal
        self.table.refresh()

    def action_map(self) -> None:
        self.toggle_class("-mapped")

    def action_width(self) -> None:
        def reshape(width: int) -> None:
            self.table.row_width = width or None
            self._heat_map.show(self.table.comparison, self.table.row_width)
            self.table.refresh()
            self._draw()

        hint = "Elements in a row of the heat map. 0 goes by the launch's shape."
        Prompt("Row width", hint, _number).ask(self, reshape)

    def action_index(self) -> None:
        def parse(text: str) -> int:
            row, comma, column = text.rpartition(",")
            if comma and not self.table.row_width:
                raise ReplayError("set a row width first, with w")
            index = _number(row or "0") * (self.table.row_width or 0) + _number(column)
            if index >= self.table.count:
                raise ReplayError(f"the buffer has only {self.table.count:,} elements")
            return index

        prompt = Prompt("Go to element", "An index, or row, column.", parse)
        prompt.ask(self, lambda index: self.table.go(index, centre=True))

    def action_source(self) -> None:
        if not ((comparison := self.table.comparison) and self.table.count):
            return
        index, element = self.table.cursor, self.element

        def arrive(step: Step | None) -> None:
            if step is None:
                self.notify("No earlier call wrote this element.")
                return
            if step.kind == "found":
                self.notify("No recorded call wrote it: this is where it was first seen with that value.")
            self.post_message(GoTo(step.call, step.node, element=element))

        self._finder.ask(lambda progress: comparison.last_writer(index, progress), arrive)


def _viewport(row: Row, buffer: Buffer, offset: int | None) -> Viewport:
    """At an offset into the allocation, or else at the first difference."""
    comparison = Comparison(row, buffer)
    if offset is None:
        return Viewport.around(comparison, comparison.first_difference() or 0)
    return Viewport.around(comparison, (offset - buffer.offset) // comparison.dtype.itemsize)


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}|0[xX][0-9a-fA-F]{1,12}", text := text.strip()):
        raise ReplayError(f"{text!r} is not a whole number")
    return int(text, 16 if text[:2].lower() == "0x" else 10)
