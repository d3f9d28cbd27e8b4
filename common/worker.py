"""Running work in a process of its own, because LLVM and GPU drivers can kill or hang the one they are in.

The work is a generator function. What it yields comes back in order, and what it raises is raised here.
"""

import os
import pickle
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any, Generic, Self, TypeVar

from zluda_trace.common.progress import Progress, no_progress
from zluda_trace.common.system.children import CLOSED, MOST_AWAITED, Child, Link, kill_self

Item = TypeVar("Item")
Message = TypeVar("Message")

_LOG_TAIL_BYTES = 4096
_LONGEST_WAIT = 2e6
"""In seconds. The system takes no longer timeout."""

listeners: list[Callable[[Any], None]] = []
"""The last one gets what this process tells."""


class WorkerLost(Exception):
    """The worker died, or said nothing for too long and was stopped."""

    def __init__(self, message: str, *, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


class Worker(Generic[Message]):
    """An iterator over the messages. Use it in a `with` block: leaving the block ends the process."""

    def __init__(
        self, work: Callable[..., Iterator[Message]], *arguments: Any, timeout: float | None = None
    ) -> None:
        self.timeout = timeout
        """The seconds allowed from one message to the next. It may be changed between messages."""
        with ExitStack() as cleanup:
            # A temporary folder of its own, so that nothing is left when it is killed.
            scratch = cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="zluda-trace-", ignore_cleanup_errors=True)
            )
            self._log = cleanup.enter_context(tempfile.TemporaryFile())
            environment = {"TMPDIR": scratch, "TMP": scratch}
            self._child = Child(__name__, scratch, environment=environment, log=self._log)
            self._link = cleanup.enter_context(self._child.link)
            cleanup.callback(self._child.kill)
            self._child.send((work, arguments))
            self._heard = time.monotonic()
            self.close = cleanup.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if self.timeout is not None and not self._child.poll(self._seconds_left()):
            raise WorkerLost(f"no answer within {self.timeout:g} s", hung=True)
        try:
            data = self._link.recv_bytes()
        except CLOSED:
            raise WorkerLost(self._cause_of_death()) from None
        self._heard = time.monotonic()
        message: Message
        message, error = pickle.loads(data)
        if error is not None:
            raise error
        return message

    def _seconds_left(self) -> float:
        left = _LONGEST_WAIT if self.timeout is None else self._heard + self.timeout - time.monotonic()
        return max(0, min(left, _LONGEST_WAIT))

    def _cause_of_death(self) -> str:
        ending = self._child.ending()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"the worker {ending}" + (f": {lines[-1]}" if lines else "")


def map_in_workers(
    function: Callable[[Item], Message],
    items: Sequence[Item],
    count: int,
    progress: Progress = no_progress,
    timeout: float | None = None,
) -> list[Message | WorkerLost]:
    """`function` of each item, by `count` workers. A worker's end costs only the item that it was at."""
    results: dict[int, Message | WorkerLost] = {}
    shares: dict[Worker[Message], range] = {}
    with ExitStack() as cleanup:

        def start(share: range) -> None:
            if share:
                worker = Worker[Message](map, function, [items[n] for n in share], timeout=timeout)
                shares[cleanup.enter_context(worker)] = share

        for first in range(count):
            start(range(first, len(items), count))
        while busy := [worker for worker, share in shares.items() if share]:
            worker = _first_ready(busy)
            current, shares[worker] = shares[worker][0], shares[worker][1:]
            try:
                results[current] = next(worker)
            except WorkerLost as loss:
                results[current] = loss
                worker.close()
                start(shares.pop(worker))
            progress(len(results), len(items))
    return [results[n] for n in range(len(items))]


def _first_ready(workers: Sequence[Worker[Message]]) -> Worker[Message]:
    """Waits for one that has a message, has died or has run out of time."""
    by_urgency = sorted(workers, key=Worker._seconds_left)[:MOST_AWAITED]
    ready = wait([worker._link for worker in by_urgency], by_urgency[0]._seconds_left())
    return next((worker for worker in by_urgency if worker._link in ready), by_urgency[0])


def call_in_worker(
    function: Callable[..., Message], *arguments: Any, timeout: float | None = None
) -> Message:
    """`function(*arguments)`, in a fresh worker. Raises `WorkerLost`."""
    with Worker[Message](once, function, *arguments, timeout=timeout) as worker:
        return next(worker)


def once(function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """A plain function as a worker's work."""
    yield function(*arguments)


def tell(message: Any) -> None:
    """Inside a worker: send a message from anywhere, as if the work had yielded it."""
    if listeners:
        listeners[-1](message)


def main(link: Link, scratch: str) -> None:
    """The worker's side. It sends pairs of a message and an exception, of which one is None."""

    def send(message: Any, error: Exception | None = None) -> None:
        link.send_bytes(pickle.dumps((message, error), pickle.HIGHEST_PROTOCOL))

    listeners.append(send)
    try:
        work, arguments = link.recv()
        threading.Thread(target=_die_with_parent, args=(link, scratch), daemon=True).start()
        for message in work(*arguments):
            tell(message)
        send(None, StopIteration())
    except Exception as error:
        try:
            send(None, _portable(error))
        except ConnectionError:
            _die_with_parent(link, scratch)


def _portable(error: Exception) -> Exception:
    where = f"In the worker:\n{traceback.format_exc()}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(where)
    return error


def _die_with_parent(link: Link, scratch: str) -> None:
    with suppress(*CLOSED):
        link.recv_bytes()  # It sends nothing more.
    shutil.rmtree(scratch, ignore_errors=True)
    kill_self()
