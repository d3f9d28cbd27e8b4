"""Contexts and their streams. A context owns streams, memory and modules, and keeps the first fault.

An operation that the device can queue is `Work`, and goes straight to its stream's queue. Any other is a task
for Python, which names the tasks that it follows, and runs once they and its stream's queue are done. Work
behind such a task is held back, as a task too, so no queue ever waits for us: a GPU has few queues in
hardware, and one that waited could hold up the very copy that the task needs.

The calling thread runs a task itself when it would wait for it anyway, or when the task is brief and nothing
is ahead of it. Otherwise it goes to the `Scheduler`. So a launch returns at once, a stream that waits costs
no thread, and a kernel may wait for the host or for another stream.
"""

import itertools
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from zluda_trace.common.ptx.errors import TranslateError, Untranslated
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.model.repeats import Submission
from zluda_trace.executor.model.scheduler import Engine, Task
from zluda_trace.executor.status import Status
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.translate.errors import FaultKind, KernelFault
from zluda_trace.translate.queues import Listener, Queue, Work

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

_ids, _context_numbers = itertools.count(1), itertools.count(1)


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
        stream.push(self.as_of_now())

    def as_of_now(self) -> "Operation":
        """With whatever it depends on that the program may change before it runs."""
        return self

    def work(self, context: "Context") -> Work | None:
        """What the device can queue for it. If there is nothing, it is `run`."""
        return None

    def is_ready(self, context: "Context") -> bool:
        return True

    def run(self, context: "Context") -> None:
        pass

    def describe(self) -> str:
        return type(self).__name__.lower()


NOTHING = Operation()


class _FollowAll(Operation):
    def work(self, context: "Context") -> Work | None:
        return context.queues.following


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
        self._queue: Queue | None = None
        self._tasks: deque[Task] = deque()
        """In order, from the oldest that may be unfinished."""

    @property
    def queue(self) -> Queue:
        if not self._queue:
            with self.context.process.lock:
                self._queue = self._queue or self.context.queues.create(
                    blocking=self.blocking, legacy=self.legacy, priority=self.priority
                )
        return self._queue

    def unfinished(self) -> list[Task]:
        """Its last task, unless that is done. The caller holds the context's `order`."""
        return [self._tasks[-1]] if self._tasks and not self._tasks[-1].done else []

    def ahead(self) -> list[Task]:
        """The unfinished tasks that the next one will follow. The caller holds the context's `order`."""
        if self.legacy:
            return self.context.unfinished(blocking_only=True)
        return self.unfinished() + (self.context.legacy.unfinished() if self.blocking else [])

    def push(self, operation: Operation, after: Sequence[Task] = (), *, wait: bool = False) -> Task | None:
        """Gives its task, unless it went straight to the queue."""
        context, queue = self.context, self.queue
        work = None if operation is NOTHING else operation.work(context)
        context.process.repeats.note(Submission(queue, work, self, operation) if work and not wait else None)
        if not work:
            attempt = None if operation is NOTHING else partial(context.attempt, operation, wait)
            return self._add_task(Task(operation.engine, attempt, queue), after, wait)
        with context.order:
            if straight := not self.ahead() and all(earlier.done for earlier in after):
                context.submit(queue, work)
        task = (
            None
            if straight
            else self._add_task(Task("copy", partial(context.submit, queue, work), None), after, wait)
        )
        (queue.synchronize if wait else queue.throttle)()
        return task

    def _add_task(self, task: Task, after: Sequence[Task], wait: bool) -> Task:
        context, scheduler, queue = self.context, self.context.process.scheduler, task.queue
        context.process.repeats.add_task()
        with context.order:
            ahead = self.ahead() + [earlier for earlier in after if not earlier.done]
            while self._tasks and self._tasks[0].done:
                self._tasks.popleft()
            self._tasks.append(task)
            oldest = self._tasks[0] if len(self._tasks) > QUEUE_DEPTH else None
            context.add_busy(self)
        if wait or (task.engine == "copy" and not ahead and (not queue or queue.is_ready())):
            for earlier in ahead:
                earlier.wait()
            if wait and queue:
                queue.synchronize()
            scheduler.run(task)
        else:
            scheduler.submit(task, ahead)
            if oldest:
                oldest.wait()
        return task

    def is_ready(self) -> bool:
        """Whether all is done that its next operation will follow."""
        with self.context.order:
            if self.ahead():
                return False
        return self.queue.is_ready()

    def is_empty(self) -> bool:
        with self.context.order:
            if self.unfinished():
                return False
        return self.queue.is_empty()

    def synchronize(self) -> None:
        with self.context.order:
            tasks = self.ahead()
        for task in tasks:
            task.wait()
        self.queue.synchronize()


