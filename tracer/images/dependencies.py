"""The libraries that a host binary loads when it starts, found as glibc's loader does, with nothing run."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.system.libraries import library_path, system_folders
from zluda_trace.tracer.images.elf import NEEDED, RPATH, RUNPATH, SONAME, Elf
from zluda_trace.tracer.images.errors import ImageError

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")
_LIB = ("lib/x86_64-linux-gnu", "lib64", "lib")
"""What `$LIB` stands for depends on the distribution."""


class Dependency(NamedTuple):
    name: str
    needed_by: Path
    path: Path | None
    """None if it was not found, or not looked for."""


def dependencies(
    binary: Elf, path: Path, wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[Dependency]:
    """Breadth first, each once. One that is not `wanted` is listed, and neither looked for nor followed."""
    origin = path.resolve().parent
    from_environment = _folders(library_path(), origin)
    names, files = set(binary.dynamic_strings(SONAME)), {path.resolve()}
    pending: list[tuple[Elf, Path, Path, list[Path]]] = [(binary, path, origin, [])]
    for loader, loader_path, origin, inherited in pending:
        runpath = _search_path(loader, RUNPATH, origin)
        rpath = inherited if runpath else [*_search_path(loader, RPATH, origin), *inherited]
        folders = [*([] if runpath else rpath), *from_environment, *runpath, *system_folders()]
        for name in loader.dynamic_strings(NEEDED):
            if name in names:
                continue
            names.add(name)
            places = _folders([name], origin) if "/" in name else [folder / name for folder in folders]
            if not (found := _first_library(places, loader) if wanted(name) else None):
                yield Dependency(name, loader_path, None)
            elif (real := found[0].resolve()) not in files:
                files.add(real)
                names.update(found[1].dynamic_strings(SONAME))
                pending.append((found[1], found[0], found[0].absolute().parent, rpath))
                yield Dependency(name, loader_path, found[0])


def _search_path(binary: Elf, tag: int, origin: Path) -> list[Path]:
    return _folders((entry for text in binary.dynamic_strings(tag) for entry in text.split(":")), origin)


def _folders(entries: Iterable[str], origin: Path) -> list[Path]:
    def expanded(entry: str, lib: str) -> Path:
        values = {"ORIGIN": str(origin), "LIB": lib, "PLATFORM": "x86_64"}
        return Path(_TOKEN.sub(lambda token: values[token[1] or token[2]], entry))

    return list(dict.fromkeys(expanded(entry, lib) for entry in entries for lib in _LIB))


def _first_library(places: Iterable[Path], loader: Elf) -> tuple[Path, Elf] | None:
    """One for another machine is passed over."""
    for place in places:
        try:
            if place.is_file() and (library := Elf.open(place)).header["machine"] == loader.header["machine"]:
                return place, library
        except (ImageError, OSError):
            continue
    return None
