"""The calls: a window of rows around the cursor, and another when the cursor nears its edge."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from textual import events, on
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from zluda_trace.common.progress import Progress
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.filters import CallFilter
from zluda_trace.tui.models.rows import Row, window
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.theme import ACCENT, joined, spread, styled
from zluda_trace.tui.viewer.widgets.call_lines import Line, LineMaker
from zluda_trace.tui.viewer.widgets.line_view import LineView

_REACH = 150
"""Calls fetched on each side of the cursor."""
_EDGE = 70
_WHEEL = 3
_NONE_PASS = "No call passes. Esc shows all."


class _Fetched(NamedTuple):
    wanted: CallFilter
    lines: list[Line]
    at_start: bool
    at_end: bool


class CallList(LineView):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "app.show('buffer')", "Buffers", show=False),
        Binding("left,h", "caller", show=False),
    ]

    @dataclass
    class Moved(Message):
        row: Row

    def __init__(self, browser: Browser) -> None:
        super().__init__()
        self.browser = browser
        self.wanted = CallFilter()
        self.query_text = ""
        self.row: Row | None = None
        self.placeholder = "Reading…"
        self._lines: list[Line] = []
        self._at_start = self._at_end = True
        self._jumping = False
        self._reader = BackgroundTask(self, self.say_progress)

    def show_call(self, call: int, node: int | None = None, *, reveal: bool = False) -> None:
        """Go to `call`, or to the nearest in the list; with `reveal`, dropping a filter that hides it."""
        self._jumping = True

        def arrive(fetched: _Fetched) -> None:
            self._jumping = False
            if fetched.wanted != self.wanted:
                self.wanted, self.query_text = fetched.wanted, ""
            first = not self._lines
            self._adopt(fetched, _nearest(fetched.lines, call, node))
            if first:
                self.place(self.cursor, 0.5)
            else:
                self.go(self.cursor, centre=True)

        self._reader.ask(lambda progress: self._read(call, reveal, progress), arrive)

    @property
    def jumping(self) -> bool:
        return self._jumping and self._reader.fresh

    def set_filter(self, wanted: CallFilter, query_text: str) -> None:
        self.wanted, self.query_text = wanted, query_text
        self.show_call(self.row.entry.call.id if self.row else 1)

    def toggle(self, switch: str) -> None:
        change: dict[str, Any] = {switch: not getattr(self.wanted, switch)}
        self.set_filter(replace(self.wanted, **change), self.query_text.replace(switch, "").strip())

    def to_node(self, verdicts: tuple[str, ...], direction: int) -> bool:
        """Go to another node of this graph launch with one of these verdicts, if there is one that way."""
        for index in range(self.cursor + direction, self.count if direction > 0 else -1, direction):
            row = self._lines[index].row
            if not (row and row.is_node and self.row and row.key[0] == self.row.key[0]):
                break
            if row.verdict in verdicts:
                self.go(index, centre=True)
                return True
        return False

    def line(self, index: int, width: int) -> Content:
        _, left, right = self._lines[index]
        return spread(left, right, width - 1)

    def go(self, index: int, *, centre: bool = False) -> None:
        index = min(max(0, index), self.count - 1)
        onwards, backwards = range(max(index, 0), self.count), range(index, -1, -1)
        for candidates in (onwards, backwards) if index >= self.cursor else (backwards, onwards):
            if (found := next((i for i in candidates if self._lines[i].row), None)) is not None:
                super().go(found, centre=centre)
                return

    def cursor_moved(self) -> None:
        row = self._lines[self.cursor].row
        assert row
        if not self.row or (self.row.key, self.row.entry.browser) != (row.key, row.entry.browser):
            self.row = row
            self.post_message(self.Moved(row))
        near_start = self.cursor < _EDGE and not self._at_start
        near_end = self.count - self.cursor < _EDGE and not self._at_end
        if (near_start or near_end) and not self._reader.busy:
            self._reader.ask(lambda progress: self._read(row.entry.call.id, False, progress), self._slide)

    def action_first(self) -> None:
        self.show_call(1)

    def action_last(self) -> None:
        self.show_call(self.browser.calls.last + 1)

    def action_caller(self) -> None:
        row = self.row
        if row and (caller := row.entry.call.id if row.is_node else row.entry.call.parent):
            self.show_call(caller, 0, reveal=True)

    @on(events.Click)
    async def _open_on_double_click(self, event: events.Click) -> None:
        if event.chain == 2:
            await self.run_action("app.show('buffer')")

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, _WHEEL)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -_WHEEL)

    def _wheel(self, event: events.MouseEvent, by: int) -> None:
        event.prevent_default().stop()
        self.set_top(self.scroll_offset.y + by)
        self.action_move(by)

    def say_progress(self, share: float | None) -> None:
        switches = [name for name in ("operations", "noise") if getattr(self.wanted, name)]
        words = [
            *filter(None, [self.query_text]),
            *(name for name in switches if name not in self.query_text),
        ]
        searching = [] if share is None else [f"searching, {share:.0%} (Esc stops)"]
        self.border_title = joined(
            "Calls", *(styled(word, ACCENT) for word in words), *searching, between="  "
        )

    def _read(self, call: int, reveal: bool, progress: Progress) -> _Fetched:
        browser, wanted = self.browser, self.wanted
        for candidate in (wanted, CallFilter(noise=wanted.noise), CallFilter(noise=True)) if reveal else ():
            if any(browser.calls.batches(candidate, call, call)):
                wanted = candidate
                break
        found = window(browser, wanted, call, _REACH, progress)
        maker = LineMaker(browser, nested=not wanted.narrows)
        return _Fetched(wanted, [maker.line(row) for row in found.rows], found.at_start, found.at_end)

    def _slide(self, fetched: _Fetched) -> None:
        keys = [line.row and line.row.key for line in fetched.lines]
        if self.row and self.row.key in keys:
            self._adopt(fetched, keys.index(self.row.key))

    def _adopt(self, fetched: _Fetched, cursor: int) -> None:
        on_screen = self.cursor - self.scroll_offset.y
        _, self._lines, self._at_start, self._at_end = fetched
        self.cursor = cursor
        self.placeholder = _NONE_PASS if self.browser.calls.last else "The program made no CUDA call."
        self.set_count(len(self._lines))
        self.set_top(cursor - on_screen)
        self.say_progress(None)


def _nearest(lines: list[Line], call: int, node: int | None) -> int:
    """Given no node, a graph launch's worst is meant, if any is worse than identical."""
    rows = [(index, line.row) for index, line in enumerate(lines) if line.row]
    for index, row in rows:
        worst = row.verdict == row.entry.verdict and row.verdict not in (None, "identical")
        if row.is_node and row.key[0] == call and (worst if node is None else row.label == f"{call}.{node}"):
            return index
    return next((index for index, row in rows if row.key[0] >= call), rows[-1][0] if rows else 0)
