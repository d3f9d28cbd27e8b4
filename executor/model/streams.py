"""Stream order, on a device whose every method blocks.

Each operation becomes a task that names the tasks it follows. The calling thread runs a task itself when it
would wait for it anyway, or when the task is brief and nothing is ahead of it. Otherwise it goes to the
`Scheduler`, and takes a thread only once those tasks are done. So a launch returns at once, a stream that
waits costs no thread, and a kernel may wait for the host or for another stream.
"""

import itertools
import threading
import time
import traceback
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

from zluda_trace.common.ptx.errors import TranslateError, Untranslated
from zluda_trace.executor.model.thread_pool import Poller, ThreadPool
from zluda_trace.executor.status import Status
from zluda_trace.translate.errors import FaultKind, KernelFault

if TYPE_CHECKING:
    from zluda_trace.executor.model.context import Context
    from zluda_trace.executor.model.graphs import Capture, Node

NON_BLOCKING = 1
QUEUE_DEPTH = 2048
"""A program that gets this far ahead of a stream waits for it, as it does on a GPU."""

Engine = Literal["copy", "compute", "host", "poll"]
MOST_THREADS: dict[Engine, int] = {"copy": 4, "compute": 128, "host": 64}
"""An H100 runs 128 kernels at once. CUDA promises no more than one host function at a time."""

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


class Task:
    __slots__ = ("_latch", "context", "done", "finished_at", "followers", "operation", "unmet")

    def __init__(self, operation: Operation, context: "Context") -> None:
        self.operation = operation
        self.context = context
        self.followers: list[Task] = []
        self.unmet = 0
        """How many of the tasks that it follows are not done."""
        self.done = False
        self.finished_at = 0.0
        self._latch = threading.Lock()
        self._latch.acquire()

    def wait(self) -> None:
        if not self.done:
            with self._latch:
                pass

    def finish(self) -> list["Task"]:
        """Gives the followers that can start. The caller holds the scheduler's lock."""
        followers, self.followers, self.operation = self.followers, [], NOTHING
        self.finished_at = time.perf_counter()
        self.done = True
        self._latch.release()
        for follower in followers:
            follower.unmet -= 1
        return [follower for follower in followers if not follower.unmet]

    def attempt(self, *, awaited: bool = False) -> bool:
        """False if it is not ready. If the program is waiting for this very task, a bad pointer of its own
        fails just that call."""
        operation, context = self.operation, self.context
        try:
            if not context.error or operation.after_fault:
                if not operation.is_ready(context):
                    return False
                operation.run(context)
        except KernelFault as fault:
            context.process.printed.append(fault.printed)
            status = FAULT_STATUS.get(fault.kind, Status.LAUNCH_FAILED)
            context.fail(status, f"{operation.describe()} faulted: {fault}")
        except Untranslated as error:
            context.fail(Status.NOT_SUPPORTED, f"{operation.describe()} cannot run: {error}")
        except (TranslateError, OSError) as error:
            if awaited and isinstance(error, OSError):
                raise
            if not isinstance(error, ConnectionError):  # If the program has gone, there is nobody to tell.
                context.fail(Status.ILLEGAL_ADDRESS, f"{operation.describe()} failed: {error}")
        except Exception:
            context.fail(
                Status.UNKNOWN, f"a bug of ours, in {operation.describe()}:\n{traceback.format_exc()}"
            )
        return True


class Scheduler:
    """Runs each task once those that it follows are done."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._engines: dict[Engine, ThreadPool | Poller] = {"poll": Poller()}
        self._engines |= {name: ThreadPool(name, most) for name, most in MOST_THREADS.items()}

    def submit(self, task: Task, after: Sequence[Task]) -> None:
        with self._lock:
            for earlier in after:
                if not earlier.done:
                    earlier.followers.append(task)
                    task.unmet += 1
            ready = not task.unmet
        if ready:
            self._start([task])

    def run(self, task: Task, *, awaited: bool = False) -> bool:
        """On this thread. False if the task is not ready."""
        ended = True
        try:
            ended = task.attempt(awaited=awaited)
        finally:
            if ended:
                self._start(self._finish(task))
        return ended

    def _finish(self, task: Task) -> list[Task]:
        with self._lock:
            return task.finish()

    def _start(self, ready: list[Task]) -> None:
        for task in ready:
            if task.operation is NOTHING:
                ready += self._finish(task)
            else:
                self._engines[task.operation.engine].submit(partial(self.run, task))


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
        self.capture: Capture | None = None
        self.frontier: list[Node] = []
        """While capturing: the nodes that the next one will follow."""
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
        task = Task(operation, context)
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
            scheduler.run(task, awaited=wait)
        else:
            scheduler.submit(task, ahead)
            if oldest:
                oldest.wait()
        return task

    def drain(self) -> None:
        with self.context.order:
            tasks = self.ahead()
        for task in tasks:
            task.wait()


@dataclass(eq=False)
class Event:
    context: "Context"
    flags: int
    handle: int = 0
    task: Task | None = None
    """None until it is recorded."""
    capture: "Capture | None" = None
    """If it was last recorded while capturing, it stands for `frontier` in that capture."""
    frontier: list["Node"] = field(default_factory=list)
