"""Contexts and their streams. A context owns streams, memory and modules, and keeps the first fault.

Every method of a device blocks, so each operation in a stream becomes a task that names the tasks it follows.
The calling thread runs a task itself when it would wait for it anyway, or when the task is brief and nothing
is ahead of it. Otherwise it goes to the `Scheduler`. So a launch returns at once, a stream that waits costs
no thread, and a kernel may wait for the host or for another stream.
"""

import itertools
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from zluda_trace.common.ptx.errors import TranslateError, Untranslated
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.model.scheduler import Engine, Task
from zluda_trace.executor.status import Status
from zluda_trace.translate.errors import FaultKind, KernelFault

NON_BLOCKING = 1
QUEUE_DEPTH = 2048
"""A program that gets this far ahead of a stream waits for it, as it does on a GPU."""
DEFAULT_LIMITS = {0: 1024, 1: 1 << 20, 2: 8 << 20, 4: 2048, 5: 64, 6: 0}
"""By `CUlimit`."""

FAULT_STATUS: dict[FaultKind, Status] = {
    "out-of-bounds": Status.ILLEGAL_ADDRESS,
    "misaligned": Status.MISALIGNED_ADDRESS,
    "assert": Status.ASSERT,
    "stack": Status.ILLEGAL_ADDRESS,
    "timeout": Status.LAUNCH_TIMEOUT,
}

_ids = itertools.count(1)


class Operation:
    """Something that a stream does, or that a graph's node holds. As it stands, it does nothing."""

    node_type: ClassVar[int] = 5
    """A `CUgraphNodeType`."""
    engine: ClassVar[Engine] = "copy"
    """Each has its own threads. What runs on `copy` is brief: it waits for nothing, and calls nothing of the
    program's. What is on `poll` runs only once `is_ready`."""
    after_fault: ClassVar[bool] = False
    """It runs even in a context that has faulted."""

    def start(self, stream: "Stream") -> None:
        stream.push(self)

    def is_ready(self, context: "Context") -> bool:
        return True

    def run(self, context: "Context") -> None:
        pass

    def describe(self) -> str:
        return type(self).__name__.lower()


NOTHING = Operation()


class Stream:
    def __init__(
        self, context: "Context", flags: int = 0, priority: int = 0, *, legacy: bool = False
    ) -> None:
        self.context = context
        self.flags = flags
        self.priority = priority
        self.legacy = legacy
        self.blocking = not flags & NON_BLOCKING
        self.id = next(_ids)
        self.attributes: dict[int, bytes] = {}
        self._tasks: deque[Task] = deque()
        """In order, from the oldest that may be unfinished."""

    def unfinished(self) -> list[Task]:
        """Its last task, unless that is done. The caller holds the context's `order`."""
        return [self._tasks[-1]] if self._tasks and not self._tasks[-1].done else []

    def ahead(self) -> list[Task]:
        """The unfinished tasks that the next one will follow. The caller holds the context's `order`."""
        if self.legacy:
            return self.context.unfinished(blocking_only=True)
        return self.unfinished() + (self.context.legacy.unfinished() if self.blocking else [])

    def push(self, operation: Operation, after: Sequence[Task] = (), *, wait: bool = False) -> Task:
        context, scheduler = self.context, self.context.process.scheduler
        attempt = None if operation is NOTHING else partial(context.attempt, operation, wait)
        task = Task(operation.engine, attempt)
        with context.order:
            ahead = self.ahead() + [earlier for earlier in after if not earlier.done]
            while self._tasks and self._tasks[0].done:
                self._tasks.popleft()
            self._tasks.append(task)
            oldest = self._tasks[0] if len(self._tasks) > QUEUE_DEPTH else None
            context.busy.add(self)
        if wait or (operation.engine == "copy" and not ahead):
            for earlier in ahead:
                earlier.wait()
            scheduler.run(task)
        else:
            scheduler.submit(task, ahead)
            if oldest:
                oldest.wait()
        return task

    def synchronize(self) -> None:
        with self.context.order:
            tasks = self.ahead()
        for task in tasks:
            task.wait()


class Context:
    def __init__(self, process: ProcessBase, flags: int = 0, *, primary: bool = False) -> None:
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

    def synchronize(self) -> None:
        with self.order:
            tasks = self.unfinished()
        for task in tasks:
            task.wait()

    def after_all(self, operation: Operation) -> Task:
        """Run `operation` once the work issued so far is done, holding up no stream."""
        with self.order:
            tasks = self.unfinished()
        return Stream(self, NON_BLOCKING).push(operation, tasks)

    def attempt(self, operation: Operation, awaited: bool) -> bool:
        """False if it is not ready. If the program is waiting for this very task, a bad pointer of its own
        fails just that call."""
        try:
            if not self.error or operation.after_fault:
                if not operation.is_ready(self):
                    return False
                operation.run(self)
        except KernelFault as fault:
            self.process.printed.append(fault.printed)
            status = FAULT_STATUS.get(fault.kind, Status.LAUNCH_FAILED)
            self._fail(status, f"{operation.describe()} faulted: {fault}")
        except Untranslated as error:
            self._fail(Status.NOT_SUPPORTED, f"{operation.describe()} cannot run: {error}")
        except (TranslateError, OSError) as error:
            if awaited and isinstance(error, OSError):
                raise
            if not isinstance(error, ConnectionError):  # If the program has gone, there is nobody to tell.
                self._fail(Status.ILLEGAL_ADDRESS, f"{operation.describe()} failed: {error}")
        except Exception:
            self._fail(Status.UNKNOWN, f"a bug of ours, in {operation.describe()}:\n{traceback.format_exc()}")
        return True

    def _fail(self, status: int, message: str) -> None:
        if not self.error:
            self.process.warn(message)
            self.error = status

    def end(self) -> None:
        """Release all that it owns. A primary context can then start again, under the same handle."""
        self.synchronize()
        self.process.flush_printed()
        for thing in reversed(list(self.owned)):
            if release := self.owned.pop(thing, None):
                release()
        self._clear()
        self.active = False
