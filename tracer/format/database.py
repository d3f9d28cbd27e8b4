"""Opening a stranger's SQLite file: read-only, and with no trust in its schema."""

import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from zluda_trace.common import expansion
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import schema

BUNDLED_TRACE = "trace.db"
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""zipfile unpacks the others with no bound on one read."""
_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100


class NotATrace(TraceError):
    """The file is of another kind altogether."""


def sqlite_uri(path: PurePath) -> str:
    """SQLite refuses a URI that names a server, but takes a network path where the path goes."""
    return f"file:{quote(os.fsencode(path))}" if path.drive else f"file://{quote(os.fsencode(path))}"


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{sqlite_uri(path.absolute())}?mode=ro", uri=True, check_same_thread=False)
    try:
        for pragma in ("trusted_schema=OFF", "query_only=ON", "cell_size_check=ON", "mmap_size=0"):
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_checked(
    path: Path, member: str, cleanup: ExitStack
) -> tuple[Path, sqlite3.Connection, dict[str, Any]]:
    """The trace at `path`, or `member` of the bundle there: its SQLite file, a connection, and its `meta`."""
    try:
        file = _unpack(path, member, cleanup) if _head(path).startswith(b"PK") else path
        if Path(f"{file}-journal").is_file():
            file = _recover(file, cleanup)
        _check_header(path, _head(file), file.stat().st_size)
        connection = cleanup.enter_context(closing(connect(file)))
        return file, connection, _check_contents(connection)
    except FileNotFoundError:
        raise TraceError(f"{path}: no such file") from None
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}") from error
    except _Refused as error:
        raise TraceError(f"{path}: {error}") from None
    except (sqlite3.Error, ValueError, TypeError, RecursionError) as error:
        raise TraceError(f"{path}: the trace is damaged: {error}") from error


class _Refused(Exception):
    pass


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise _Refused("is a folder, not a trace" if path.is_dir() else "not a regular file")
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _scratch(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-"))) / "trace.db"


def _unpack(path: Path, member: str, cleanup: ExitStack) -> Path:
    try:
        with zipfile.ZipFile(path) as bundle:
            entry = bundle.getinfo(member)
            if entry.compress_type not in ZIP_METHODS:
                raise _Refused(f"{member} in this bundle is packed in a way that we never use")
            if refusal := expansion.TRACE.refusal(
                entry.file_size, min(entry.compress_size, path.stat().st_size)
            ):
                raise _Refused(f"{member} in this bundle {refusal}. If you trust it, unpack it yourself")
            with bundle.open(entry) as source:
                _check_header(path, head := source.read(_HEADER_BYTES), entry.file_size)
                with (copy := _scratch(cleanup)).open("wb") as target:
                    target.write(head)
                    shutil.copyfileobj(source, target)
            return copy
    except NotATrace:
        raise _Refused(f"{member} in this zip file is not a trace") from None
    except (_Refused, OSError):
        raise
    except KeyError:
        raise _Refused(f"a zip file with no {member}, so not a bundle") from None
    except Exception as error:  # zipfile passes on whatever its decompressors raise
        raise _Refused(f"the bundle is damaged: {error}") from error


def _recover(path: Path, cleanup: ExitStack) -> Path:
    """A writer died in mid-commit. Rolling back writes to the file, so do it to a copy."""
    copy = _scratch(cleanup)
    shutil.copyfile(f"{path}-journal", f"{copy}-journal")
    shutil.copyfile(path, copy)
    with closing(sqlite3.connect(copy)) as connection:
        connection.execute("PRAGMA schema_version")
    return copy


def _check_header(path: Path, head: bytes, size: int) -> None:
    if not head:
        raise _Refused("the file is empty")
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise NotATrace(f"{path}: not a trace: it is not an SQLite file")
    if len(head) < _HEADER_BYTES:
        raise _Refused(f"the file is cut short: it has only {len(head)} bytes")
    if int.from_bytes(head[68:72]) != schema.APPLICATION_ID:
        raise _Refused("not a trace: it is another program's database")
    expected = int.from_bytes(head[16:18]) * int.from_bytes(head[28:32])
    if size < expected:
        raise _Refused(f"the file is cut short: it has {size:,} of {expected:,} bytes")


def table_names(connection: sqlite3.Connection) -> set[str]:
    """Views count too."""
    return {name for (name,) in connection.execute("SELECT lower(name) FROM sqlite_master")}


def _check_contents(connection: sqlite3.Connection) -> dict[str, Any]:
    # A view, a virtual table or a generated column would run the file's own SQL when we read it.
    stored = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}

    def check(name: str) -> None:
        rows = connection.execute(f"PRAGMA table_xinfo({name})") if name in stored else ()
        if missing := {*schema.metadata.tables[name].c.keys()} - {row[1] for row in rows if not row[6]}:
            raise ValueError(f"table {name} lacks {', '.join(sorted(missing))}")

    check("meta")
    meta = {str(key): json.loads(value) for key, value in connection.execute("SELECT key, value FROM meta")}
    if not isinstance(needed := meta.get("min_reader_version"), int):
        raise ValueError("it does not say which version wrote it")
    if needed > schema.FORMAT_VERSION:
        raise _Refused(
            f"written by a newer zluda-trace: it needs format version {needed}, and this one reads up to "
            f"{schema.FORMAT_VERSION}. Upgrade zluda-trace"
        )
    present = table_names(connection)
    for name in schema.metadata.tables:
        if name in present or name not in schema.OPTIONAL_TABLES:
            check(name)
    return meta
