"""Compiling many kernels on all cores, where LLVM's death costs only the kernel that it was working on."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.common.worker import Worker, WorkerLost
from zluda_trace.translate.device import Dim3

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
    placed: frozenset[str] = frozenset()
    """The variables whose addresses a trace gives."""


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
    arrivals: SimpleQueue[tuple[Sequence[Task], Result | Exception]] = SimpleQueue()
    running: dict[Task, ExitStack] = {}  # by the last task of a worker's share
    with ExitStack() as cleanup:  # The workers belong to this thread, so that Ctrl-C ends them at once.

        def start(share: Sequence[Task]) -> None:
            own = running[share[-1]] = cleanup.enter_context(ExitStack())
            worker = own.enter_context(Worker(_results, job, share, arch))
            worker.patience = PATIENCE_SECONDS
            threading.Thread(target=listen, args=(worker, share), daemon=True).start()

        def listen(worker: Worker[Result], share: Sequence[Task]) -> None:
            try:
                for result in islice(worker, len(share)):
                    arrivals.put((share, result))
            except Exception as error:
                arrivals.put((share, error))

        for first in range(min(count, len(tasks))):
            start(tasks[first::count])
        while len(results) < len(tasks):
            share, result = arrivals.get()
            if isinstance(result, WorkerLost):
                running[share[-1]].close()
                fatal, *rest = (task for task in share if task not in results)
                result = Result(fatal, [Blocker(f"the compiler failed: {result}")])
                if rest:
                    start(rest)
            elif isinstance(result, Exception):
                raise result
            results[result.task] = result
            progress(len(results), len(tasks))
    return [results[task] for task in tasks]


def _results(job: Job, tasks: Sequence[Task], arch: str) -> Iterator[Result]:
    for task in tasks:
        try:
            yield job(task, arch)
        except Untranslated as error:
            yield Result(task, error.blockers)
