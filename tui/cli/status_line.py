"""A line at the foot of a terminal that a program is also writing to."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from zluda_trace.common.system.console import takes_escapes
from zluda_trace.common.system.signals import in_foreground

_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_MAKE_ROOM = "\x1bD\x1b[A"
"""Down a row, scrolling if that is the last, and up again."""
_LEAST_ROWS = 3


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a text there, if standard error is a terminal.

    The rows above it scroll by themselves, so that the program's own output stays as it is.
    """
    rows = 0

    def show(text: str) -> None:
        nonlocal rows
        with suppress(OSError):
            size = os.get_terminal_size(sys.stderr.fileno())
            if size.lines < _LEAST_ROWS or not in_foreground():
                return
            room, rows = _MAKE_ROOM * (size.lines != rows), size.lines
            line = f"\x1b[{rows};1H\x1b[0m\x1b[2K\x1b[7m{text[: size.columns - 1]}\x1b[0m"
            _write(f"{room}{_SAVE_CURSOR}\x1b[1;{rows - 1}r{line}{_RESTORE_CURSOR}")

    try:
        yield show if sys.stderr.isatty() and takes_escapes(sys.stderr.fileno()) else lambda _: None
    finally:
        if rows:
            with suppress(OSError):
                _write(f"{_SAVE_CURSOR}\x1b[r\x1b[{rows};1H\x1b[2K{_RESTORE_CURSOR}")


def _write(text: str) -> None:
    """In one piece, which the program's writes cannot come between."""
    os.write(sys.stderr.fileno(), text.encode())
