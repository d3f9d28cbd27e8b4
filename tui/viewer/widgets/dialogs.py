"""Asking for a line of text or a choice, and showing the keys."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.dom import DOMNode
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.viewer.theme import BAD, DIM, NAME, joined, lines, plain, styled

Value = TypeVar("Value")


class Dialog(ModalScreen[Value]):
    def ask(self, asker: DOMNode, then: Callable[[Value], object]) -> None:
        """`then` is not called if the user backs out."""

        def answered(value: Value | None) -> None:
            if value is not None:
                then(value)

        asker.app.push_screen(self, answered)


class Prompt(Dialog[Value]):
    """Stays open, and says why, while `parse` raises `ReplayError`."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", show=False)]

    def __init__(self, title: str, hint: str, parse: Callable[[str], Value], text: str = "") -> None:
        super().__init__()
        self._heading, self._hint, self._parse, self._text = title, hint, parse, text

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = plain(self._heading)
            yield Input(self._text, compact=True, select_on_focus=False)
            yield Static(styled(self._hint, DIM))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self.dismiss(self._parse(event.value.strip()))
        except ReplayError as error:
            self.query_one(Static).update(styled(error, BAD))


class Choice(Dialog[int]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", show=False),
        Binding("j", "step(1)", show=False),
        Binding("k", "step(-1)", show=False),
    ]

    def __init__(self, title: str, options: Sequence[Content], current: int = 0) -> None:
        super().__init__()
        self._heading, self._options, self._current = title, options, current

    def compose(self) -> ComposeResult:
        options = OptionList(*self._options, classes="dialog")
        options.border_title, options.highlighted = plain(self._heading), self._current
        yield options

    def action_step(self, by: int) -> None:
        options = self.query_one(OptionList)
        options.highlighted = ((options.highlighted or 0) + by) % len(self._options)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class Scroller(VerticalScroll):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
        Binding("g", "scroll_home", show=False),
        Binding("G", "scroll_end", show=False),
    ]


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark", "dismiss", show=False)]

    def __init__(self, panes: Sequence[str]) -> None:
        super().__init__()
        self._panes = {"keys": " ".join(map(str, range(1, len(panes) + 1))), "panes": ", ".join(panes)}

    def compose(self) -> ComposeResult:
        text = files(__package__).joinpath("help.txt").read_text(encoding="utf-8").format_map(self._panes)
        shown = [
            joined(styled(line[:15], f"bold {NAME}"), line[15:])
            if line.startswith(" ")
            else styled(line, "bold")
            for line in text.splitlines()
        ]
        with Scroller(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Keys", "j k scroll, Esc closes"
            yield Static(lines(*shown))
