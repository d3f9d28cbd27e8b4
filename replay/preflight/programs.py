"""A file of code as `run` would meet it: its modules, linked, and those of the libraries that it loads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from zluda_trace.common import expansion
from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.common.system.libraries import PATH_VARIABLE
from zluda_trace.executor.model.images import joined
from zluda_trace.executor.registry import supported
from zluda_trace.executor.serve.build import SERVED
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.preflight.report import Cause
from zluda_trace.tracer.api.libraries import LIBRARIES, library_in_file
from zluda_trace.tracer.api.library_files import library_in_dll
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.images import elf, fatbin, pe
from zluda_trace.tracer.images.architecture import USUAL_CAPABILITY, Targets, best_capability
from zluda_trace.tracer.images.code import (
    Code,
    choose,
    host_binary,
    images_in,
    is_code,
    kind_of,
    own_parts,
    targets_of,
)
from zluda_trace.tracer.images.dependencies import Dependency, dependencies
from zluda_trace.tracer.images.dlls import Dll, imported_dlls, is_runtime
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.importers import open_trace
from zluda_trace.tracer.importers.compressed import head_of, unpacked
from zluda_trace.tracer.importers.log_files import SNIFFED, is_log

_WANTED = "PTX, a fatbin, a binary, a trace or a log of ZLUDA's"
NEEDS_NO_DEVICE = ("nvtx", "nvrtc", "nvjitlink")

Image = bytes | memoryview


@dataclass(frozen=True)
class ModuleCode:
    """What there is of one module to check or compile."""

    text: str = ""
    without_ptx: Sequence[str] = ()
    """Kernels that it has as machine code alone."""
    problem: str = ""
    """Why they have no PTX; with none of them, why the module's kernels are not known."""


@dataclass(frozen=True)
class CodeFile:
    path: Path
    contents: Path
    """Where it is, unpacked."""
    capability: int = USUAL_CAPABILITY
    """What `run` would show the program."""

    def __reduce__(self) -> tuple[type, tuple[Path, Path, int]]:
        return CodeFile, (self.path, self.contents, self.capability)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            raise ImageError(f"{self.path}: {str(error).removeprefix(f'{self.contents}: ')}") from error

    @cached_property
    def host(self) -> elf.Elf | pe.Pe | None:
        """None for device code."""
        with self.reading():
            return host_binary(self.contents)

    @cached_property
    def modules(self) -> list[list[Image]]:
        """The images of each. Those of relocatable device code make one module, which comes first."""
        with self.reading():
            images = list(images_in(self.contents))
            entries = (e for image in images if kind_of(image) == "fatbin" for e in fatbin.entries(image))
            size = sum(entry.size for entry in entries if entry.kind == "ptx")
            if refusal := expansion.ALL_PTX.refusal(size, self.contents.stat().st_size):
                raise ImageError(f"its PTX {refusal}")
            whole = images[: len(images) - len(self._relocatable)]
            return ([self._relocatable] if self._relocatable else []) + [[image] for image in whole]

    def targets(self, number: int) -> list[Targets]:
        """Of each of a module's own fatbins that has PTX."""
        with self.reading():
            fatbins = [image for image in self.modules[number] if kind_of(image) == "fatbin"]
            own = own_parts(list(map(bytes, fatbins))) if fatbins[1:] else fatbins
            return [targets for targets in map(targets_of, own) if targets.ptx]

    def code(self, number: int) -> ModuleCode:
        images = self.modules[number]
        unfit = [targets for targets in self.targets(number) if not targets.loads_on(self.capability)]
        with self.reading():
            code = self._linked if images is self._relocatable else choose(images[0], self.capability)
            if unfit:
                problem = f"no PTX that `run` can use: {unfit[0].disagreement(self.capability)}"
                return ModuleCode("", list(PtxOutline(code.ptx or b"").kernels), problem)
            text = (code.ptx or b"").rstrip(b"\0").decode(errors="replace")
            if images is not self._relocatable:
                return ModuleCode(text) if text else self._machine_code(images)
            if len(self.modules) > 1:  # The linked image is among them, and tells which kernels were kept.
                return ModuleCode(text)
            rest = self._machine_code([image for image in images if not targets_of(image).ptx])
            return ModuleCode(text, rest.without_ptx, rest.problem)

    def _machine_code(self, images: list[Image]) -> ModuleCode:
        codes = [choose(image) for image in images]
        names = [name for code in codes for name in code.outline.kernels if name not in self._linked_kernels]
        closed = any(
            not code.cubin and fatbin.entries(image) for code, image in zip(codes, images, strict=True)
        )
        return ModuleCode("", names, f"no PTX: {codes[0].note}" if names or closed else "")

    @cached_property
    def _relocatable(self) -> list[Image]:
        section = self.host.section("__nv_relfatbin") if self.host else None
        return list(fatbin.split(section or b""))

    @cached_property
    def _linked(self) -> Code:
        return joined([choose(image, self.capability) for image in self._relocatable])

    @cached_property
    def _linked_kernels(self) -> set[str]:
        return set(PtxOutline(self._linked.ptx or b"").kernels)


