"""A context: the owner of streams, memory and modules, and the place where a fault sticks."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from zluda_trace.executor.model.streams import NON_BLOCKING, Operation, Stream, Task

if TYPE_CHECKING:
    from zluda_trace.executor.thread import Process

DEFAULT_LIMITS = {0: 1024, 1: 1 << 20, 2: 8 << 20, 4: 2048, 5: 64, 6: 0}
"""By `CUlimit`."""


class Context:
    def __init__(self, process: "Process", flags: int = 0, *, primary: bool = False) -> None:
        self.process = process
        self.handle = 0
        self.flags = flags
        self.primary = primary
        self.active = not primary
        self.retained = 0
        self.order = threading.Lock()
        """Held while a task takes its place in a stream."""
        self._clear()

    def _clear(self) -> None:
        self.error = 0
        self.limits = dict(DEFAULT_LIMITS)
        self.cache_config = 0
        self.legacy = Stream(self, legacy=True)
        self.per_thread: dict[int, Stream] = {}
        self.busy: set[Stream] = set()
        """Holds every stream that has unfinished work."""
        self.owned: dict[object, Callable[[], object]] = {}
        """What ends with the context, and how to end it."""

    def own(self, handle: int) -> None:
        """The handle ends with the context."""
        objects = self.process.objects
        thing = objects[handle]
        self.owned[thing] = lambda: objects.get(handle) is thing and objects.pop(handle)

    def unfinished(self, *, blocking_only: bool = False) -> list[Task]:
        """The last task of each busy stream. The caller holds `order`."""
        last = {stream: task for stream in self.busy for task in stream.unfinished()}
        self.busy = set(last)
        return [task for stream, task in last.items() if stream.blocking or not blocking_only]

    def drain(self) -> None:
        with self.order:
            tasks = self.unfinished()
        for task in tasks:
            task.wait()

    def after_all(self, operation: Operation) -> Task:
        """Run `operation` once the work issued so far is done, holding up no stream."""
        with self.order:
            tasks = self.unfinished()
        return Stream(self, NON_BLOCKING).push(operation, tasks)

    def fail(self, status: int, message: str) -> None:
        if not self.error:
            self.process.say(message)
            self.error = status

    def end(self) -> None:
        """Release all that it owns. A primary context can then start again, under the same handle."""
        self.drain()
        self.process.flush_printed()
        for thing in reversed(list(self.owned)):
            if release := self.owned.pop(thing, None):
                release()
        self._clear()
        self.active = False