class Context:
    def __init__(self, process: ProcessBase, flags: int = 0, *, primary: bool = False) -> None:
        self.process = process
        self.handle = 0
        self.number = next(_context_numbers)
        self.flags = flags
        self.primary = primary
        self.active = not primary
        self.retained = 0
        self.order = threading.Lock()
        """Held while an operation takes its place in a stream."""
        self._failing = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self.error = 0
        self.process.repeats.suspend(self, False)
        self.queues = self.process.open_queues(
            Listener(self._queued_work_failed, self.process.printed.append)
        )
        self.limits = dict(DEFAULT_LIMITS)
        self.cache_config = 0
        self.legacy = Stream(self, legacy=True)
        self.per_thread: dict[int, Stream] = {}
        self._busy: set[Stream] = set()
        """Holds every stream that has unfinished tasks."""
        self._last_found_busy = 0
        self.owned: dict[object, Callable[[], object]] = {}
        """What ends with the context, and how to end it."""

    def own(self, handle: int) -> None:
        """The handle ends with the context."""
        objects = self.process.objects
        thing = objects[handle]
        self.owned[thing] = lambda: objects.get(handle) is thing and objects.pop(handle)

    def add_busy(self, stream: Stream) -> None:
        """Idle ones are dropped now and then, or a destroyed stream would keep its queue. The caller holds
        `order`."""
        self._busy.add(stream)
        if len(self._busy) > 2 * self._last_found_busy + 1:
            self.unfinished()

    def unfinished(self, *, blocking_only: bool = False) -> list[Task]:
        """The last task of each busy stream. The caller holds `order`."""
        last = {stream: task for stream in self._busy for task in stream.unfinished()}
        self._busy, self._last_found_busy = set(last), len(last)
        return [task for stream, task in last.items() if stream.blocking or not blocking_only]

    def synchronize(self) -> None:
        with self.order:
            tasks = self.unfinished()
        for task in tasks:
            task.wait()
        self.queues.synchronize()

    def follower(self) -> Stream:
        """A stream that starts once the work issued so far is done, and holds up no other."""
        with self.order:
            tasks = self.unfinished()
        stream = Stream(self, NON_BLOCKING)
        stream.push(_FollowAll(), tasks)
        return stream

    def submit(self, queue: Queue, work: Work) -> bool:
        if not self.check():
            queue.submit(work)
        return True

    def check(self) -> int:
        """Its error, also if queued work has only just failed."""
        if not self.error:
            self.queues.check()
        return self.error

    def attempt(self, operation: Operation, awaited: bool) -> bool:
        """False if it is not ready. If the program is waiting for this very task, a bad pointer of its own
        fails just that call."""
        try:
            if not self.check() or operation.after_fault:
                if not operation.is_ready(self):
                    return False
                operation.run(self)
        except (TranslateError, OSError) as error:
            if awaited and isinstance(error, OSError):
                raise
            if not isinstance(error, ConnectionError):  # If the program has gone, there is nobody to tell.
                self._failed(operation.describe(), error)
        except Exception:
            self.fail(Status.UNKNOWN, f"a bug of ours, in {operation.describe()}:\n{traceback.format_exc()}")
        return True

    def _queued_work_failed(self, error: TranslateError, kernel: str) -> None:
        with suppress(ConnectionError):
            self._failed(demangle(kernel) if kernel else "queued work (--exact tells which)", error)

    def _failed(self, what: str, error: TranslateError | OSError) -> None:
        if isinstance(error, KernelFault):
            if not self.error:
                self.process.printed.append(error.printed)
            self.fail(FAULT_STATUS.get(error.kind, Status.LAUNCH_FAILED), f"{what} faulted: {error}")
        elif isinstance(error, Untranslated):
            self.fail(Status.NOT_SUPPORTED, f"{what} cannot run: {error}")
        else:
            self.fail(Status.ILLEGAL_ADDRESS, f"{what} failed: {error}")

    def fail(self, status: int, message: str) -> None:
        with self._failing:
            if not self.error:
                self.process.repeats.suspend(self, True)
                self.process.warn(message)
                self.error = status

    def end(self) -> None:
        """Release all that it owns. A primary context can then start again, under the same handle."""
        self.process.repeats.revoke_all()
        self.synchronize()
        self.process.flush_printed()
        for thing in reversed(list(self.owned)):
            if release := self.owned.pop(thing, None):
                release()
        self.queues.close()
        self._clear()
        self.active = False
        self.process.repeats.revoke_all()
