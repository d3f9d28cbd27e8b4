"""One thread's history: its steps beside the source, and its registers and its warp at the cursor."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.message import Message

from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import History, Origin, ThreadStep
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.history import (
    differs,
    lanes_text,
    outcome_text,
    registers_at,
    store_nearest,
    value_text,
)
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.viewer.messages import GoTo, StepThread
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.theme import ACCENT, BAD, DIM, POINTER, WARNING, joined, plain, styled
from zluda_trace.tui.viewer.widgets.dialogs import Choice, Prompt, Scroller
from zluda_trace.tui.viewer.widgets.line_view import LineView
from zluda_trace.tui.viewer.widgets.listing_view import highlighted
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraph, Paragraphs
from zluda_trace.tui.viewer.widgets.source_view import SourceView

_INSTRUCTION_WIDTH = 38
_MOST_REGISTERS = 256


class StepList(LineView):
    @dataclass
    class Moved(Message):
        pass

    placeholder = "Move to a launch, and press S to step through one of its threads."

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[ThreadStep] = []

    def line(self, index: int, width: int) -> Content:
        step = self.steps[index]
        text = highlighted(f"{'  ' * step.depth}{step.instruction}".ljust(_INSTRUCTION_WIDTH), "ptx")
        outcome = styled(outcome_text(step), BAD if differs(step) else "" if step.executed else DIM)
        return joined(styled(f"{step.line:>5} ", DIM), text, " ", outcome)

    def is_marked(self, index: int) -> bool:
        return differs(self.steps[index])

    def cursor_moved(self) -> None:
        self.post_message(self.Moved())


class StepPane(Pane):
    TITLE, POSITION = "Step", 5
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "source_line(1)", "Next line", tooltip="Run to the next source line"),
        Binding("N", "source_line(-1)", "Back to the previous source line", show=False),
        Binding("colon", "run_to", "Run to line", tooltip="Run to a line of the PTX or of the source"),
        Binding("w", "where_from", "Where from", tooltip="Go to what made one of this step's inputs"),
        Binding("m", "mismatch", "Mismatch", tooltip="Run to the next result that the reference lacks"),
        Binding("i", "inlined", "Show the next inlined frame", show=False),
        Binding("u", "undo", "Back to the step before the last jump", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.steps, self.source = StepList(), SourceView()
        self._state, self._details = Paragraphs(), Scroller(id="thread-state")
        self._browser: Browser | None = None
        self._history: History | None = None
        self._remembered: tuple[History, int | None] | None = None
        self._jumps: list[tuple[History, int]] = []
        self._sought: tuple[Origin, int | None] | None = None
        """The store that the next history is wanted for, and an address that it covers."""

    @property
    def block(self) -> tuple[int, int, int] | None:
        return self._history.block if self._history else None

    def compose(self) -> ComposeResult:
        with Horizontal(id="stepping"):
            yield from (self.steps, self.source)
        with self._details:
            yield self._state

    def remember(self, history: History, step: int | None) -> None:
        """With no `step`, it opens on the store that is sought, or else on the first mismatch."""
        origin, address = self._sought or (None, None)
        if origin and address and (origin.block, origin.thread) == (history.block, history.thread):
            step = store_nearest(history.steps, origin.line, address)
        self._sought = None
        self._remembered, self._following = (history, step), None

    def load(self, browser: Browser, row: Row | None) -> None:
        self._browser, action = browser, row.action if row else None
        if self._history and self._remembered and self._remembered[0] is self._history:
            self._remembered = self._history, self.steps.cursor
        history, step = self._remembered or (None, None)
        here = history and action and (history.call, history.node) == (action.step.call, action.step.node)
        self._show(history if here else None, step)

    def _show(self, history: History | None, step: int | None) -> None:
        self._history, steps = history, history.steps if history else []
        self.steps.steps = steps
        self.steps.set_count(len(steps))
        who = f"Block {history.block}, thread {history.thread} on {history.backend}" if history else "Steps"
        self.steps.border_title = plain(who)
        mismatches = (index for index, each in enumerate(steps) if differs(each))
        self.steps.place(next(mismatches, 0) if step is None else step, 0.5)

    @property
    def _step(self) -> ThreadStep | None:
        return self.steps.steps[self.steps.cursor] if self.steps.steps else None

    def on_step_list_moved(self) -> None:
        history, step = self._history, self._step
        if self._browser:
            self.source.follow(
                self._browser.sources, history.locations.get(step.line, []) if history and step else []
            )
        self._details.border_title = f"Step {self.steps.cursor:,} of {self.steps.count:,}" if step else ""
        self._state.show(_describe(history, self.steps.cursor) if history else ())

    def _jump(self, step: int) -> None:
        self._note_place()
        self.steps.go(step, centre=True)

    def _note_place(self) -> None:
        self._jumps += [(self._history, self.steps.cursor)] if self._history else []

    def _run_until(self, wanted: Callable[[ThreadStep], bool], direction: int, otherwise: str) -> None:
        steps = self.steps.steps
        ahead = range(self.steps.cursor + direction, len(steps) if direction > 0 else -1, direction)
        if (found := next((index for index in ahead if wanted(steps[index])), None)) is None:
            self.notify(otherwise, markup=False)
        else:
            self._jump(found)

    def action_source_line(self, direction: int) -> None:
        here = self._step.source if self._step else None
        self._run_until(
            lambda step: step.source not in (None, here), direction, "There is no other source line."
        )

    def action_mismatch(self) -> None:
        self._run_until(differs, 1, "No later result differs from the reference's.")

    def action_run_to(self) -> None:
        def parse(text: str) -> str:
            if not re.fullmatch(r"(.+:)?[0-9]{1,9}", text):
                raise ReplayError(f"{text!r} is not a line")
            return text

        def run(line: str) -> None:
            self._run_until(
                lambda step: line in (str(step.line), step.source), 1, "The thread does not get there again."
            )

        Prompt("Run to line", "A line of the PTX, such as 240, or of the source: scan.cu:31.", parse).ask(
            self, run
        )

    def action_where_from(self) -> None:
        if not (step := self._step):
            return
        choices: list[tuple[Content, int | Origin]] = (
            [(plain(step.origin.text), step.origin)] if step.origin else []
        )
        for name, index in step.inputs.items():
            if index is not None:
                maker = self.steps.steps[index]
                said = f"{name} = {value_text(maker.results.get(name))}"
                choices.append((joined(said, styled(f"  from {maker.instruction}", DIM)), index))
        if choices:
            Choice("Where from", [text for text, _ in choices]).ask(
                self, lambda n: self._go_to(choices[n][1])
            )
        else:
            self.notify("It reads nothing that the thread or the trace wrote.")

    def _go_to(self, place: int | Origin) -> None:
        if isinstance(place, int):
            self._jump(place)
        elif place.call is not None:
            self.post_message(GoTo(place.call, place.node))
        elif place.thread is None:
            self.notify("The thread that wrote it was not logged.")
        elif place.step is not None and self._history and place.thread == self._history.thread:
            self._jump(place.step)
        else:
            self._note_place()
            self._sought = (place, self._step.address) if place.step is None and self._step else None
            self.post_message(StepThread(place.thread, place.step, place.block))

    def action_undo(self) -> None:
        launch = self._history and (self._history.call, self._history.node)
        if self._jumps and (self._jumps[-1][0].call, self._jumps[-1][0].node) == launch:
            self._remembered = self._jumps.pop()
            self._show(*self._remembered)

    def action_inlined(self) -> None:
        self.source.next_frame()


def _describe(history: History, index: int) -> Iterator[Paragraph]:
    for step in history.steps[index : index + 1]:
        yield styled("outcome    ", DIM), styled(outcome_text(step), BAD if differs(step) else "")
        if step.origin:
            yield styled("origin     ", DIM), styled(step.origin.text, ACCENT)
        for name, values in (step.lanes or {}).items():
            yield styled(f"warp {name:<5} ", DIM), plain(lanes_text(values))
        registers = [*registers_at(history.steps, index).items()][:_MOST_REGISTERS]
        shown = (joined(styled(name, POINTER), f"={value_text(value)}") for name, value in registers)
        yield styled("registers  ", DIM), joined(*shown, between="  ")
    yield from (styled(f"note: {note}", WARNING) for note in history.notes)
