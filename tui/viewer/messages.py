"""What widgets ask of the app."""

from dataclasses import dataclass

from textual.message import Message


@dataclass
class GoTo(Message):
    """Move the call list."""

    call: int
    node: int | None = None
    reveal: bool = True
    """Drop a filter that hides the call."""
    element: tuple[int, int] | None = None
    """An allocation and an offset, to show among that call's buffers."""


@dataclass
class StepThread(Message):
    """Run the last `step` again for another thread, and show this step of it."""

    thread: tuple[int, int, int]
    step: int | None
    block: tuple[int, int, int] | None = None
    """If it is another."""
