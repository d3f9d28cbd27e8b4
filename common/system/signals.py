"""Signals reach the program once, as they would without us in between.

The terminal sends Ctrl-C and its kin to the whole foreground group, so the program has had those already. Any
other was meant for the program and came to us instead.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def forwarding(process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    """The event is set by a signal that comes when the program has ended."""
    late = threading.Event()

    def forward(number: int, _: object) -> None:
        if process.returncode is not None:
            late.set()
        elif not (number in _FROM_KEYBOARD and _in_foreground()):
            process.send_signal(number)

    before = {number: signal.signal(number, forward) for number in _FORWARDED}
    try:
        yield late
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
