"""The kernels of a file or a trace, as tasks, and the two things that can be done with them."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.replay.check import holds_code
from zluda_trace.replay.check.binaries import CAPABILITY
from zluda_trace.replay.compilation import jobs
from zluda_trace.replay.compilation.pool import Job, Progress, Result, Task, run_all
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.replay.sources import open_trace
from zluda_trace.replay.worker import call_in_worker
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.images.code import choose, images_in
from zluda_trace.tracer.images.demangle import demangle, matches
from zluda_trace.translate import ptx
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.errors import Blocker, Untranslated
from zluda_trace.translate.targets.amdgpu import WAVE_SIZES
from zluda_trace.translate.targets.amdgpu.link import linker
from zluda_trace.translate.targets.gpu.compiler import TARGETS

LONGEST_STEM = 150


@dataclass
class Unit:
    """One module."""

    text: str = ""
    kernels: dict[str, set[Dim3]] = field(default_factory=dict)
    """With the shapes of block that a trace launches each with."""
    problem: str = ""
    """Why there is no text."""


def compile_file(path: Path, arch: str, pattern: str, folder: Path, progress: Progress) -> list[Result]:
    """Leaves each module's PTX and each kernel's stages in `folder`."""
    _check_arch(arch)
    return _run(jobs.write_stages, path, arch, pattern, folder, progress, each_shape=False)


def warm_cache(path: Path, arch: str, pattern: str, progress: Progress) -> list[Result]:
    _check_arch(arch)
    if arch in WAVE_SIZES:
        linker()
    if arch == "cpu" and holds_code(path):
        raise ReplayError("code for the cpu is made for one shape of block, which only a trace tells")
    with tempfile.TemporaryDirectory() as folder:
        return _run(jobs.fill_cache, path, arch, pattern, Path(folder), progress, each_shape=arch == "cpu")


def arch_of(backend: str) -> str:
    """What kernels are compiled for on this machine's device."""
    return call_in_worker(_arch_of, DeviceChoice(backend, translate=backend == "cuda"))


def _arch_of(choice: DeviceChoice) -> str:
    device = open_device(choice)
    return device.flavour if isinstance(device, TranslatingDevice) else device.info.arch


def _check_arch(arch: str) -> None:
    if arch not in ("cpu", *TARGETS):
        raise ReplayError(f"unknown architecture {arch!r}: choose from cpu, {', '.join(TARGETS)}")


def _run(
    job: Job, path: Path, arch: str, pattern: str, folder: Path, progress: Progress, each_shape: bool
) -> list[Result]:
    tasks: list[Task] = []
    refused: list[Result] = []
    stems: set[str] = set()
    for number, unit in enumerate(_units_of_code(path) if holds_code(path) else _units_of_trace(path), 1):
        names = [name for name in unit.kernels if pattern == "*" or matches(pattern, name, demangle(name))]
        source = folder / f"module-{number}.ptx"
        if unit.problem:
            refused += [Result(Task(source, name), [Blocker(unit.problem)]) for name in names]
        elif names:
            folder.mkdir(parents=True, exist_ok=True)
            source.write_bytes(unit.text.encode(errors="replace"))
            for name in names:
                shapes = sorted(unit.kernels[name]) if each_shape else [None]
                tasks += [Task(source, name, _stem(name, stems), shape) for shape in shapes]
    if not tasks and not refused:
        raise ReplayError(f"{path} has no kernel" + ("" if pattern == "*" else f" that matches {pattern!r}"))
    return run_all(job, tasks, arch, progress) + refused


def _stem(name: str, taken: set[str]) -> str:
    """A file name that is safe, and no other kernel's."""
    stem = base = re.sub(r"[^A-Za-z0-9_]", "_", name)[:LONGEST_STEM]
    if stem in taken:
        stem = f"{base}-{len(taken) + 1}"
    taken.add(stem)
    return stem


def _units_of_code(path: Path) -> Iterator[Unit]:
    for image in images_in(path):
        code = choose(image, CAPABILITY)
        if not code.ptx:
            yield Unit("", {name: set() for name in choose(image).outline.kernels}, f"no PTX: {code.note}")
            continue
        text = code.ptx.rstrip(b"\0").decode(errors="replace")
        try:
            module = ptx.index(text)
        except Untranslated as error:
            raise ReplayError(f"{path}: {error}") from None
        if module.problems and not module.kernels:
            raise ReplayError(f"{path}: {module.problems[0]}")
        yield Unit(text, {name: set() for name in module.kernels})


def _units_of_trace(path: Path) -> Iterator[Unit]:
    """Only the kernels that it launches."""
    with open_trace(path) as trace:
        shapes: dict[int, set[Dim3]] = {}
        for launch in trace.scan(r.Launch):
            shapes.setdefault(launch.kernel, set()).add((launch.block_x, launch.block_y, launch.block_z))
        units: dict[int, Unit] = {}
        source = SourceCode(trace)
        for number, blocks in shapes.items():
            kernel = trace.get(r.Kernel, number)
            unit = units.setdefault(kernel.module, Unit())
            unit.kernels.setdefault(kernel.name, set()).update(blocks)
            try:
                unit.text = source.indexed(kernel.module).text
            except Untranslated as error:
                unit.problem = str(error)
    yield from units.values()
