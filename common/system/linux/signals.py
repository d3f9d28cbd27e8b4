"""POSIX signals."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPT = signal.SIGINT
"""Asks another process to stop, as Ctrl-C would."""
INTERRUPTIBLE = 0
"""The `creationflags` of a process that may be sent that."""


def is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError)


def prepare_command() -> None:
    """Has a request to end unwind the stack, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup has SIGHUP ignored
            signal.signal(number, lambda number, _: sys.exit(128 + number))


def exit_code_for(status: int) -> int:
    """What to give `sys.exit`, to end with a program's status."""
    return status


def in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def forwarding(process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    """Signals reach `process` once, as they would without us in between.

    The terminal sends Ctrl-C and Ctrl-\\ to the whole foreground group, so it has had those already.
    The event is set by a signal that comes when it has ended.
    """
    from_keyboard = (signal.SIGINT, signal.SIGQUIT)
    forwarded = (*from_keyboard, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    late = threading.Event()

    def forward(number: int, _: object) -> None:
        if process.returncode is not None:
            late.set()
        elif not (number in from_keyboard and in_foreground()):
            process.send_signal(number)

    before = {number: signal.signal(number, forward) for number in forwarded}
    try:
        yield late
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
