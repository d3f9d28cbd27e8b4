"""Text that wraps under itself, beside its label."""

from collections.abc import Iterable

from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from zluda_trace.tui.viewer.theme import joined, lines

Paragraph = Content | tuple[Content, Content]
"""A text, or a label and a text."""


class Paragraphs(Widget):
    _paragraphs: tuple[Paragraph, ...] = ()
    _wrapped: tuple[int, list[Content]] = (-1, [])

    def show(self, paragraphs: Iterable[Paragraph]) -> None:
        self._paragraphs, self._wrapped = tuple(paragraphs), (-1, [])
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Content:
        return lines(*self._lines(self.size.width))

    def _lines(self, width: int) -> list[Content]:
        if self._wrapped[0] != width:
            self._wrapped = (
                width,
                [line for paragraph in self._paragraphs for line in _wrap(paragraph, width)],
            )
        return self._wrapped[1]


def _wrap(paragraph: Paragraph, width: int) -> list[Content]:
    label, text = paragraph if isinstance(paragraph, tuple) else (Content(), paragraph)
    if (indent := label.cell_length) + text.cell_length <= width:
        return [joined(label, text)]
    if indent > width // 2:
        label, text, indent = Content(), joined(label, text), 0
    first, *rest = text.wrap(max(1, width - indent))
    return [joined(label, first), *(joined(" " * indent, line) for line in rest)]
