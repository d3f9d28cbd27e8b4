"""Source text with line numbers. Only the lines in sight are highlighted."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from zluda_trace.tui.models.code import Listing
from zluda_trace.tui.viewer.theme import ACCENT, BAD, DIM, GOOD, NAME, POINTER, WARNING, joined, plain, styled
from zluda_trace.tui.viewer.widgets.line_view import LineView

_STYLES = {
    Token.Comment: f"italic {DIM}",
    Token.Keyword.Type: ACCENT,
    Token.Keyword.Reserved: ACCENT,
    Token.Keyword: NAME,
    Token.Name.Label: GOOD,
    Token.Name.Attribute: ACCENT,
    Token.Name.Variable: POINTER,
    Token.Literal.Number: WARNING,
    Token.Literal.String: GOOD,
}
_WIDEST = 400
_SIDEWAYS = 8


@lru_cache(2048)
def highlighted(line: str, language: str) -> Content:
    """`language` is a name of Pygments'."""
    text = plain(line[:_WIDEST]).plain
    parts = []
    for _, token, piece in get_lexer_by_name(language).get_tokens_unprocessed(text + "\n"):
        style = next((style for kind, style in _STYLES.items() if token in kind), "")
        parts.append(styled(piece.removesuffix("\n"), style))
    return joined(*parts)


class ListingView(LineView):
    @dataclass
    class Moved(Message):
        view: "ListingView"

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "sideways(-1)", show=False),
        Binding("right,l", "sideways(1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.listing = Listing([])
        self._language = "ptx"
        self._marks: frozenset[int] = frozenset()

    def show(self, title: str, listing: Listing, language: str, marks: frozenset[int] = frozenset()) -> None:
        """`marks` are the indices of lines to point out."""
        self.border_title, self.listing, self._language, self._marks = plain(title), listing, language, marks
        self.set_count(len(listing.lines), _WIDEST)
        self.place(min(marks, default=listing.first), 0.4 if marks else 0)

    def say(self, title: str, text: str) -> None:
        self.placeholder = text
        self.show(title, Listing([]), "ptx")

    def cursor_moved(self) -> None:
        self.post_message(self.Moved(self))

    def is_marked(self, index: int) -> bool:
        return index in self._marks

    def line(self, index: int, width: int) -> Content:
        number = styled(f"{index + 1:>{len(str(self.count))}}", DIM)
        mark = styled("▶", f"bold {BAD}") if self.is_marked(index) else " "
        return joined(number, mark, highlighted(self.listing.lines[index], self._language))

    def action_sideways(self, direction: int) -> None:
        self.scroll_to(x=self.scroll_offset.x + direction * _SIDEWAYS, animate=False, force=True)
