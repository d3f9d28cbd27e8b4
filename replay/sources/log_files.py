"""Finding a log of ZLUDA's zluda_trace in what a user gives.

That may be a run's folder, the folder above it, either of them as a zip or tar file, the `log.txt` itself, or
saved standard error. Archives are read in place: none of their names is ever used as a path.
"""

import codecs
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from lzma import LZMAError
from pathlib import Path, PurePosixPath
from typing import IO

from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.database import BUNDLED_TRACE

LOG = "log.txt"
PREFIX = "[ZLUDA_TRACE] "
MODULE_FILE = re.compile(r"module_(\d{1,9})(?:_\d+){0,2}\.(ptx|log|elf)")
_SNIFFED = 1 << 16
_LONGEST_LINE = 1 << 20
_LARGEST_MODULE = 256 << 20
_MOST_EXPANSION = 1100
_A_CALL = re.compile(r"\[ZLUDA_TRACE\] |^[ \t]*(?:cu|nvml|\{)[\w{}:-]+\(.*\) -> \S", re.MULTILINE)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, LZMAError, EOFError, RuntimeError)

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
        with self._text(LOG) as text:
            while line := text.readline(_LONGEST_LINE):
                yield line.replace("\0", "")

    def read(self, name: str) -> str:
        with self._text(name) as text:
            if len(contents := text.read(_LARGEST_MODULE)) == _LARGEST_MODULE:
                raise TraceError(f"{self.path}: {name} is too large")
            return contents.rstrip("\0")

    @contextmanager
    def _text(self, name: str) -> Iterator[IO[str]]:
        with _blaming(self.path):
            raw = self.files[name]()
            assert raw
            with raw:
                encoding = _encoding(raw.read(4))
                raw.seek(0)
                yield io.TextIOWrapper(raw, encoding, errors="replace")


def find_log(path: Path, cleanup: ExitStack) -> Log | None:
    """None if `path` is not meant as a log. Raises `TraceError`."""
    with _blaming(path):
        if path.is_dir():
            found = [*path.glob("*"), *([] if (path / LOG).is_file() else path.glob("*/*"))]
            return _only_run(
                path, {PurePosixPath(f.relative_to(path).as_posix()): _opener(f) for f in found if _plain(f)}
            )
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(_SNIFFED)
        if head.startswith(b"SQLite"):
            return None
        if head.startswith(b"PK"):
            return _in_zip(path, cleanup) if zipfile.is_zipfile(path) else None
        if head[257:262] == b"ustar" or head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")):
            return _in_tar(path, cleanup)
        if not _A_CALL.search(head.decode(_encoding(head), "replace").replace("\r", "\n")):
            return None
        beside = [f for f in path.parent.glob("module_*") if _plain(f)] if path.name == LOG else []
        name = path.absolute().parent.name if path.name == LOG else path.stem
        return Log(path, name, {file.name: _opener(file) for file in beside} | {LOG: _opener(path)})


def _in_zip(path: Path, cleanup: ExitStack) -> Log | None:
    try:
        archive = cleanup.enter_context(zipfile.ZipFile(path))
    except (*_ARCHIVE_ERRORS, ValueError):
        return None  # opening it as a bundle says what is wrong
    members = {PurePosixPath(member.filename.replace("\\", "/")): member for member in archive.infolist()}
    if PurePosixPath(BUNDLED_TRACE) in members or not any(name.name == LOG for name in members):
        return None
    _check_size(path, sum(member.file_size for member in members.values()))
    return _only_run(path, {name: partial(archive.open, member) for name, member in members.items()})


def _in_tar(path: Path, cleanup: ExitStack) -> Log | None:
    if not tarfile.is_tarfile(path):
        return None
    archive = cleanup.enter_context(tarfile.TarFile.open(path))
    files: dict[PurePosixPath, Opener] = {}
    for member in archive:
        _check_size(path, member.offset_data + member.size)
        if member.isfile() and not member.issparse():
            files[PurePosixPath(member.name)] = partial(archive.extractfile, member)
    return _only_run(path, files)


def _check_size(path: Path, unpacked: int) -> None:
    if unpacked > path.stat().st_size * _MOST_EXPANSION:
        raise TraceError(f"{path}: the archive claims to hold far more than logs of its size can")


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


def _encoding(head: bytes) -> str:
    """PowerShell saves what it redirects as UTF-16."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-16-le" if head[1:4:2] == b"\0\0" else "utf-8-sig"


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}") from error
    except _ARCHIVE_ERRORS as error:
        raise TraceError(f"{path}: the archive is damaged: {error}") from error
