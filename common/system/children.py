"""Starting and ending our worker processes."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing import reduction
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NoReturn, TypeAlias

Link: TypeAlias = "Connection[Any, Any]"
CLOSED = (EOFError, OSError)
"""What a link raises once its other end has gone."""

# Unlike `multiprocessing.Process`, this does not import the user's main script again.
_START = f"""import sys
from multiprocessing.connection import Connection
link = Connection(int(sys.argv[1]))
sys.path[:] = link.recv()
from {__name__} import _run
_run(link)"""


class Child:
    """A fresh Python that calls `main(link, *arguments)` of `module`. `link` is the two ends of one pipe.

    Ctrl-C does not reach it. All that it prints goes to `log`; with none, it shares our standard error.
    """

    def __init__(
        self,
        module: str,
        *arguments: object,
        environment: Mapping[str, str] = {},
        log: IO[bytes] | int | None = None,
    ) -> None:
        self.link, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log or subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, **environment},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._readable = select.poll()
        self._readable.register(self.link, select.POLLIN)
        self.send(sys.path)
        self.send((module, arguments))

    def poll(self, timeout: float) -> bool:
        """As `link.poll`, which takes 10 µs longer: more than the message does."""
        return bool(self._readable.poll(timeout * 1000))

    def send(self, message: object) -> None:
        """If it has died, that shows when its answer is awaited."""
        with suppress(ConnectionError):
            self.link.send(message)

    def send_handle(self, handle: int) -> None:
        """It takes its copy with `receive_handle`. Threads may call this at the same time."""
        reduction.send_handle(self.link, handle, self._process.pid)

    def wait(self, timeout: float | None = None) -> int | None:
        """Its exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def kill(self) -> None:
        """Ends it and all that it started, such as a compiler."""
        if self._process.returncode is None:  # Once it has been waited for, its number may be another's.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def ending(self) -> str:
        """Waits for its end, and says how that came. What it started is ended too."""
        if self._process.returncode is None:
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
            self.kill()
        status = self._process.returncode
        return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


def receive_handle(link: Link) -> int:
    return reduction.recv_handle(link)


def kill_self() -> None:
    """In a child: ends it and all that it started."""
    os.killpg(0, signal.SIGKILL)


def _run(link: Link) -> NoReturn:
    os.set_inheritable(link.fileno(), False)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A terminal may stop a background group that prints.
    module, arguments = link.recv()
    with suppress(EOFError, ConnectionError):
        import_module(module).main(link, *arguments)
    os._exit(0)  # Kernels may still be running, and a driver in a bad state may hang in its exit handlers.
