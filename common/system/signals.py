"""Signals: those that end this process, and those that are meant for a program that it runs."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from zluda_trace.common.system.windows.exceptions import exception_name

if sys.platform == "win32":
    from zluda_trace.common.system.windows import signals as _side
else:
    from zluda_trace.common.system.linux import signals as _side

INTERRUPT = _side.INTERRUPT
INTERRUPTIBLE = _side.INTERRUPTIBLE
in_foreground = _side.in_foreground
is_broken_pipe = _side.is_broken_pipe
prepare_command = _side.prepare_command
forwarding = _side.forwarding
exit_code_for = _side.exit_code_for


def signal_of(code: int) -> int | None:
    """What ended a process with this `returncode`: a signal's number, or on Windows an exception's."""
    return -code if code < 0 else code if exception_name(code) else None


@contextmanager
def noticing_signals() -> Iterator[list[int]]:
    """The list gains each signal that this process has a handler for, which still runs."""
    noticed: list[int] = []
    found = {number: signal.getsignal(number) for number in signal.valid_signals()}
    handlers = {int(number): handler for number, handler in found.items() if callable(handler)}

    def notice(number: int, frame: FrameType | None) -> None:
        noticed.append(number)
        handlers[number](number, frame)

    for number in handlers:
        signal.signal(number, notice)
    try:
        yield noticed
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def signal_name(number: int) -> str | None:
    return signal.Signals(number).name if number in set(signal.Signals) else exception_name(number)
