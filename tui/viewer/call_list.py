"""The calls: a window of rows around the cursor, and another when the cursor nears its edge."""

import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from textual import events, on
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from zluda_trace.replay.browse import Progress
from zluda_trace.replay.browse.entries import SEVERITY, Browser
from zluda_trace.replay.browse.filters import CallFilter
from zluda_trace.replay.browse.rows import Heading, Row, Window, window
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.records import Thread
from zluda_trace.tui.viewer.background import Latest
from zluda_trace.tui.viewer.line_view import LineView
from zluda_trace.tui.viewer.look import ACCENT, BAD, DIM, POINTER, VERDICT_LOOKS, joined, spread, styled

_REACH = 150
"""Calls fetched on each side of the cursor."""
_EDGE = 70
_DEEPEST_INDENT = 8
_WHEEL = 3
_PLACE = re.compile(r"\b(?:alloc|pinned|managed|array)\d+(?:\+0x[0-9a-f]+)?")


class _Line(NamedTuple):
    row: Row | None
    left: Content
    right: Content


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
        self._lines: list[_Line] = []
        self._at_start = self._at_end = True
        self._jumping = False
        self._reader = Latest(self, self.say_progress)

    def show_call(self, call: int, node: int | None = None, *, reveal: bool = False) -> None:
        """Go to `call`, or to the nearest in the list; with `reveal`, dropping a filter that hides it."""
        self._jumping = True

        def arrive(answer: tuple[CallFilter, Window, list[_Line]]) -> None:
            self._jumping = False
            if answer[0] != self.wanted:
                self.wanted, self.query_text = answer[0], ""
            self._adopt(*answer[1:], self._nearest(answer[2], call, node))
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
        near = (self.cursor < _EDGE and not self._at_start) or (
            self.count - self.cursor < _EDGE and not self._at_end
        )
        if near and not (self._jumping and self._reader.busy):
            self._reader.ask(lambda progress: self._read(row.entry.call.id, False, progress), self._slide)

    def action_first(self) -> None:
        self.show_call(1)

    def action_last(self) -> None:
        self.show_call(self.browser.calls.last + 1)

    def action_caller(self) -> None:
        if self.row and (
            caller := self.row.entry.call.id if self.row.is_node else self.row.entry.call.parent
        ):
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
        self.border_subtitle = "" if share is None else f"searching {share:.0%}"

    def _read(self, call: int, reveal: bool, progress: Progress) -> tuple[CallFilter, Window, list[_Line]]:
        browser, wanted = self.browser, self.wanted
        for candidate in (wanted, CallFilter(noise=wanted.noise), CallFilter(noise=True)) if reveal else ():
            if any(browser.calls.batches(candidate, call, call)):
                wanted = candidate
                break
        found = window(browser, wanted, call, _REACH, progress)
        layout = _Layout(browser)
        return wanted, found, [layout.line(row) for row in found.rows]

    def _slide(self, answer: tuple[CallFilter, Window, list[_Line]]) -> None:
        keys = [line.row and line.row.key for line in answer[2]]
        if self.row and self.row.key in keys:
            self._adopt(*answer[1:], keys.index(self.row.key))

    def _adopt(self, found: Window, lines: list[_Line], cursor: int) -> None:
        on_screen = self.cursor - self.scroll_offset.y if self._lines else self.rows_in_sight // 2
        self._lines, self._at_start, self._at_end, self.cursor = lines, found.at_start, found.at_end, cursor
        empty = (
            "The program made no CUDA call."
            if not self.browser.calls.last
            else "No call passes. Esc shows all."
        )
        self.placeholder = empty
        self.set_count(len(lines))
        self.set_top(cursor - on_screen)
        switches = [name for name in ("operations", "noise") if getattr(self.wanted, name)]
        said = " ".join(
            [self.query_text, *(name for name in switches if name not in self.query_text)]
        ).strip()
        self.border_title = joined("Calls", styled(f"  {said}", ACCENT) if said else "")

    @staticmethod
    def _nearest(lines: list[_Line], call: int, node: int | None) -> int:
        rows = [(index, line.row) for index, line in enumerate(lines) if line.row]
        later = [(index, row) for index, row in rows if row.entry.call.id >= call]
        nodes = [(i, row) for i, row in later if row.entry.call.id == call and row.is_node]
        if node is None:
            meant = [
                (i, row) for i, row in nodes if row.verdict == row.entry.verdict not in (None, SEVERITY[0])
            ]
        else:
            meant = [(i, row) for i, row in nodes if row.label == f"{call}.{node}"]
        return next((index for index, _ in meant + later + rows[-1:]), 0)


class _Layout:
    def __init__(self, browser: Browser) -> None:
        self._digits = len(str(browser.calls.last)) + 1
        self._threaded = browser.trace.last_id(Thread) > 1

    def line(self, row: Row | Heading) -> _Line:
        if isinstance(row, Heading):
            margin = " " * (self._digits + 3 + 3 * self._threaded)
            text = f"⋯ {row.text} (. unfolds)" if row.folded else f"▾ {row.text}"
            return _Line(None, styled(margin + text, DIM if row.folded else ACCENT), Content())
        try:
            return self._call_line(row)
        except TraceError as error:
            return _Line(row, styled(f" {row.label:>{self._digits}} {error}", BAD), Content())

    def _call_line(self, row: Row) -> _Line:
        entry, action = row.entry, row.action
        trouble = (entry.status if entry.failed and not row.is_node else "") or (
            action.fault if action else ""
        )
        mark = row.verdict or ("failed" if trouble else "")
        symbol, style = VERDICT_LOOKS.get(mark, (" ", ""))
        if action and action.launch:
            name, rest = (
                styled(action.name, f"bold {style if mark in SEVERITY[-2:] else ''}"),
                action.configuration,
            )
        elif action and row.is_node:
            name, rest = styled(action.name, ""), ""
        else:
            name, rest = styled(entry.function.name, BAD if trouble else ""), f"({entry.argument_text})"
        left = joined(
            styled(symbol, f"bold {style}"),
            styled(f"{row.label.removeprefix(str(entry.call.id)) or row.label:>{self._digits}} ", DIM),
            styled(f"t{entry.call.thread:<2}" if self._threaded else "", DIM),
            " " + "  " * min(entry.call.depth + row.is_node, _DEEPEST_INDENT),
            name,
            styled(rest, DIM).highlight_regex(_PLACE, style=POINTER),
        )
        word = styled(row.verdict, style) if row.verdict not in (None, SEVERITY[0]) else Content()
        return _Line(row, left, word or styled(trouble, BAD))
