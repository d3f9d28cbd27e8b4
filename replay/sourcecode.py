"""The PTX behind a trace's kernels, and the patch that may stand in for it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from zluda_trace.common import ptx
from zluda_trace.common.ptx.editing import edited, only_reached
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.ptx.syntax import may_be_overaligned
from zluda_trace.common.text import printable
from zluda_trace.replay.analysis.traits import Traits
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Kernel, Launch, Module

_CACHED_MODULES = 64
_NEXT_PATCH = "\n// zluda-trace: next patch\n"
"""Between the files of a patch. Each stays a module of its own, with its own names and line numbers."""


@dataclass(frozen=True)
class KernelSource:
    module: ptx.Module
    function: ptx.Function

    def with_insertions(self, insertions: Iterable[tuple[int, str]]) -> str:
        """The text that the kernel reaches, with code put in at these offsets."""
        module = ptx.index(edited(self.module.text, ((at, at, f" {code} ") for at, code in insertions)))
        return only_reached(module, [module.kernels[self.function.name]])


class SourceCode:
    def __init__(self, trace: Trace, patch: str | None = None) -> None:
        self.trace = trace
        self._patched = {name: module for module in _modules(patch) for name in module.kernels}
        self.indexed = lru_cache(_CACHED_MODULES)(self._index)
        self._spliced = lru_cache(_CACHED_MODULES)(self._splice)
        self._traits: dict[int, Traits] = {}

    def recorded(self, kernel: Kernel) -> KernelSource:
        """Raises `Untranslated` if the trace has no PTX for it."""
        module = self.indexed(kernel.module)
        if kernel.name not in module.kernels:
            raise Untranslated("no PTX: the module's PTX lacks this kernel")
        return KernelSource(module, module.kernels[kernel.name])

    def is_patched(self, kernel: Kernel) -> bool:
        return kernel.name in self._patched

    def current(self, kernel: Kernel) -> KernelSource:
        """The patch's version if it has one, else the recorded one."""
        if not (module := self._patched.get(kernel.name)):
            return self.recorded(kernel)
        if ptx.reach(module, module.kernels[kernel.name]).problems:
            # It may hold the kernel alone, and lean on the variables and functions of the recorded module.
            module = self._spliced(kernel.id) or module
        return KernelSource(module, module.kernels[kernel.name])

    def traits(self, kernel: Kernel) -> Traits:
        """Of the recorded kernel: a patch earns no tolerance. Without PTX, nothing is known."""
        if kernel.id not in self._traits:
            try:
                source = self.recorded(kernel)
                self._traits[kernel.id] = Traits.of(source.module, source.function)
            except Untranslated:
                self._traits[kernel.id] = Traits()
        return self._traits[kernel.id]

    def layout(self, kernel: Kernel) -> list[list[int]]:
        """The offset and size of each parameter, as devices and `Traits` have them."""
        with suppress(Untranslated):
            if may_be_overaligned(place[-1] for place in kernel.params if place):
                declared = [[p.offset, p.size] for p in self.recorded(kernel).function.signature.params]
                if [place[1:] for place in declared] == [place[1:] for place in kernel.params]:
                    return declared
        return kernel.params

    def parameters(self, launch: Launch) -> bytes:
        """Its buffer, in that layout."""
        kernel = self.trace.get(Kernel, launch.kernel)
        if (layout := self.layout(kernel)) == kernel.params:
            return launch.params
        data = b""
        for (offset, size), (recorded, _) in zip(layout, kernel.params, strict=True):
            data = data.ljust(offset, b"\0") + launch.params[recorded : recorded + size]
        return data

    def _index(self, module_id: int) -> ptx.Module:
        module = self.trace.get(Module, module_id)
        if (text := self.trace.ptx(module)) is None:
            raise Untranslated(f"no PTX: {module.detail.get('note') or 'the module has only machine code'}")
        return ptx.index(text)

    def _splice(self, kernel_id: int) -> ptx.Module | None:
        kernel = self.trace.get(Kernel, kernel_id)
        try:
            old = self.recorded(kernel)
        except Untranslated:
            return None
        text, new = old.module.text, self._patched[kernel.name].kernels[kernel.name].text
        module = ptx.index(text[: old.function.start] + new + text[old.function.end :])
        return None if ptx.reach(module, module.kernels[kernel.name]).problems else module


def _modules(patch: str | None) -> list[ptx.Module]:
    return [ptx.index(text) for text in patch.split(_NEXT_PATCH)] if patch else []


def read_patches(paths: Sequence[Path] | None, trace: Trace) -> str | None:
    """These files as one patch. None if there are none."""
    texts = [read_patch(path, trace) for path in paths or ()]
    launched = {kernel.name for kernel in trace.kernels.values()}
    given: dict[str, Path] = {}
    for path, text in zip(paths or (), texts, strict=True):
        for name in (name for module in _modules(text) for name in module.kernels if name in launched):
            if name in given:
                raise ReplayError(f"{given[name]} and {path} both replace {name}: give each kernel once")
            given[name] = path
    return _NEXT_PATCH.join(texts) or None


def read_patch(path: Path, trace: Trace) -> str:
    """The text of a patch, once it is known to fit the trace."""
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    try:
        kernels = {name: found for module in _modules(text or " ") for name, found in module.kernels.items()}
        replaced = [kernel for kernel in trace.kernels.values() if kernel.name in kernels]
        for kernel in replaced:
            size = kernels[kernel.name].signature.param_bytes
            recorded = max((sum(place) for place in SourceCode(trace).layout(kernel)), default=size)
            if size != recorded:
                raise ReplayError(
                    f"{path}: {kernel.name} takes {size} bytes of parameters, not the recorded {recorded}"
                )
    except Untranslated as error:
        raise ReplayError(f"{path}: {error}") from error
    if not replaced:
        names = ", ".join(list(kernels)[:3]) or "none"
        raise ReplayError(f"{path}: the trace launches none of this file's kernels ({names})")
    return text


def as_file(text: str) -> str:
    """PTX with the same lines and meaning, and no escape code in its comments or strings."""
    return printable(re.sub(r"[\0\v\f]", " ", re.sub(r"\r\n?", "\n", text)))


def only_what_is_reached(*kernels: KernelSource) -> str:
    return only_reached(kernels[0].module, [kernel.function for kernel in kernels])


def source_of(location: ptx.Location | None) -> dict[str, str | int] | None:
    """For code that was inlined from a CUDA header, the place in the user's own file."""
    while location and location.inlined_at and "/include/" in location.file:
        location = location.inlined_at
    return location and {"file": location.file, "line": location.line, "column": location.column}


def source_text(location: ptx.Location | None) -> str | None:
    """That place as `scan.cu:31`."""
    found = source_of(location)
    return f"{PureWindowsPath(str(found['file'])).name}:{found['line']}" if found and found["line"] else None
