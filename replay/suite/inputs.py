"""Finding the traces, bundles and logs of ZLUDA's among the files and folders that a user names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from zluda_trace.replay.diff.changes import is_result
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.importers.log_files import LOG, find_log

_SUFFIXES = (".db", ".zip", ".log")
"""A file so named is meant as an input, so it is reported if it cannot be read."""


class Shard(NamedTuple):
    number: int = 1
    """From 1."""
    total: int = 1


def find_inputs(paths: Sequence[Path], shard: Shard = Shard()) -> dict[str, Path]:  # noqa: B008
    """By their names, which are their paths from the folder that holds all. Results are left out."""
    if missing := [path for path in paths if not path.exists()]:
        raise ReplayError(f"{missing[0]}: no such file or folder")
    found = {_absolute(each): each for path in paths for each in _under(path, named=True)}
    if not found:
        raise ReplayError(f"there is no trace, bundle or log of ZLUDA's in {', '.join(map(str, paths))}")
    folders = (path.parent if path in found or path.is_file() else path for path in map(_absolute, paths))
    root = os.path.commonpath(list(folders))
    named = sorted((absolute.relative_to(root).as_posix(), path) for absolute, path in found.items())
    return dict(named[shard.number - 1 :: shard.total])


def is_one_input(path: Path) -> bool:
    """Whether it is a file, or a folder that holds nothing but one run's log."""
    if not path.is_dir():
        return True
    found = list(_under(path, named=True))
    return len(found) <= 1 and all(each.is_dir() and path in (each, each.parent) for each in found)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _under(path: Path, *, named: bool = False) -> Iterator[Path]:
    if not path.is_dir():
        if (named or _is_input(path)) and not is_result(path):
            yield path
        return
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    if (path / LOG).is_file():
        others = [e for e in entries if e.name != LOG and not e.name.startswith("module_")]
        inputs = [each for entry in others for each in _inside(entry)]
        yield from [path / LOG, *inputs] if inputs else [path]
    else:
        yield from (each for entry in entries for each in _inside(entry))


def _inside(entry: Path) -> Iterator[Path]:
    """A link to a folder is not followed, since it may lead back."""
    return iter(()) if entry.is_dir() and entry.is_symlink() else _under(entry)


def _is_input(file: Path) -> bool:
    if file.suffix.lower() in _SUFFIXES:
        return True
    try:
        with ExitStack() as cleanup:
            return find_log(file, cleanup) is not None
    except TraceError:
        return True
