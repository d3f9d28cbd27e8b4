"""Which functions of a file to hook."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.tracer.api.description import find, library
from zluda_trace.tracer.api.libraries import (
    CUDA_VERSIONS,
    LIBRARIES,
    RUNTIME_MARKS,
    library_of,
)
from zluda_trace.tracer.api.library_files import library_here
from zluda_trace.tracer.api.model import Function, base_name
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.pe import Pe
from zluda_trace.tracer.images.symbols import Symbol, function_symbols

# NVTX reaches the agent in its own way.
_HOOKED = {name: identity for name, identity in LIBRARIES.items() if name != "nvtx"}
# The driver is never linked statically: a function of its name elsewhere is someone's wrapper.
_STATIC_PREFIXES = [
    prefix for name in _HOOKED.keys() - {"driver", "nvml"} for prefix in _HOOKED[name].prefixes
]
_MERGED = "<merged>"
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
    """Names with one address follow one another, and a call to that address is logged under the first."""
    version: str | None = None


def find_functions(path: Path, *, static: bool = True) -> HookedFile:
    """`static`: look for statically linked libraries too."""
    file, named = HookedFile(path.resolve()), None
    for known, major in filter(None, map(library_here, (file.path.name, path.name))):
        if known in _HOOKED and not file.library:
            file.library = known
            versions = zip(CUDA_VERSIONS, _HOOKED[known].majors, strict=True)
            named = next((cuda for cuda, each in versions if each == major), None)
            file.cuda = named or file.cuda
    try:
        if SYSTEM == "Windows":
            file.functions = _exported(path, _HOOKED[file.library].prefixes) if file.library else {}
            return file
        if file.library:
            symbols = function_symbols(path, _HOOKED[file.library].prefixes, exported=True)
        elif static and not path.name.startswith("libcudnn_"):  # libcudnn passes its calls on to these
            symbols = _described(function_symbols(path, [*_STATIC_PREFIXES, _FORWARDER]))
        else:
            return file
    except (ImageError, OSError):  # such as the vDSO, which has no file
        return file
    if not named:  # Our own stub libraries have the functions of every version.
        file.cuda = next((cuda for mark, cuda in RUNTIME_MARKS if mark in symbols), file.cuda)
    names: defaultdict[int, list[str]] = defaultdict(list)
    for name, symbol in symbols.items():
        names[symbol.offset].append(name)
    for aliases in names.values():
        file.functions |= dict.fromkeys([_name_for(aliases, file.cuda), *aliases], symbols[aliases[0]])
    return file


def _exported(dll: Path, prefixes: tuple[str, ...]) -> dict[str, Symbol]:
    """Each is hooked by its name, so none is merged. What was linked statically has no names in a PE file."""
    return {name: Symbol(at, 0) for name, at in Pe.open(dll).functions.items() if name.startswith(prefixes)}


def _name_for(aliases: list[str], cuda: int) -> str:
    """What to call a function that has these names. An optimiser merges all whose code is equal."""
    if len({*map(base_name, aliases)}) == 1:
        return max(aliases, key=len)
    functions = [function for name in aliases if (function := find(name, cuda))]
    plainest = min(functions, key=lambda function: (len(function.params), len(function.name)), default=None)
    if plainest and plainest.params and len(functions) == len(aliases):
        count = len(plainest.params)
        if len({(f.role, *(param.type.name for param in f.params[:count])) for f in functions}) == 1:
            return plainest.name
    return LIBRARIES[library_of(aliases[0]) or "driver"].prefixes[0] + _MERGED


def merged_function(name: str) -> Function | None:
    """For the name of many merged functions: all that is known of a call, which is its status."""
    if not name.endswith(_MERGED) or not (status := library(owner := library_of(name) or "driver").status):
        return None
    return Function(owner, name, CUDA_VERSIONS, status, (), (), status=status)


def _described(symbols: dict[str, Symbol]) -> dict[str, Symbol]:
    """A program's own functions may have names like CUDA's."""
    if _FORWARDER in symbols:
        return {}
    known = {name for owner in {*map(library_of, symbols)} if owner for name in library(owner).exports()}
    return {name: symbol for name, symbol in symbols.items() if name in known}
