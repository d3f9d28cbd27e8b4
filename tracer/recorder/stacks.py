"""Storing the host stacks that the agent sends, each once, with the names and lines of their frames."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.processes import path_in
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.images.dlls import PYTHON
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.pe import Pe
from zluda_trace.tracer.images.source_lines import source_lines
from zluda_trace.tracer.images.symbols import FunctionIndex

_INTERPRETER = "_PyEval_EvalFrame"
_INSTALLED = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python\d|^/(usr/)?lib(64)?/|/include/|^<frozen "
    r"|\\Lib\\|(?i:^.:\\windows\\)"
)


class _Binary:
    """A program or a library, and the frames that lie in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames: dict[int, r.Frame] = {}
        self._name_at: Callable[[int], str | None] = lambda _: None
        self._has_lines = False
        self._version = _version_of(path)
        with suppress(OSError, ImageError):
            if SYSTEM == "Windows":
                self._name_at = Pe.open(path).function_at
            else:
                functions = FunctionIndex(path)
                self._name_at, self._has_lines = functions.name_at, functions.has_lines

    def name_at(self, offset: int) -> str | None:
        with suppress(ImageError):
            return self._name_at(offset)
        return None

    @property
    def has_lines(self) -> bool:
        """A file that was built again since has other lines."""
        return self._has_lines and _version_of(self.path) == self._version


def _version_of(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := path.stat()).st_ino, status.st_mtime_ns
    return None


def _is_interpreter(frame: r.Frame) -> bool:
    """Most of a DLL's functions have no names."""
    return (frame.function or "").startswith(_INTERPRETER) or bool(
        PYTHON.fullmatch(Path(frame.library or "").name)
    )


def _readable(symbol: str) -> str:
    """Without the suffix that a compiler gives to a part or a copy of a function, such as `.isra.0`."""
    return demangle(symbol.partition(".")[0] or symbol)


class Stacks:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._binaries: dict[tuple[int, str], _Binary] = {}
        self._versions: dict[tuple[Path, object], _Binary] = {}
        self._python: dict[tuple[bytes, ...], r.Frame] = {}
        self._ids: dict[tuple[int, ...], int] = {}
        self._by_hash: dict[int, dict[int, int]] = {}
        """For each process."""

    def add(self, process: int, pid: int, hash: int, natives: int, data: bytes) -> None:
        """Python's frames take the place of the interpreter's, and of all beyond it."""
        fields = data.split(b"\0")
        rows = list(zip(fields[0:-1:3], fields[1::3], fields[2::3], strict=True))
        frames = []
        for name, _, offset in rows[:natives]:
            frame = self._native(process, pid, os.fsdecode(name), int(offset))
            if rows[natives:] and _is_interpreter(frame):
                break
            frames.append(frame)
        ids = tuple(frame.id for frame in (*frames, *map(self._python_frame, rows[natives:])))
        if ids not in self._ids:
            self._ids[ids] = self._writer.next_id(r.Stack)
            self._writer.put(r.Stack(self._ids[ids], list(ids)))
        self._by_hash.setdefault(process, {})[hash] = self._ids[ids]

    def callers(self, process: int, callers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Rows of `Caller`, from rows of a call and its stack's hash."""
        known = self._by_hash.get(process, {})
        rows = np.column_stack([callers[:, 0], [known.get(hash, 0) for hash in callers[:, 1].tolist()]])
        return np.compress(rows[:, 1] > 0, rows, axis=0)

    def add_lines(self) -> None:
        """Reading debug information is slow, so it waits until the program has ended."""
        inlined: dict[int, list[int]] = {}
        for binary in self._versions.values():
            lines = source_lines(binary.path, list(binary.frames)) if binary.has_lines else {}
            for offset, frame in binary.frames.items():
                for depth, (function, file, line) in enumerate(reversed(lines.get(offset, ()))):
                    id = self._writer.next_id(r.Frame) if depth else frame.id
                    name = _readable(function) if depth or not frame.function else frame.function
                    installed = frame.installed or bool(_INSTALLED.search(file))
                    self._writer.put(r.Frame(id, name, file, line, frame.library, offset, installed))
                    inlined.setdefault(frame.id, []).insert(0, id)
        for ids, id in self._ids.items():
            self._writer.put(r.Stack(id, [each for frame in ids for each in inlined.get(frame, [frame])]))

    def _native(self, process: int, pid: int, name: str, offset: int) -> r.Frame:
        if not (binary := self._binaries.get((process, name))):
            path = Path(name) if Path(name).exists() else path_in(pid, name)
            if (version := (path, _version_of(path))) not in self._versions:
                self._versions[version] = _Binary(path)
            binary = self._binaries[process, name] = self._versions[version]
        if offset not in binary.frames:
            function = binary.name_at(offset)
            binary.frames[offset] = self._put(function and _readable(function), None, None, name, offset)
        return binary.frames[offset]

    def _python_frame(self, row: tuple[bytes, bytes, bytes]) -> r.Frame:
        if row not in self._python:
            file, function, line = (field.decode("unicode_escape") for field in row)
            self._python[row] = self._put(function, file, int(line) if int(line) > 0 else None, None, None)
        return self._python[row]

    def _put(
        self,
        function: str | None,
        file: str | None,
        line: int | None,
        library: str | None,
        offset: int | None,
    ) -> r.Frame:
        installed = bool(_INSTALLED.search(file or library or ""))
        function, file, library = (
            text and text.encode(errors="replace").decode() for text in (function, file, library)
        )
        frame = r.Frame(self._writer.next_id(r.Frame), function, file, line, library, offset, installed)
        self._writer.put(frame)
        return frame
