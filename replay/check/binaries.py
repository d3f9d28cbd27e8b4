"""Checking a program, a library, a fatbin or PTX: its kernels, and the CUDA functions that it imports."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from zluda_trace.replay.check.kernels import Limits, causes_of, examine
from zluda_trace.replay.check.report import Cause, Report
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.executor.registry import supported
from zluda_trace.replay.worker import Worker, WorkerLost
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.images import elf
from zluda_trace.tracer.images.code import choose, images_in
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Untranslated

CAPABILITY = 90
"""PTX is chosen as for a GPU of this compute capability."""
_NEEDS_NO_DEVICE = ("nvtx", "nvrtc", "nvjitlink")
_REGISTRATION = "__cudaRegisterFatBinary"
_BYTES_FOR_A_WORKER = 1 << 20

Findings = list[tuple[str | None, list[Cause]]]
"""What stops each kernel of a module; under None, what stops the module."""


def check_file(path: Path, limits: Limits, progress: Callable[[int, int], None]) -> Report:
    report = Report("code", limits.backend)
    images = list(images_in(path))
    for done, module in enumerate(_examine_all(path, images, limits)):
        progress(done + 1, len(images))
        for kernel, causes in module:
            if kernel is not None:
                report.count_kernel(bool(causes))
            for cause in causes:
                report.blame(cause, kernel and demangle(kernel))
    imports = _imports(path)
    if not images and not imports:
        raise ReplayError(f"{path} holds no device code, and imports no CUDA function")
    if imports is not None and not limits.runs_binaries:
        for name in imports:
            function = find(name)
            if (
                function
                and function.library not in _NEEDS_NO_DEVICE
                and not supported(function.library, name)
            ):
                report.blame(Cause("call", f"{name} is not implemented"))
        if images and _REGISTRATION not in imports:
            _check_static_runtime(path, report)
    return report


def _examine_all(path: Path, images: Sequence[bytes | memoryview], limits: Limits) -> Iterator[Findings]:
    """A library may hold hundreds of megabytes of PTX, so its modules are dealt out to workers."""
    count = min(os.cpu_count() or 1, len(images), sum(map(len, images)) // _BYTES_FOR_A_WORKER)
    if count < 2:
        yield from (_examine(image, limits) for image in images)
        return
    with ExitStack() as cleanup:
        shares = [iter(cleanup.enter_context(Worker(_share, path, limits, n, count))) for n in range(count)]
        try:
            yield from map(next, islice(cycle(shares), len(images)))
        except WorkerLost as error:
            raise ReplayError(f"{path}: while reading its PTX, {error}") from None


def _share(path: Path, limits: Limits, first: int, step: int) -> Iterator[Findings]:
    for image in islice(images_in(path), first, None, step):
        yield _examine(image, limits)


def _examine(image: bytes | memoryview, limits: Limits) -> Findings:
    if not (code := choose(image, CAPABILITY)).ptx:
        code = choose(image)  # Any machine code will do to name the kernels.
    if limits.runs_binaries or not code.ptx:
        causes = [] if limits.runs_binaries else [Cause("no-ptx", f"no PTX: {code.note}")]
        return [(name, causes) for name in code.outline.kernels]
    try:
        module = ptx.index(code.ptx.rstrip(b"\0").decode(errors="replace"))
    except Untranslated as error:
        return [(None, causes_of(error))]
    if not module.kernels:
        return [(None, causes_of(Untranslated(*module.problems)))]
    return [(name, limits.stopping(examine(module, name))) for name in module.kernels]


def _imports(path: Path) -> list[str] | None:
    """The CUDA functions that a host binary or object file leaves undefined. None for device code."""
    with path.open("rb") as file:
        if file.read(4) != elf.MAGIC or elf.Elf.open(path).is_cubin:
            return None
        try:
            binary = ELFFile(file)
            symbols = binary.get_section_by_name(".dynsym") or binary.get_section_by_name(".symtab")
            entries = symbols.iter_symbols() if isinstance(symbols, SymbolTableSection) else ()
            return sorted({s.name for s in entries if s["st_shndx"] == "SHN_UNDEF" and find(s.name)})
        except (ELFError, OverflowError, ValueError) as error:
            raise ReplayError(f"{path}: damaged ELF: {error}") from None


def _check_static_runtime(path: Path, report: Report) -> None:
    if function_symbols(path, [_REGISTRATION]):
        report.notes.append(
            "its runtime is linked statically: check a trace to see which runtime calls it makes"
        )
    else:
        what = "a static runtime whose symbols are stripped, which `run` cannot serve"
        report.blame(Cause("call", what, text="relink with -cudart shared, or record on NVIDIA and replay"))
