"""Checking a program, a library, a fatbin or PTX: its kernels, and the CUDA functions that it imports."""

from collections.abc import Callable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from zluda_trace.replay.check.kernels import Limits, cause_of, examine
from zluda_trace.replay.check.report import Cause, Report
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.executor.registry import supported
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.images import elf
from zluda_trace.tracer.images.code import Code, choose, images_in
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Untranslated

CAPABILITY = 90
"""PTX is chosen as for a GPU of this compute capability."""
_NEEDS_NO_DEVICE = ("nvtx", "nvrtc", "nvjitlink")
_REGISTRATION = "__cudaRegisterFatBinary"


def check_file(path: Path, limits: Limits, progress: Callable[[int, int], None]) -> Report:
    report = Report("code", limits.backend)
    images = list(images_in(path))
    for done, image in enumerate(images):
        progress(done, len(images))
        _check_module(choose(image, CAPABILITY), limits, report)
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


def _check_module(code: Code, limits: Limits, report: Report) -> None:
    if limits.runs_binaries or not code.ptx:
        for name in code.outline.kernels:
            report.count_kernel(not limits.runs_binaries)
            if not limits.runs_binaries:
                report.blame(Cause("no-ptx", f"no PTX: {code.note}"), demangle(name))
        return
    try:
        module = ptx.index(code.ptx.rstrip(b"\0").decode(errors="replace"))
    except Untranslated as error:
        for blocker in error.blockers:
            report.blame(cause_of(blocker))
        return
    for blocker in () if module.kernels else module.problems:
        report.blame(cause_of(blocker))
    for name in module.kernels:
        causes, static = examine(module, name)
        causes += limits.shared_memory(static)
        report.count_kernel(bool(causes))
        for cause in causes:
            report.blame(cause, demangle(name))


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
