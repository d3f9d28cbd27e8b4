"""Finding the source files that PTX names.

The names are a stranger's, so they only choose among source files that lie in the trace's bundle, beside the
trace, or under a folder that the user gave.
"""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from zluda_trace.common.text import ENCODING_ADVICE
from zluda_trace.replay.diff.pair import bundle_members
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format.database import ZIP_METHODS

_BUNDLED_SOURCES = "sources"
_SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".c", ".cc", ".cpp", ".cxx", ".inl", ".inc", ".py")
_MOST_BYTES = 8 << 20


def member_for(name: str) -> str:
    """Where a bundle keeps the source of this name."""
    return "/".join((_BUNDLED_SOURCES, *_parts(name)))


def _parts(name: str) -> list[str]:
    path = PureWindowsPath(name)
    return [part for part in path.parts[bool(path.anchor) :] if part != ".." and ":" not in part]


class SourceFiles:
    def __init__(self, trace: Path, folders: Sequence[Path] = ()) -> None:
        if missing := [folder for folder in folders if not folder.is_dir()]:
            raise ReplayError(f"{missing[0]}: not a folder")
        self._trace, self.folders = trace, folders
        self.text = lru_cache(64)(self._text)

    def _text(self, name: str) -> str | None:
        """None if it is not found. Raises `ReplayError` if that is ambiguous, or if it cannot be read."""
        if not (parts := _parts(name)) or PureWindowsPath(parts[-1]).suffix.lower() not in _SUFFIXES:
            return None
        try:
            data = self._bundled(member_for(name)) or self._on_disk(parts)
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise ReplayError(f"{parts[-1]} cannot be read: {error}") from error
        if data and len(data) > _MOST_BYTES:
            raise ReplayError(f"{parts[-1]} is over the limit of {_MOST_BYTES >> 20} MiB for a source file")
        if data and b"\0" in data:
            raise ReplayError(f"{parts[-1]} is not source text. {ENCODING_ADVICE}")
        return None if data is None else data.decode("utf-8-sig", errors="replace")

    def _bundled(self, name: str) -> bytes | None:
        for member in bundle_members(self._trace):
            if member.filename == name and member.compress_type in ZIP_METHODS:
                with zipfile.ZipFile(self._trace) as bundle, bundle.open(name) as file:
                    return file.read(_MOST_BYTES + 1)
        return None

    def _on_disk(self, parts: list[str]) -> bytes | None:
        """Of the files with that name, the one whose folders agree furthest."""
        found = self._under_folders.get(parts[-1]) or self._beside.get(parts[-1], [])
        scores = [_shared_ending(path.parts, parts) for path in found]
        best = [path for path, score in zip(found, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            raise ReplayError(f"{parts[-1]} could be {best[0]} or {best[1]}: name a folder that has only one")
        if not best:
            return None
        with best[0].open("rb") as file:
            return file.read(_MOST_BYTES + 1)

    @cached_property
    def _beside(self) -> dict[str, list[Path]]:
        return {path.name: [path] for path in _plain_files(self._trace.parent, deep=False)}

    @cached_property
    def _under_folders(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in sorted(
            {path for each in self.folders for path in _plain_files(each.resolve(), deep=True)}
        ):
            found.setdefault(path.name, []).append(path)
        return found


def _shared_ending(ours: Sequence[str], theirs: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, reversed(ours), reversed(theirs))))


def _plain_files(folder: Path, *, deep: bool) -> Iterator[Path]:
    """No link is followed: it may have come with the trace."""
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in names if name.lower().endswith(_SUFFIXES))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())
        if not deep:
            return
