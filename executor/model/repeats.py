"""What the executor tells whoever repeats its calls without it: see serve/ring.

A call is *granted* once it has been served: then the program's stub may do the same again by itself. So all
that could make a call come out otherwise has to be told here. As it stands, this class grants nothing.
"""

import threading
from typing import NamedTuple

from zluda_trace.translate.queues import Queue, Work


class Submission(NamedTuple):
    queue: Queue
    work: Work
    stream: object
    operation: object


class Repeats:
    def __init__(self) -> None:
        self.generation = 0
        """Counts the calls of `revoke_all`."""
        self.tasks = 0
        """Operations that Python has yet to run or to submit. While there are any, no work is repeated."""
        self._counting = threading.Lock()

    def add_task(self) -> None:
        """All work that has been repeated is in its queue when this returns."""
        with self._counting:
            self.tasks += 1
            self.tasks_changed()

    def end_task(self) -> None:
        with self._counting:
            self.tasks -= 1
            self.tasks_changed()

    def tasks_changed(self) -> None:
        pass

    def suspend(self, reason: object, suspended: bool) -> None:
        """Nothing is repeated while there is any reason. It does not wait, so any thread may call it."""

    def catch_up(self) -> None:
        """Until all that has been repeated so far is in its queue."""

    def note(self, submission: Submission | None) -> None:
        """What the call at hand has put in a stream. None for what cannot be repeated."""

    def allow(self, *things: object) -> None:
        """With the same arguments, the library call at hand would give the same answer and submit the same
        work, and do nothing else, until one of `things` or its stream is revoked."""

    def revoke(self, thing: object) -> None:
        """It has changed or is gone. Call this once later calls would find that, and before it is
        released."""

    def revoke_all(self) -> None:
        """For changes to kernels, which are rare. Work that was made before must be made again."""
        self.generation += 1
