"""Shows on a terminal that the worker is compiling, which a program's first run mostly consists of.

The terminal is the program's. So the text is drawn at the cursor, which does not move, and is erased again.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from zluda_trace.common.system.console import takes_escapes
from zluda_trace.common.text import one_line
from zluda_trace.tracer.images.demangle import demangle

_STANDARD_ERROR = 2
_DRAW = "\x1b7\x1b[?7l\x1b[K{}\x1b[?7h\x1b8"
"""Save the cursor, stop wrapping, erase to the line's end, and after the text undo the first two."""
_NAME_WIDTH = 60


def can_show_progress() -> bool:
    return takes_escapes(_STANDARD_ERROR)


class CompileProgress:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: set[str] = set()
        self._active: list[str] = []
        self._seconds = 0.0

    @contextmanager
    def compiling(self, kernel: str) -> Iterator[None]:
        started = time.monotonic()
        with self._lock:
            self._seen.add(kernel)
            self._active.append(kernel)
            self._draw()
        try:
            yield
        finally:
            with self._lock:
                self._seconds += time.monotonic() - started
                self._active.remove(kernel)
                self._draw()

    def _draw(self) -> None:
        text = ""
        if self._active:
            name = one_line(demangle(self._active[-1])).removeprefix("void ")[:_NAME_WIDTH]
            text = f"zluda-trace: compiling kernel {len(self._seen)} ({self._seconds:.0f} s so far): {name}"
        with suppress(OSError):
            os.write(_STANDARD_ERROR, _DRAW.format(text).encode())
