"""Checking a program, a library, a fatbin or PTX: its kernels, and the CUDA functions that it imports."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from zluda_trace.common.progress import Progress
from zluda_trace.common.system.host import SYSTEM, core_count
from zluda_trace.common.worker import WorkerLost, map_in_workers
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.preflight.kernels import examine_module
from zluda_trace.replay.preflight.programs import CodeFile, Program, run_lacks
from zluda_trace.replay.preflight.report import Cause, KernelCauses, Report
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import LIBRARIES, library_of
from zluda_trace.tracer.api.loading import loads_code
from zluda_trace.tracer.images.pe import Pe
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.translate.device import DeviceInfo

_REGISTRATION = "__cudaRegisterFatBinary"
_PREFIXES = [prefix for known in LIBRARIES.values() for prefix in known.prefixes]
_CUDA_NAME = re.compile(rf"(?:{'|'.join(_PREFIXES)})[A-Z]")
_BYTES_FOR_A_WORKER = 1 << 18

Place = tuple[CodeFile, int]
"""A module's file, and its number there."""


def check_program(program: Program, device: DeviceInfo, progress: Progress) -> Report:
    report = Report("code", device.backend, device.arch)
    places = program.modules
    imports = _cuda_imports(program.files)
    report.files = [str(file.path) for file in program.files if file.modules or imports[file]]
    if not report.files and not program.missing:
        libraries = ", nor do the libraries that it is linked to" if program.files[1:] else ""
        raise ReplayError(
            f"{program.files[0].path} holds no device code, and imports no CUDA function{libraries}. "
            "If it opens a library as it runs, check that library or a trace"
        )
    for findings in _examine_all(places, device, progress):
        report.add_module(findings)
    for cause in program.missing + ([] if device.runs_binaries else program.unserved):
        report.add(cause)
    if not device.runs_binaries:
        report.notes += program.warnings()
        for name in sorted(set[str]().union(*imports.values())):
            _check_import(name, report)
        for file in program.files:
            _check_static_runtime(file, imports[file], report)
        for call in ("dlopen", "LoadLibrary"):
            if openers := [file.path.name for file in program.files if _imports_any(file, call)]:
                report.unseen.append(f"any library that {', '.join(openers)} opens with {call}")
    if isinstance(program.files[0].host, Pe) and SYSTEM != "Windows":
        report.notes.append("`run` starts a Windows program only on Windows: this is about its code")
    return report


def _examine_all(places: Sequence[Place], device: DeviceInfo, progress: Progress) -> Iterator[KernelCauses]:
    """A library may hold hundreds of megabytes of PTX, so its modules are dealt out to workers."""
    size = sum(len(image) for file, number in places for image in file.modules[number])
    count = min(core_count(), len(places), size // _BYTES_FOR_A_WORKER)
    if count < 2:
        for done, place in enumerate(places, 1):
            yield _examine_place(device, place)
            progress(done, len(places))
        return
    for findings in map_in_workers(partial(_examine_place, device), places, count, progress):
        if isinstance(findings, WorkerLost):
            raise ReplayError(f"{places[0][0].path}: while reading its PTX, {findings}")
        yield findings


def _examine_place(device: DeviceInfo, place: Place) -> KernelCauses:
    file, number = place
    return examine_module(file.code(number), device)


def _cuda_imports(files: Sequence[CodeFile]) -> dict[CodeFile, set[str]]:
    """A name that only looks like CUDA's is defined by one of the program's own libraries."""
    imports: dict[CodeFile, set[str]] = {}
    own: set[str] = set()
    for file in files:
        with file.reading():
            imports[file] = set(filter(_CUDA_NAME.match, file.host.imports() if file.host else ()))
            if isinstance(file.host, Pe):
                own.update(file.host.exports)
            elif file.host:
                own.update(function_symbols(file.contents, _PREFIXES, exported=True))
    return {
        file: {
            name for name in names if find(name) or not (name in own or (file.host and file.host.is_object))
        }
        for file, names in imports.items()
    }


def _imports_any(file: CodeFile, function: str) -> bool:
    """Windows has several forms of a function."""
    forms = {function + suffix for suffix in ("", "A", "W", "ExA", "ExW")}
    return bool(file.host and forms & file.host.imports())


def _check_import(name: str, report: Report) -> None:
    if loads_code(name):
        what = f"the code that it loads with {name} as it runs was not checked"
        report.add(Cause("unchecked", what, text="check that code's file, or a trace"))
    if run_lacks(library_of(name) or "driver", name):
        report.add(Cause("call", f"{name} is not implemented"))


def _check_static_runtime(file: CodeFile, imports: set[str], report: Report) -> None:
    if not file.host or file.host.is_object or _REGISTRATION in imports:
        return
    is_pe = isinstance(file.host, Pe)  # which never keeps its symbols
    if file.modules if is_pe else function_symbols(file.contents, [_REGISTRATION]):
        report.unseen.append(f"which calls {file.path.name} makes of its runtime, which is linked statically")
    elif file.modules:
        what = f"{file.path.name} has a static runtime whose symbols are stripped, which `run` cannot serve"
        report.add(Cause("call", what, text="relink with -cudart shared, or record on NVIDIA and replay"))
