"""Tasks, each of which takes a thread only once the tasks that it follows are done."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from zluda_trace.executor.model.thread_pool import Poller, ThreadPool

Engine = Literal["copy", "compute", "host", "poll"]
MOST_THREADS: dict[Engine, int] = {"copy": 4, "compute": 128, "host": 64}
"""An H100 runs 128 kernels at once. CUDA promises no more than one host function at a time."""


class Task:
    __slots__ = ("attempt", "done", "engine", "finished_at", "followers", "latch", "unmet")

    def __init__(self, engine: Engine, attempt: Callable[[], bool] | None) -> None:
        self.engine = engine
        self.attempt = attempt
        """Does the work, or gives False if it is not ready. None if there is nothing to do."""
        self.followers: list[Task] = []
        self.unmet = 0
        """How many of the tasks that it follows are not done."""
        self.done = False
        self.finished_at = 0.0
        self.latch = threading.Lock()
        self.latch.acquire()

    def wait(self) -> None:
        if not self.done:
            with self.latch:
                pass


class Scheduler:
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
            followers, task.followers, task.attempt = task.followers, [], None
            task.finished_at, task.done = time.perf_counter(), True
            task.latch.release()
            for follower in followers:
                follower.unmet -= 1
            return [follower for follower in followers if not follower.unmet]

    def _start(self, ready: list[Task]) -> None:
        for task in ready:
            if task.attempt is None:
                ready += self._finish(task)
            else:
                self._engines[task.engine].submit(partial(self.run, task))
