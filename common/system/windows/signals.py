"""A console's Ctrl-C and Ctrl-Break."""

import errno
import io
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

assert sys.platform == "win32"

INTERRUPT = signal.CTRL_BREAK_EVENT
"""Ctrl-C cannot be sent to one process."""
INTERRUPTIBLE = subprocess.CREATE_NEW_PROCESS_GROUP


def in_foreground() -> bool:
    """A console has no jobs in the background."""
    return True


def is_broken_pipe(error: OSError) -> bool:
    """The C runtime reports a write to a closed pipe as an invalid argument."""
    is_plain_write = error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError) or (error.errno == errno.EINVAL and is_plain_write)


def prepare_command() -> None:
    """Has Ctrl-Break do as Ctrl-C does, and redirected output be what it is on Linux."""
    signal.signal(signal.SIGBREAK, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")


def exit_code_for(status: int) -> int:
    """Python takes it as a signed number."""
    return status - (status >> 31 << 32)


@contextmanager
def forwarding(process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    """The console sends each event to all its processes, so there is nothing to pass on."""
    late = threading.Event()

    def note(*_: object) -> None:
        if process.returncode is not None:
            late.set()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGBREAK)}
    try:
        yield late
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
