"""Which functions of a file to hook."""

from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.libraries import (
    CUDA_VERSIONS,
    LIBRARIES,
    RUNTIME_MARKS,
    library_in_file,
    library_of,
)
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.symbols import Symbol, function_symbols

# NVTX reaches the agent in its own way.
_HOOKED = {name: identity for name, identity in LIBRARIES.items() if name != "nvtx"}
# The driver is never linked statically: a function of its name elsewhere is someone's wrapper.
_STATIC_PREFIXES = [
    prefix for name in _HOOKED.keys() - {"driver", "nvml"} for prefix in _HOOKED[name].prefixes
]
_FORWARDER = "_cudart_tramp_resolve"
"""A file with this has, as XLA's do, only stubs that jump to the real libraries."""


@dataclass
class HookedFile:
    path: Path
    """The real one."""
    library: str | None = None
    """None for a program or library that has CUDA's linked into it."""
    cuda: int = CUDA_VERSIONS[0]
    functions: dict[str, Symbol] = field(default_factory=dict)
    version: str | None = None


def find_functions(path: Path, *, static: bool = True) -> HookedFile:
    """`static`: look for statically linked libraries too."""
    file = HookedFile(path.resolve())
    for known, major in filter(None, map(library_in_file, (file.path.name, path.name))):
        if known in _HOOKED and not file.library:
            file.library = known
            versions = zip(CUDA_VERSIONS, _HOOKED[known].majors, strict=True)
            file.cuda = next((cuda for cuda, each in versions if each == major), file.cuda)
    try:
        if file.library:
            symbols = function_symbols(path, _HOOKED[file.library].prefixes, exported=True)
        elif static and not path.name.startswith("libcudnn_"):  # libcudnn passes its calls on to these
            symbols = _described(function_symbols(path, [*_STATIC_PREFIXES, _FORWARDER]))
        else:
            return file
    except (ImageError, OSError):  # such as the vDSO, which has no file
        return file
    file.cuda = next((cuda for mark, cuda in RUNTIME_MARKS if mark in symbols), file.cuda)
    # Of two names for one function, the longer tells more.
    names = {symbols[name].offset: name for name in sorted(symbols, key=len)}
    file.functions = {name: symbols[name] for name in names.values()}
    return file


def _described(symbols: dict[str, Symbol]) -> dict[str, Symbol]:
    """A program's own functions may have names like CUDA's."""
    if _FORWARDER in symbols:
        return {}
    known = {name for owner in {*map(library_of, symbols)} if owner for name in library(owner).exports()}
    return {name: symbol for name, symbol in symbols.items() if name in known}
