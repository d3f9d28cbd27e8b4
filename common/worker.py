"""Running work in a process of its own, because LLVM and GPU drivers can kill or hang the one they are in.

The work is a generator function. What it yields comes back in order, and what it raises is raised here.
"""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

Message = TypeVar("Message")

_LENGTH_BYTES = 8
_READ_BYTES = 1 << 16
_LAST_WORDS = 4096
_ORPHAN_CHECK_SECONDS = 1.0
_START = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {} import _serve; _serve()"

_listeners: list[Callable[[Any], None]] = []


class WorkerLost(Exception):
    """The worker died, or said nothing for too long and was stopped."""

    def __init__(self, message: str, *, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


class Worker(Generic[Message]):
    """Use it in a `with` block: leaving the block ends the process."""

    def __init__(self, work: Callable[..., Iterator[Message]], *arguments: Any) -> None:
        self.patience: float | None = None
        """Seconds to wait for the next message. It may be changed between messages."""
        self._received = bytearray()
        with ExitStack() as cleanup:
            # Its own temporary folder and process group, so that a compiler that it started ends with it.
            scratch = cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="zluda-trace-", ignore_cleanup_errors=True)
            )
            self._errors = cleanup.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START.format(__name__), str(os.getpid()), scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=os.environ | {"TMPDIR": scratch},
                process_group=0,
            )
            cleanup.callback(self._end)
            assert self._process.stdin and self._process.stdout
            self._pipe = cleanup.enter_context(self._process.stdout)
            self._readable = select.poll()
            self._readable.register(self._pipe, select.POLLIN)
            with suppress(BrokenPipeError), self._process.stdin as pipe:
                pickle.dump(sys.path, pipe)
                pickle.dump((work, arguments), pipe)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _end(self) -> None:
        if self._process.returncode is None:  # Once it has been waited for, its number may be another's.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def __iter__(self) -> Iterator[Message]:
        while True:
            kind, value = pickle.loads(self._take(int.from_bytes(self._take(_LENGTH_BYTES))))
            if kind == "done":
                return
            if kind == "error":
                raise value
            yield value

    def _take(self, size: int) -> bytearray:
        while len(self._received) < size:
            patience = self.patience
            if not self._readable.poll(None if patience is None else min(patience * 1000, 2**31 - 1)):
                raise WorkerLost(f"no answer within {patience:g} s", hung=True)
            if not (more := os.read(self._pipe.fileno(), _READ_BYTES)):
                raise WorkerLost(self._cause_of_death())
            self._received += more
        taken = self._received[:size]
        del self._received[:size]
        return taken

    def _cause_of_death(self) -> str:
        os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        self._end()
        status = self._process.returncode
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - _LAST_WORDS))
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return f"the worker {how}" + (f": {lines[-1]}" if lines else "")


def call_in_worker(
    function: Callable[..., Message], *arguments: Any, timeout: float | None = None
) -> Message:
    """`function(*arguments)`, in a fresh worker. Raises `WorkerLost`."""
    with Worker(once, function, *arguments) as worker:
        worker.patience = timeout
        result: Message = next(iter(worker))
        return result


def once(function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """A plain function as a worker's work."""
    yield function(*arguments)


def tell(message: Any) -> None:
    """Inside a worker: send a message from anywhere, as if the work had yielded it."""
    if _listeners:
        _listeners[-1](message)


def run_here(work: Callable[..., Iterator[Message]], *arguments: Any) -> list[Message]:
    """A worker's messages with no worker, and so no protection: for many small runs of trusted work."""
    messages: list[Message] = []
    _listeners.append(messages.append)
    try:
        for message in work(*arguments):
            tell(message)
    finally:
        _listeners.pop()
    return messages


def _serve() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print

    def send(kind: str, value: Any) -> None:
        data = pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL)
        pipe.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        pipe.flush()

    _listeners.append(partial(send, "message"))
    threading.Thread(target=_die_with, args=(int(sys.argv[1]), sys.argv[2]), daemon=True).start()
    try:
        work, arguments = pickle.load(sys.stdin.buffer)
        for message in work(*arguments):
            tell(message)
        send("done", None)
    except Exception as error:
        send("error", _portable(error))
    os._exit(0)  # a driver in a bad state may hang in its exit handlers


def _portable(error: Exception) -> Exception:
    where = f"In the worker:\n{traceback.format_exc()}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(where)
    return error


def _die_with(parent: int, scratch: str) -> None:
    pause = threading.Event()
    while os.getppid() == parent:
        pause.wait(_ORPHAN_CHECK_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
