"""Compiling the kernels of a file or a trace with no device: to look at each stage, or to fill the cache."""

import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from zluda_trace.common import ptx
from zluda_trace.common.outputs import writing_folder
from zluda_trace.common.progress import Progress
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.preflight import jobs
from zluda_trace.replay.preflight.pool import Result, Task, run_all
from zluda_trace.replay.preflight.programs import ModuleCode, Program, open_input
from zluda_trace.replay.preflight.recorded import is_log, placed_variables, recorded_code
from zluda_trace.tracer import kernel_glob
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.targets.amdgpu import WAVE_SIZES
from zluda_trace.translate.targets.amdgpu.link import linker

LONGEST_STEM = 150


def compile_file(
    path: Path,
    arch: str,
    pattern: str,
    folder: Path,
    progress: Progress,
    force: bool = False,
    exact: bool = True,
) -> list[Result]:
    """Leaves each module's PTX and each kernel's stages in `folder`, once all are done."""
    with writing_folder(folder, replace=force, inputs=[path]) as draft:
        work = _find_work(path, pattern, draft.path)
        draft.reserve(task.stem + suffix for task in work.tasks for suffix in jobs.suffixes(arch))
        tasks = [replace(task, exact=exact) for task in work.tasks]
        results = run_all(jobs.write_stages, tasks, arch, progress) + work.refused
    return [replace(result, files=[folder / file.name for file in result.files]) for result in results]


def warm_cache(path: Path, arch: str, pattern: str, progress: Progress, exact: bool = True) -> list[Result]:
    if arch in WAVE_SIZES:
        linker()
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        work = _find_work(path, pattern, Path(folder))
        tasks = [replace(task, exact=exact or arch == "cpu") for task in work.tasks]
        if arch == "cpu":
            if tasks and not work.shapes:
                raise ReplayError("code for the cpu is made for one shape of block, which only a trace tells")
            tasks = [replace(t, block=shape) for t in tasks for shape in sorted(work.shapes.get(t, ()))]
        return run_all(jobs.fill_cache, tasks, arch, progress) + work.refused


@dataclass
class _Work:
    pattern: str
    folder: Path
    """Where each module's PTX is put."""
    tasks: list[Task] = field(default_factory=list)
    shapes: dict[Task, set[Dim3]] = field(default_factory=dict)
    """The shapes of block that a trace launches each with."""
    refused: list[Result] = field(default_factory=list)
    unread: list[Result] = field(default_factory=list)
    """Modules and libraries whose kernels are not all known."""
    _stems: set[str] = field(default_factory=set)
    _modules: int = 0

    def add(
        self, code: ModuleCode, only: Collection[str] | None = None, placed: Collection[str] = ()
    ) -> list[Task]:
        """The kernels that are named, or else all."""
        self._modules += 1
        source, text, names = self.folder / f"module-{self._modules}.ptx", code.text, list(only or ())
        problems = [Blocker(code.problem)] if code.problem else []
        lacking = list(code.without_ptx if text or only is None else only)
        self.refused += [Result(Task(source, name), problems) for name in self._chosen(lacking)]
        problems = [] if lacking else problems
        try:
            if text and only is None:
                module = ptx.index(text)
                text, names, problems = module.text, list(module.kernels), problems + module.problems
        except Untranslated as error:
            problems += error.blockers
        if problems:
            self.unread.append(Result(Task(source, f"(module {self._modules})"), problems))
        chosen = self._chosen(names) if text else []
        if chosen:
            source.write_bytes(text.encode(errors="replace"))
        tasks = [Task(source, name, self._stem(name), placed=frozenset(placed)) for name in chosen]
        self.tasks += tasks
        return tasks

    def _chosen(self, names: list[str]) -> list[str]:
        return [name for name in names if kernel_glob.selects(self.pattern, name)]

    def _stem(self, name: str) -> str:
        """A file name that is safe, and no other kernel's."""
        stem = base = re.sub(r"[^A-Za-z0-9_]", "_", name)[:LONGEST_STEM]
        if stem in self._stems:
            stem = f"{base}-{len(self._stems) + 1}"
        self._stems.add(stem)
        return stem


def _find_work(path: Path, pattern: str, folder: Path) -> _Work:
    work = _Work(pattern, folder)
    with open_input(path) as given:
        if isinstance(given, Program):
            _add_program(work, given)
        else:
            _add_trace(work, given)
    if not work.tasks and not work.refused:
        matching = "" if pattern == "*" else f" that matches {pattern!r}"
        cause = f": {work.unread[0].blockers[0]}" if work.unread else ""
        raise ReplayError(f"{path} has no kernel{matching}{cause}")
    work.refused += work.unread
    return work


def _add_program(work: _Work, program: Program) -> None:
    for file, number in program.modules:
        work.add(file.code(number))
    for cause in program.missing:
        work.unread.append(Result(Task(work.folder, "(library)"), [Blocker(cause.what, text=cause.text)]))


def _add_trace(work: _Work, trace: Trace) -> None:
    shapes: dict[int, dict[str, set[Dim3]]] = {}
    for launch in trace.scan(r.Launch):
        kernel = trace.get(r.Kernel, launch.kernel)
        of_kernel = shapes.setdefault(kernel.module, {}).setdefault(kernel.name, set())
        of_kernel.add(launch.block)
    for module in trace.scan(r.Module) if is_log(trace) else (trace.get(r.Module, id) for id in shapes):
        code, launched = recorded_code(trace, module), shapes.get(module.id, {})
        whole = is_log(trace) and (code.text or code.without_ptx or not launched)
        for task in work.add(code, None if whole else launched, placed_variables(trace, module)):
            work.shapes |= {task: launched[task.kernel]} if task.kernel in launched else {}
