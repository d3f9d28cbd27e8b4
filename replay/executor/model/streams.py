"""Stream order, on a device whose every method blocks.

Each operation becomes a task that names the tasks it follows. The calling thread runs a task itself when it
would wait for it anyway, or when the task is brief and nothing is ahead of it. Otherwise the stream's own
thread runs it. So a launch returns at once, and a kernel may wait for the host or for another stream.
"""

import itertools
import queue
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from zluda_trace.replay.executor.status import Status
from zluda_trace.translate.errors import FaultKind, KernelFault, TranslateError, Untranslated

if TYPE_CHECKING:
    from zluda_trace.replay.executor.model.context import Context
    from zluda_trace.replay.executor.model.graphs import Capture, Node

NON_BLOCKING = 1
QUEUE_DEPTH = 2048
"""A program that gets this far ahead of a stream waits for it, as it does on a GPU."""
IDLE_SECONDS = 2.0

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
    brief: ClassVar[bool] = True
    """It waits for nothing and calls nothing of the program's."""
    after_fault: ClassVar[bool] = False
    """It runs even in a context that has faulted."""

    def start(self, stream: "Stream") -> None:
        stream.push(self)

    def run(self, context: "Context") -> None:
        pass

    def describe(self) -> str:
        return type(self).__name__.lower()


NOTHING = Operation()


class Task:
    __slots__ = ("_latch", "after", "done", "finished_at", "operation")

    def __init__(self, operation: Operation, after: Sequence["Task"]) -> None:
        self.operation = operation
        self.after = after
        self.done = False
        self.finished_at = 0.0
        self._latch = threading.Lock()
        self._latch.acquire()

    def wait(self) -> None:
        if not self.done:
            with self._latch:
                pass

    def finish(self) -> "Task":
        self.operation, self.after = NOTHING, ()
        self.finished_at = time.perf_counter()
        self.done = True
        self._latch.release()
        return self

    def perform(self, context: "Context", *, awaited: bool = False) -> None:
        """If the program is waiting for this very task, a bad pointer of its own fails just that call."""
        operation = self.operation
        try:
            for task in self.after:
                task.wait()
            if not context.error or operation.after_fault:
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
        finally:
            self.finish()


FINISHED = Task(NOTHING, ()).finish()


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
        self.last = FINISHED
        self.capture: Capture | None = None
        self.frontier: list[Node] = []
        """While capturing: the nodes that the next one will follow."""
        self._pending: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._has_thread = False

    def ahead(self) -> list[Task]:
        """The unfinished tasks that the next one will follow. The caller holds the context's `order`."""
        if self.legacy:
            return self.context.unfinished(blocking_only=True)
        tasks = (self.last, self.context.legacy.last) if self.blocking else (self.last,)
        return [task for task in tasks if not task.done]

    def push(self, operation: Operation, after: Sequence[Task] = (), *, wait: bool = False) -> Task:
        context = self.context
        with context.order:
            ahead = self.ahead() + [task for task in after if not task.done]
            task = self.last = Task(operation, ahead)
            context.busy.add(self)
            here = wait or (operation.brief and not ahead)
            if not here:
                self._pending.put(task)
                if not self._has_thread:
                    self._has_thread = True
                    threading.Thread(target=self._work, name=f"stream {self.id}", daemon=True).start()
        if here:
            task.perform(context, awaited=wait)
        elif self._pending.qsize() > QUEUE_DEPTH:
            task.wait()
        return task

    def drain(self) -> None:
        with self.context.order:
            tasks = self.ahead()
        for task in tasks:
            task.wait()

    def _work(self) -> None:
        while True:
            try:
                self._pending.get(timeout=IDLE_SECONDS).perform(self.context)
            except queue.Empty:
                with self.context.order:
                    if self._pending.empty():
                        self._has_thread = False
                        return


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
