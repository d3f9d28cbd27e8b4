"""The threads that do the streams' work. Their number is bounded, whatever the number of streams."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Job = Callable[[], object]

EAGER_THREADS = 2
STALL_SECONDS = 0.002
IDLE_SECONDS = 2.0
POLL_SECONDS = 0.0002


class ThreadPool:
    """Starts jobs in order. A job may block, so a thread is added whenever the queue stands still."""

    def __init__(self, name: str, most_threads: int) -> None:
        self._name, self._most_threads = name, most_threads
        self._changed = threading.Condition(threading.Lock())
        self._jobs: deque[Job] = deque()
        self._threads = self._idle = self._started = 0
        self._watched = False

    def submit(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            if len(self._jobs) <= self._idle:
                self._changed.notify()
            elif self._threads < EAGER_THREADS:
                self._add_thread()
            elif not self._watched:
                threading.Thread(target=self._watch, name=f"{self._name} watcher", daemon=True).start()
                self._watched = True

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name=self._name, daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        while job := self._next_job():
            job()

    def _next_job(self) -> Job | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs, IDLE_SECONDS)
            self._idle -= 1
            if not self._jobs:
                self._threads -= 1
                return None
            self._started += 1
            return self._jobs.popleft()

    def _watch(self) -> None:
        while True:
            started = self._started
            time.sleep(STALL_SECONDS)
            with self._changed:
                if not self._jobs:
                    self._watched = False
                    return
                if started == self._started and not self._idle and self._threads < self._most_threads:
                    with suppress(RuntimeError):  # The system has no thread to give: try again later.
                        self._add_thread()


class Poller:
    """One thread that tries each of its attempts again and again, until that attempt returns True."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._new: list[Callable[[], bool]] = []
        self._running = False

    def submit(self, attempt: Callable[[], bool]) -> None:
        with self._lock:
            self._new.append(attempt)
            if not self._running:
                threading.Thread(target=self._poll, name="poller", daemon=True).start()
                self._running = True

    def _poll(self) -> None:
        attempts: list[Callable[[], bool]] = []
        while True:
            with self._lock:
                attempts, self._new = attempts + self._new, []
                if not attempts:
                    self._running = False
                    return
            began, count = time.thread_time(), len(attempts)
            attempts = [attempt for attempt in attempts if not attempt()]
            if len(attempts) == count:  # Polling in vain takes a quarter of the interpreter at most.
                time.sleep(max(POLL_SECONDS, 3 * (time.thread_time() - began)))
