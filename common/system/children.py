"""Starting and ending our worker processes."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Pipe
from typing import IO, NoReturn, TypeAlias

if sys.platform == "win32":
    from zluda_trace.common.system.windows import children as _side
else:
    from zluda_trace.common.system.linux import children as _side

Link: TypeAlias = "_side.Link"
CLOSED = (EOFError, OSError)
"""What a link raises once its other end has gone."""
MOST_AWAITED = _side.MOST_AWAITED
kill_self = _side.kill_self
receive_handle = _side.receive_handle

# Unlike `multiprocessing.Process`, this does not import the user's main script again.
_START = """import gc, sys
gc.set_threshold(50_000)
from multiprocessing.connection import {kind}
link = {kind}(int(sys.argv[1]))
sys.path[:] = link.recv()
from {module} import _run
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
        start = _START.format(kind=type(theirs).__name__, module=__name__)
        with theirs:
            self._process: subprocess.Popen[bytes] = subprocess.Popen(
                [_side.PYTHON, "-P", "-c", start, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log or subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, **_side.VARIABLES, **environment},
                **_side.start_options(theirs),
            )
        self.poll = _side.poller(self.link)
        """Whether a message comes within so many seconds."""
        self.send(sys.path)
        self.send((module, arguments))

    def send(self, message: object) -> None:
        """If it has died, that shows when its answer is awaited."""
        with suppress(ConnectionError):
            self.link.send(message)

    def send_handle(self, handle: int) -> None:
        """It takes its copy with `receive_handle`. Threads may call this at the same time."""
        _side.send_handle(self.link, handle, self._process.pid)

    def wait(self, timeout: float | None = None) -> int | None:
        """Its exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def kill(self) -> None:
        """Ends it and all that it started, such as a compiler."""
        if self._process.returncode is None:  # Once it has been waited for, its number may be another's.
            _side.kill(self._process)
            self._process.wait()

    def ending(self) -> str:
        """Waits for its end, and says how that came. What it started is ended too."""
        if self._process.returncode is None:
            _side.wait_for_end(self._process)
            self.kill()
        status = self._process.returncode
        return f"was killed ({cause})" if (cause := _side.killer(status)) else f"exited with status {status}"


def _run(link: Link) -> NoReturn:
    _side.prepare_child(link)
    module, arguments = link.recv()
    with suppress(EOFError, ConnectionError):
        import_module(module).main(link, *arguments)
    _side.leave()  # Kernels may still be running, and a driver in a bad state may hang in its exit handlers.
