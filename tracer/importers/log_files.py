"""Finding a log of ZLUDA's zluda_trace in what a user gives.

That may be a run's folder, the folder above it, either of them as a zip or tar file, the `log.txt` itself, or
saved standard error. None of an archive's names is ever used as a path.
"""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from zluda_trace.common import expansion
from zluda_trace.common.text import ENCODING_ADVICE
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.database import BUNDLED_TRACE, ZIP_METHODS
from zluda_trace.tracer.importers.compressed import head_of, unpacked

LOG = "log.txt"
PREFIX = re.compile(r"\[ZLUDA_(?:TRACE|DUMP)\] ")
"""Of each line on standard error. Up to ZLUDA 3 the tracer was called zluda_dump."""
MODULE_FILE = re.compile(r"module_(\d{1,9})(?:_\d+){0,2}\.(ptx|log|elf)")
SNIFFED = 1 << 20
"""A log's first call must be this near its start."""
_LONGEST_LINE = 1 << 20
_LARGEST_MODULE = 256 << 20
_A_CALL = re.compile(
    rf"{PREFIX.pattern}|^[ \t]*+(?:cu|nvml|\{{)[\w{{}}:-]++\((?:.*\) -> \S|\w+: )", re.MULTILINE
)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError)

Opener = Callable[[], IO[bytes] | None]


@dataclass
class Log:
    path: Path
    """What the user gave."""
    name: str
    """The run's folder, which ZLUDA names after the program."""
    files: dict[str, Opener]

    def lines(self) -> Iterator[str]:
        """Each with its newline, unless the log was cut there."""
        with self._open(LOG) as raw:
            if (head := raw.read(SNIFFED)).strip() and not is_log(head):
                raise self.without_calls()
            raw.seek(0)
            text = io.TextIOWrapper(raw, "utf-8-sig", errors="replace")
            while line := text.readline(_LONGEST_LINE):
                yield line.replace("\0", "")

    def without_calls(self) -> TraceError:
        what = "the log has text, but no line of it is a call as zluda_trace writes them"
        return TraceError(f"{self.path}: {what}. {ENCODING_ADVICE}")

    def read(self, name: str) -> bytes:
        with self._open(name) as raw:
            if len(contents := raw.read(_LARGEST_MODULE)) == _LARGEST_MODULE:
                raise TraceError(f"{self.path}: {name} is past the limit of {_LARGEST_MODULE >> 20} MiB")
            return contents

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        with _as_trace_errors(self.path):
            raw = self.files[name]()
            assert raw
            with raw:
                yield raw


def is_log(head: bytes) -> bool:
    return bool(_A_CALL.search(head.decode("utf-8-sig", "replace").replace("\r", "\n")))


def find_log(path: Path, cleanup: ExitStack) -> Log | None:
    """None if `path` is not meant as a log. Raises `TraceError`."""
    with _as_trace_errors(path):
        if path.is_dir():
            found = [*path.glob("*"), *([] if (path / LOG).is_file() else path.glob("*/*"))]
            return _only_run(
                path, {PurePosixPath(f.relative_to(path).as_posix()): _opener(f) for f in found if _plain(f)}
            )
        if not path.is_file():
            return None
        head = head_of(path, SNIFFED)
        if head.startswith((b"SQLite", b"PK")):
            if head[:2] != _first_bytes(path):
                raise TraceError(f"{path}: a compressed trace or zip file: unpack it first")
            return _in_zip(path, cleanup) if head.startswith(b"PK") and zipfile.is_zipfile(path) else None
        if head[257:262] == b"ustar":
            return _in_tar(path, cleanup)
        if not is_log(head):
            return None
        beside = [f for f in path.parent.glob("module_*") if _plain(f)] if path.name == LOG else []
        name = path.absolute().parent.name if path.name == LOG else path.stem
        text = unpacked(path, expansion.LOG, cleanup)
        return Log(path, name, {file.name: _opener(file) for file in beside} | {LOG: _opener(text)})


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2)


def _in_zip(path: Path, cleanup: ExitStack) -> Log | None:
    try:
        archive = cleanup.enter_context(zipfile.ZipFile(path))
    except (*_ARCHIVE_ERRORS, ValueError):
        return None  # opening it as a bundle says what is wrong
    members = {PurePosixPath(member.filename.replace("\\", "/")): member for member in archive.infolist()}
    if PurePosixPath(BUNDLED_TRACE) in members or not any(name.name == LOG for name in members):
        return None
    if any(member.compress_type not in ZIP_METHODS for member in members.values()):
        raise TraceError(f"{path}: a zip file that is not packed with deflate: unpack it first")
    if refusal := expansion.LOG.refusal(sum(m.file_size for m in members.values()), path.stat().st_size):
        raise TraceError(f"{path} {refusal}. If you trust it, unpack it yourself")
    return _only_run(path, {name: partial(archive.open, member) for name, member in members.items()})


def _in_tar(path: Path, cleanup: ExitStack) -> Log:
    archive = cleanup.enter_context(tarfile.TarFile(unpacked(path, expansion.LOG, cleanup)))
    members = (member for member in archive if member.isfile() and not member.issparse())
    return _only_run(path, {PurePosixPath(m.name): partial(archive.extractfile, m) for m in members})


def _only_run(path: Path, files: dict[PurePosixPath, Opener]) -> Log:
    runs = sorted(name.parent for name in files if name.name == LOG)
    if not runs:
        what = "is a folder, not a trace" if path.is_dir() else "is an archive, not a trace"
        raise TraceError(f"{path}: {what}, and it holds no {LOG} of ZLUDA's")
    if len(runs) > 1:
        advice = "give one of them" if path.is_dir() else "unpack it, and give one of them"
        raise TraceError(
            f"{path}: holds the logs of {len(runs)} runs ({', '.join(map(str, runs[:8]))}): {advice}"
        )
    own = {name.name: opener for name, opener in files.items() if name.parent == runs[0]}
    return Log(path, runs[0].name or path.absolute().name, own)


def _plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _opener(file: Path) -> Opener:
    return lambda: file.open("rb")


@contextmanager
def _as_trace_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}") from error
    except _ARCHIVE_ERRORS as error:
        raise TraceError(f"{path}: the archive is damaged: {error}") from error
