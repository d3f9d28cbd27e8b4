"""Compiling many kernels on all cores, where LLVM's death costs only the kernel that it was working on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from zluda_trace.common.progress import Progress
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.common.system.host import core_count
from zluda_trace.common.worker import WorkerLost, map_in_workers
from zluda_trace.translate.device import Dim3

TIMEOUT_SECONDS = 900
KERNELS_FOR_A_WORKER = 4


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
    exact: bool = True
    """See `Plan.exact`."""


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
    count = max(1, min(core_count(), len(tasks) // KERNELS_FOR_A_WORKER))
    results = map_in_workers(partial(_attempt, job, arch), tasks, count, progress, TIMEOUT_SECONDS)
    return [
        Result(task, [Blocker(f"the compiler failed: {result}")])
        if isinstance(result, WorkerLost)
        else result
        for task, result in zip(tasks, results, strict=True)
    ]


def _attempt(job: Job, arch: str, task: Task) -> Result:
    try:
        return job(task, arch)
    except Untranslated as error:
        return Result(task, error.blockers)
