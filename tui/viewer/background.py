"""Reading the trace off the UI's thread, so that no key waits for the disk or for a search."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from textual.dom import DOMNode
from textual.worker import WorkType

from zluda_trace.common.progress import Progress
from zluda_trace.common.text import printable
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.errors import TracerError

Answer = TypeVar("Answer")
_PROGRESS_SECONDS = 0.25
"""Seconds between reports of progress. Quicker work shows none."""


def start(owner: DOMNode, work: WorkType[None], group: str | None = None) -> None:
    """Run a coroutine function for as long as `owner` lives, in place of any other in its `group`."""
    owner.run_worker(work, group=group or "default", exclusive=group is not None)


class _Superseded(Exception):
    pass


class BackgroundTask:
    """Runs one question at a time. A new one stops the last at its next report of progress."""

    def __init__(
        self, owner: DOMNode, waiting: Callable[[float | None], object] = lambda share: None
    ) -> None:
        """`waiting` is told how far slow work has got, from 0 to 1, and then None."""
        self._owner = owner
        self._waiting = waiting
        self._wanted: tuple[Callable[[Progress], Any], Callable[[Any], object]] | None = None
        self.busy = False
        self._stale = self._slow = False
        self._share = 0.0

    def ask(self, work: Callable[[Progress], Answer], then: Callable[[Answer], object]) -> None:
        """`work` runs on another thread, and `then` on the UI's."""
        self._wanted, self._stale = (work, then), True
        if not self.busy:
            self.busy = True
            start(self._owner, self._serve)

    @property
    def fresh(self) -> bool:
        """Whether it is at work, and has not been for long."""
        return self.busy and not self._slow

    def cancel(self) -> bool:
        """Returns whether there was anything to stop."""
        self._wanted, self._stale = None, True
        return self.busy

    def _progress(self, done: int, total: int) -> None:
        if self._stale:
            raise _Superseded
        self._share = done / max(total, 1)

    def _attempt(self, work: Callable[[Progress], Any]) -> Any:
        try:
            return work(self._progress)
        except (_Superseded, TracerError, ReplayError) as error:
            return error

    async def _serve(self) -> None:
        try:
            while self._wanted:
                (work, then), self._wanted, self._stale, self._share = self._wanted, None, False, 0.0
                answer = await self._finish(work)
                if self._stale:
                    continue
                if isinstance(answer, Exception):
                    self._owner.app.notify(printable(str(answer)), severity="error", markup=False)
                else:
                    then(answer)
        finally:
            self.busy, self._stale = False, True

    async def _finish(self, work: Callable[[Progress], Any]) -> Any:
        task = asyncio.ensure_future(asyncio.to_thread(self._attempt, work))
        while not (await asyncio.wait([task], timeout=_PROGRESS_SECONDS))[0]:
            self._slow = True
            self._waiting(self._share)
        if self._slow:
            self._slow = False
            self._waiting(None)
        return task.result()