@dataclass
class Program:
    files: list[CodeFile]
    """The one that was given comes first."""
    missing: list[Cause] = field(default_factory=list)
    """Libraries that were not found."""
    unserved: list[Cause] = field(default_factory=list)
    """NVIDIA's libraries in versions that `run` has no stand-in for."""

    @property
    def modules(self) -> list[tuple[CodeFile, int]]:
        """Each one's file, and its number there."""
        return [(file, number) for file in self.files for number in range(len(file.modules))]

    def warnings(self) -> list[str]:
        """What `run` warns of: PTX that loads, and may not be what the host code expects."""
        found = (
            f"some kernels of {file.path.name} may give wrong results: {problem}"
            for file, number in self.modules
            for targets in file.targets(number)
            if targets.loads_on(file.capability) and (problem := targets.disagreement(file.capability))
        )
        return list(dict.fromkeys(found))


@contextmanager
def open_input(path: Path) -> Iterator[Program | Trace]:
    with ExitStack() as cleanup:
        yield _open_program(path, cleanup) or cleanup.enter_context(open_trace(path, _WANTED))


def _open_program(path: Path, cleanup: ExitStack) -> Program | None:
    """None if `path` holds no code, and so may be a trace."""
    if not path.is_file():
        if path.exists() and not path.is_dir():
            raise ReplayError(f"{path}: not a regular file")
        return None
    head = head_of(path, SNIFFED)
    if (kind := "cubin" if head.startswith(pe.MAGIC) else kind_of(head)) == "ptx":  # as an ELF binary is
        is_text = bool(head) and b"\0" not in head.rstrip(b"\0")
        if not is_text or not (".ptx" in path.suffixes[-2:] or (is_code(head) and not is_log(head))):
            return None
    file = CodeFile(path, unpacked(path, expansion.image_limit(kind), cleanup))
    is_packed_ptx = kind == "ptx" and file.contents != path
    if is_packed_ptx and (
        refusal := expansion.statements_refusal(file.contents.read_bytes(), path.stat().st_size)
    ):
        raise ReplayError(f"{path} {refusal}. If you trust it, unpack it yourself")
    program = Program([file])
    with file.reading():
        if isinstance(file.host, pe.Pe):
            for dll in imported_dlls(file.host, path, _is_followed):
                _add(program, dll, f"put it beside {path.name}, or add its folder to {PATH_VARIABLE}")
        elif file.host:
            for library in dependencies(file.host, path, _is_followed):
                _add(program, library, "add its folder to LD_LIBRARY_PATH")
    modules = (each.targets(number) for each, number in program.modules)
    capability = best_capability(Counter(parts[0] for parts in modules if parts))
    program.files = [replace(each, capability=capability) for each in program.files]
    return program


def _add(program: Program, library: Dependency | Dll, remedy: str) -> None:
    name, needed = library.name, f"{library.needed_by.name} needs it"
    if library.path:
        program.files.append(CodeFile(library.path, library.path))
    elif _is_followed(name):
        advice = f"{needed}: {remedy}"
        program.missing.append(
            Cause("unchecked", f"{name} was not found, so it was not checked", text=advice)
        )
    elif (nvidia := _nvidia_library(name)) and nvidia[0] in SERVED:
        majors = LIBRARIES[nvidia[0]].majors
        if nvidia[1] is not None and nvidia[1] not in majors:
            served = " and ".join(map(str, sorted(set(majors))))
            what = f"{name} is not served by `run`, which has version {served}"
            program.unserved.append(Cause("call", what, text=needed))


def _is_followed(name: str) -> bool:
    """`run` stands in for NVIDIA's libraries, or they hold no kernels."""
    return not (_nvidia_library(name) or is_runtime(name))


def _nvidia_library(name: str) -> tuple[str, int | None] | None:
    return library_in_file(Path(name).name) or library_in_dll(name)


def run_lacks(library: str, function: str) -> bool:
    return library not in NEEDS_NO_DEVICE and not supported(library, function)
