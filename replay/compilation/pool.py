"""Compiling many kernels on all cores, where LLVM's death costs only the kernel that it was working on."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.replay.worker import Worker, WorkerLost
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.errors import Blocker, Untranslated

PATIENCE_SECONDS = 900
KERNELS_FOR_A_WORKER = 4

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Task:
    source: Path
    """A file of PTX."""
    kernel: str
    stem: str = ""
    """What the kernel's own files are called."""
    block: Dim3 | None = None


@dataclass(frozen=True)
class Result:
    task: Task
    blockers: Sequence[Blocker] = ()
    figures: dict[str, int] = field(default_factory=dict)
    files: Sequence[Path] = ()
    notes: Sequence[str] = ()


Job = Callable[[Task, str], Result]
"""Does a task for an architecture, or raises `Untranslated`. It has to be a module's own function."""


def run_all(job: Job, tasks: Sequence[Task], arch: str, progress: Progress) -> list[Result]:
    """The results, in the order of the tasks."""
    count = max(1, min(len(os.sched_getaffinity(0)), len(tasks) // KERNELS_FOR_A_WORKER))
    results: dict[Task, Result] = {}
    stop = threading.Event()

    def work_through(share: Sequence[Task]) -> None:
        while share and not stop.is_set():
            with Worker(_results, job, share, arch) as worker:
                worker.patience = PATIENCE_SECONDS
                try:
                    for result in worker:
                        results[result.task], share = result, share[1:]
                        progress(len(results), len(tasks))
                        if stop.is_set():
                            return
                except WorkerLost as error:
                    results[share[0]], share = (
                        Result(share[0], [Blocker(f"the compiler failed: {error}")]),
                        share[1:],
                    )

    with ThreadPoolExecutor(count) as threads:
        try:
            list(threads.map(work_through, (tasks[first::count] for first in range(count))))
        finally:
            stop.set()
    return [results[task] for task in tasks]


def _results(job: Job, tasks: Sequence[Task], arch: str) -> Iterator[Result]:
    for task in tasks:
        try:
            yield job(task, arch)
        except Untranslated as error:
            yield Result(task, error.blockers)
