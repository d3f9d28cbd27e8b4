"""A child leads a process group, so that all that it started can be ended with it."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeAlias

Link: TypeAlias = "Connection[Any, Any]"
MOST_AWAITED = sys.maxsize
"""How many links can be waited for at once."""
PYTHON = sys.executable
VARIABLES: dict[str, str] = {}
send_handle, receive_handle = reduction.send_handle, reduction.recv_handle


def start_options(link: Link) -> dict[str, Any]:
    return {"pass_fds": [link.fileno()], "process_group": 0}


def poller(link: Link) -> Callable[[float], bool]:
    """As `link.poll`, which takes 10 µs longer: more than the message does."""
    readable = select.poll()
    readable.register(link, select.POLLIN)
    return lambda timeout: bool(readable.poll(timeout * 1000))


def kill(process: subprocess.Popen[bytes]) -> None:
    os.killpg(process.pid, signal.SIGKILL)


def wait_for_end(process: subprocess.Popen[bytes]) -> None:
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)


def killer(status: int) -> str | None:
    """What ended a process, unless it exited."""
    return signal.strsignal(-status) if status < 0 else None


def prepare_child(link: Link) -> None:
    os.set_inheritable(link.fileno(), False)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A terminal may stop a background group that prints.


def leave() -> NoReturn:
    os._exit(0)


def kill_self() -> None:
    """In a child: ends it and all that it started."""
    os.killpg(0, signal.SIGKILL)
