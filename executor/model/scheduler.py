"""Tasks, each of which takes a thread only once the tasks and the queued work that it follows are done."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from zluda_trace.executor.model.thread_pool import Poller, ThreadPool
from zluda_trace.translate.queues import Queue

Engine = Literal["copy", "compute", "host", "poll"]
MOST_THREADS: dict[Engine, int] = {"copy": 4, "compute": 128, "host": 64}
"""An H100 runs 128 kernels at once. CUDA promises no more than one host function at a time."""
MOST_WAITERS = 16
"""Threads that each wait for a queue. Further queues are polled."""


class Task:
    __slots__ = ("attempt", "done", "engine", "followers", "latch", "queue", "unmet")

    def __init__(self, engine: Engine, attempt: Callable[[], bool] | None, queue: Queue | None) -> None:
        self.engine = engine
        self.attempt = attempt
        """Does the work, or gives False if it is not ready. None if there is nothing to do."""
        self.queue = queue
        """It runs only once this is ready."""
        self.followers: list[Task] = []
        self.unmet = 0
        """How many of the tasks that it follows are not done."""
        self.done = False
        self.latch = threading.Lock()
        self.latch.acquire()

    def wait(self) -> None:
        if not self.done:
            with self.latch:
                pass


class Scheduler:
    def __init__(self, ended: Callable[[], None]) -> None:
        """`ended` is called for each task, before anything that waits for it goes on."""
        self._ended = ended
        self._lock = threading.Lock()
        self._waiters, self._free_waiters = (
            ThreadPool("waiter", MOST_WAITERS),
            threading.Semaphore(MOST_WAITERS),
        )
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

    def run(self, task: Task) -> bool:
        """On this thread. False if the task is not ready."""
        ended = True
        try:
            ended = task.attempt is None or task.attempt()
        finally:
            if ended:
                self._start(self._finish(task))
        return ended

    def _finish(self, task: Task) -> list[Task]:
        """Gives the followers that can start."""
        with self._lock:
            followers, task.followers, task.attempt, task.queue = task.followers, [], None, None
            task.done = True
            self._ended()
            task.latch.release()
            for follower in followers:
                follower.unmet -= 1
            return [follower for follower in followers if not follower.unmet]

    def _start(self, ready: list[Task]) -> None:
        for task in ready:
            if task.attempt is None:
                ready += self._finish(task)
            elif not task.queue or task.queue.is_ready():
                self._dispatch(task)
            elif self._free_waiters.acquire(blocking=False):
                self._waiters.submit(partial(self._wait_for_queue, task, task.queue))
            else:
                self._engines["poll"].submit(partial(self._poll_queue, task, task.queue))

    def _dispatch(self, task: Task) -> None:
        self._engines[task.engine].submit(partial(self.run, task))

    def _wait_for_queue(self, task: Task, queue: Queue) -> None:
        queue.synchronize()
        self._free_waiters.release()
        self._dispatch(task)

    def _poll_queue(self, task: Task, queue: Queue) -> bool:
        if ready := queue.is_ready():
            self._dispatch(task)
        return ready
