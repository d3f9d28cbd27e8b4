"""The DLLs that a Windows binary imports, found as Windows would, on any system and with nothing run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.system.libraries import library_path, system_folders
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.pe import Pe

_OF_WINDOWS = re.compile(
    r"((api|ext)-ms-.*|d3d\w*|dx(gi|core|va2)|dinput8|xinput\w+|mf(plat|readwrite)?|ntdll|kernel(32|base)"
    r"|(advapi|comctl|comdlg|crypt|gdi|glu|imm|netapi|ole|oleaut|opengl|secur|shell|user|cfgmgr|wldap|wtsapi)32"
    r"|avrt|bcrypt(primitives)?|combase|dbg(eng|help)|dnsapi|dsound|dwmapi|dwrite|gdiplus|hid|imagehlp|iphlpapi"
    r"|mpr|msvcrt|mswsock|ncrypt|normaliz|pdh|powrprof|propsys|psapi|rpcrt4|sechost|setupapi|shcore|shlwapi"
    r"|ucrtbase|userenv|uxtheme|version|win(http|inet|mm|trust)|ws2_32|wsock32)\.dll|winspool\.drv",
    re.IGNORECASE,
)
VISUAL_CPP = re.compile(r"(vcruntime|msvcp|vcomp|concrt)1\w+\.dll", re.IGNORECASE)
PYTHON = re.compile(r"python3\d*t?\.dll", re.IGNORECASE)


class Dll(NamedTuple):
    name: str
    needed_by: Path
    path: Path | None
    """None if it was not found, or not looked for."""
    delayed: bool


def is_runtime(name: str) -> bool:
    """Whether it is a language's, which holds no kernels."""
    return bool(VISUAL_CPP.fullmatch(name) or PYTHON.fullmatch(name))


def search_folders() -> list[Path]:
    """Those that are searched after a program's own."""
    return [*system_folders(), *map(Path, library_path())]


def imported_dlls(binary: Pe, path: Path, wanted: Callable[[str], bool] = lambda name: True) -> Iterator[Dll]:
    """Breadth first, each once, but for Windows' own. One that is not `wanted` is listed, and neither looked
    for nor followed.
    """
    listings: dict[Path, dict[str, Path]] = {}
    names, pending = {path.name.lower()}, [(binary, path)]
    for loader, loader_path in pending:
        folders = [path.absolute().parent, loader_path.absolute().parent, *search_folders()]
        for name, _, delayed in loader.libraries:
            is_optional = delayed and loader_path.parent in system_folders()
            if name.lower() in names or _OF_WINDOWS.fullmatch(name) or is_optional:
                continue
            names.add(name.lower())
            listings |= {folder: _listing(folder) for folder in folders if folder not in listings}
            places = filter(None, (listings[folder].get(name.lower()) for folder in folders))
            found = _first_library(places, loader) if wanted(name) else None
            pending += [found] if found else []
            yield Dll(name, loader_path, found[1] if found else None, delayed)


def _listing(folder: Path) -> dict[str, Path]:
    """Windows ignores the case of a name."""
    with suppress(OSError):
        return {file.name.lower(): file for file in folder.iterdir()}
    return {}


def _first_library(places: Iterator[Path], loader: Pe) -> tuple[Pe, Path] | None:
    """One for another machine is passed over."""
    for place in places:
        with suppress(ImageError, OSError):
            if place.is_file() and (library := Pe.open(place)).machine == loader.machine:
                return library, place
    return None
