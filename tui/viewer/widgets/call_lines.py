"""How one row of the call list looks."""

import re
from typing import NamedTuple

from textual.content import Content

from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.records import Thread
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Heading, Row
from zluda_trace.tui.viewer.theme import ACCENT, BAD, DIM, POINTER, VERDICT_STYLES, joined, styled

_DEEPEST_INDENT = 8
_PLACE = re.compile(r"\b(?:alloc|pinned|managed|array)\d+(?:\+0x[0-9a-f]+)?")


class Line(NamedTuple):
    row: Row | None
    """None for a heading, which the cursor passes over."""
    left: Content
    right: Content = Content()


class LineMaker:
    def __init__(self, browser: Browser, nested: bool) -> None:
        self._nested = nested
        self._digits = len(str(browser.calls.last)) + 1
        self._threaded = browser.trace.last_id(Thread) > 1

    def line(self, row: Row | Heading) -> Line:
        if isinstance(row, Heading):
            margin = " " * (self._digits + 3 + 3 * self._threaded)
            text = f"⋯ {row.text} (. unfolds)" if row.folded else f"▾ {row.text}"
            return Line(None, styled(margin + text, DIM if row.folded else ACCENT))
        try:
            return self._call(row)
        except TraceError as error:
            return Line(row, styled(f" {row.label:>{self._digits}} {error}", BAD))

    def _call(self, row: Row) -> Line:
        call, trouble = row.entry.call, _errors(row)
        symbol, style = VERDICT_STYLES.get(row.verdict or ("failed" if trouble else ""), (" ", ""))
        number = row.label.removeprefix(str(call.id)) or row.label
        left = joined(
            styled(symbol, f"bold {style}"),
            styled(f"{number:>{self._digits}} ", DIM),
            styled(f"t{call.thread:<2}" if self._threaded else "", DIM),
            " " + "  " * min(call.depth * self._nested + row.is_node, _DEEPEST_INDENT),
            _what(row, BAD if trouble or row.verdict in DIVERGENT else ""),
        )
        worth_a_word = row.verdict not in (None, "identical")
        return Line(row, left, styled(row.verdict, style) if worth_a_word else styled(trouble, BAD))


def _errors(row: Row) -> str:
    if row.entry.failed and not row.is_node:
        return row.entry.status
    return row.action.fault if row.action else ""


def _what(row: Row, style: str) -> Content:
    if row.action and (row.action.launch or row.is_node):
        name, rest = styled(row.action.name, f"bold {style}"), row.action.configuration
    else:
        name, rest = styled(row.entry.function.name, style), f"({row.entry.argument_text})"
    return joined(name, styled(rest, DIM).highlight_regex(_PLACE, style=POINTER))
