"""Writing a trace.

Rows are gathered and go to the file at `commit`, all or none, so a trace whose writer dies holds everything
up to its last commit. The journal is a rollback journal and not a write-ahead log: a trace only grows, and
pages at the end of the file need no journal, so the data is written once and stays in one file.
"""

import errno
import json
import os
import sqlite3
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import schema
from zluda_trace.tracer.format.packs import Compressors, Packed
from zluda_trace.tracer.format.pages import PAGE_SIZE, UNKNOWN, Hashes, runs
from zluda_trace.tracer.format.records import Call, Image, Launch, Pack, Page, Step, Write

PACK_BYTES = 512 << 10
_LONGEST_WRITE = 1 << 16  # pages in one row
_REMEMBERED_LAUNCHES = 1 << 16
_LARGE_CACHE, _SMALL_CACHE = "cache_size=-16384", "cache_size=-1024"
"""Indexes want a large one. Packs only pass through, twice as fast if they stay in the processor's cache."""
_MANY_PACK_BYTES = 2 << 20
_ROWS_AT_A_TIME = 64
_MOST_NEW_PAGES = 1 << 16
_FILTER_MASK = (1 << 23) - 1
_MOST_UNWRITTEN = 128 << 20  # what a commit may have added before SQLite took it back
_PROBE_BYTES = 1 << 16
_SMALL_FILE = 32 << 20
_CALL_ROW = "(?, nullif(?, 0), ?, ?, ?, ?, ?, ?, nullif(?, 0), nullif(?, 0), ?)"
_FUNCTION, _DURATION, _STATUS = map(Call._fields.index, ("function", "duration", "status"))
_PRAGMAS = ("page_size=65536", "synchronous=OFF", _LARGE_CACHE, f"application_id={schema.APPLICATION_ID}")
_function_of = itemgetter(_FUNCTION)


class TraceWriter:
    """Use it in a `with` block. The trace is marked complete only by `close(complete=True)`."""

    def __init__(self, path: Path, **meta: Any) -> None:
        """`path` must not exist yet."""
        self.path = path
        self.stored_bytes = 0
        """Page contents so far, before compression."""
        self._rows: defaultdict[type, list[Any]] = defaultdict(list)
        self._last_ids: Counter[type] = Counter()
        self._meta: dict[str, Any] = {}
        self._calls: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._kernel_launches: Counter[int] = Counter()
        self._launch_ids: dict[tuple[Any, ...], int] = {}
        self._image_ids: dict[bytes, int] = {}
        self._pack = bytearray()
        """Short runs of pages, gathered."""
        self._pack_id = self._streamed = 0
        self._pages: list[NDArray[np.int64]] = []
        """Rows of `pages` that are not in the file yet. They go in sorted, which is faster."""
        self._new_hashes: set[int] = set()
        self._maybe_held = np.zeros(_FILTER_MASK + 1, np.bool_)
        """By a hash's low bits: it spares most new pages a look-up."""
        self._compressors = Compressors()
        _create(path)
        try:
            self._start(meta)
        except BaseException:
            self.discard()
            raise

    def _start(self, meta: dict[str, Any]) -> None:
        with self._failing():
            self._raw = sqlite3.connect(self.path, check_same_thread=False)
            engine = create_engine("sqlite://", creator=lambda: self._raw, poolclass=NullPool)
            self._connection = engine.connect()
            for pragma in _PRAGMAS:
                self._connection.exec_driver_sql(f"PRAGMA {pragma}")
            self._connection.exec_driver_sql("BEGIN")
            schema.metadata.create_all(self._connection, checkfirst=False)
        self.set_meta(
            format_version=schema.FORMAT_VERSION,
            min_reader_version=schema.MIN_READER_VERSION,
            id=uuid.uuid4().hex,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            kind="recording",
            complete=False,
        )
        self.set_meta(**meta)
        self.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, at: TracebackType | None) -> None:
        if error is None:
            self.close(complete=False)
        else:
            with suppress(TraceError):
                self.close(complete=False)

    def set_meta(self, **values: Any) -> None:
        self._meta.update(values)

    def next_id(self, record: type) -> int:
        self._last_ids[record] += 1
        return self._last_ids[record]

    def put(self, record: tuple[Any, ...]) -> None:
        """Store a record, in place of any with the same id."""
        self._rows[type(record)].append(schema.LAYOUTS[type(record)].to_row(record))

    def add_calls(self, calls: Sequence[tuple[Any, ...]]) -> None:
        """Store new calls, as `Call`s or as plain tuples in that order."""
        self._calls.update(map(_function_of, calls))
        self.finish_calls(calls)

    def add_call_table(self, table: NDArray[np.int64], blob_ends: NDArray[np.int64], blobs: bytes) -> None:
        """`add_calls` for calls that come by the million.

        `table` has the columns of `Call` up to its arguments, with 0 for no parent, stream or range, and a
        duration of -1 for a call in flight. Row i's arguments are `blobs[blob_ends[i] : blob_ends[i + 1]]`.
        """
        functions = table[:, _FUNCTION]
        for counts, counted in (
            (self._calls, functions),
            (self._failures, functions[table[:, _STATUS] != 0]),
        ):
            ids, numbers = np.unique(counted, return_counts=True)
            counts.update(dict(zip(ids.tolist(), numbers.tolist(), strict=True)))
        # Python binds integers and bytearrays fast, and None and bytes slowly.
        cells = np.empty((len(table), len(Call._fields)), object)
        cells[:, :-1] = table
        cells[table[:, _DURATION] < 0, _DURATION : _STATUS + 1] = None
        arguments = map(
            bytearray(blobs).__getitem__, map(slice, blob_ends[:-1].tolist(), blob_ends[1:].tolist())
        )
        cells[:, -1] = np.fromiter(arguments, object, len(table))
        self._insert("calls", _CALL_ROW, cells)

    def add_callers(self, rows: NDArray[np.int64]) -> None:
        """Store many `Caller`s."""
        self._insert("callers", "(?, ?)", rows)

    def finish_calls(self, calls: Sequence[tuple[Any, ...]]) -> None:
        """Store again calls that were added while they were in flight."""
        self._failures.update(_function_of(call) for call in calls if call[_STATUS])
        self._rows[Call].extend(calls)

    def add_launch(self, step: Step, launch: Launch) -> None:
        """Store a launch step. `step.launch` and `launch.id` are chosen here."""
        self.put(step._replace(launch=self.launch_id(launch)))

    def launch_id(self, launch: Launch) -> int:
        """Count a launch of its kernel, and give the id for its step to refer to."""
        key = schema.LAYOUTS[Launch].to_row(launch)[1:] if launch.attributes else launch[1:]
        if (launch_id := self._launch_ids.get(key)) is None:
            if len(self._launch_ids) == _REMEMBERED_LAUNCHES:
                self._launch_ids.clear()
            launch_id = self._launch_ids[key] = self.next_id(Launch)
            self._rows[Launch].append((launch_id, *key))
        self._kernel_launches[launch.kernel] += 1
        return launch_id

    def add_image(self, kind: str, data: bytes) -> int:
        """Store device code, once however often it is given, and return its id."""
        digest = xxhash.xxh3_128_digest(data)
        if digest not in self._image_ids:
            self._image_ids[digest] = self.next_id(Image)
            self.put(Image(self._image_ids[digest], kind, len(data), zstandard.compress(data, 6)))
        return self._image_ids[digest]

    def add_write(
        self,
        step: int,
        allocation: int,
        first_page: int,
        hashes: Hashes,
        contents: bytes | memoryview | None = None,
    ) -> None:
        """Store the hashes of consecutive pages, and their contents if they are given."""
        for start in range(0, len(hashes), _LONGEST_WRITE):
            piece = hashes[start : start + _LONGEST_WRITE]
            stored = piece[:1] if (piece == piece[0]).all() else piece
            self.add_hashes(step, allocation, first_page + start, len(piece), stored.tobytes())
        if contents is not None:
            self.add_contents(hashes, contents)

    def add_hashes(self, step: int, allocation: int, first_page: int, count: int, hashes: bytes) -> None:
        """Store one `Write`."""
        self._rows[Write].append((step, allocation, first_page, count, hashes))

    def add_contents(self, hashes: Hashes, contents: bytes | memoryview) -> None:
        """Store those of the pages that the trace does not hold yet, and whose hash is not `UNKNOWN`.

        Only the last may be short.
        """
        wanted = self._lacked(hashes)
        view = memoryview(contents).cast("B")
        rows = np.empty((len(hashes), len(Page._fields)), np.int64)
        rows[:, 0], rows[:, 3] = hashes, PAGE_SIZE
        rows[-1:, 3] = len(view) - (len(hashes) - 1) * PAGE_SIZE
        for first, count in runs(wanted, PACK_BYTES // PAGE_SIZE):
            data = view[first * PAGE_SIZE : (first + count) * PAGE_SIZE]
            rows[first : first + count, 1], offset = self._add_to_pack(data)
            rows[first : first + count, 2] = np.arange(offset, offset + len(data), PAGE_SIZE)
            self.stored_bytes += len(data)
        self._pages.append(rows[wanted])
        self._new_hashes.update(hashes[wanted].tolist())
        if len(self._new_hashes) > _MOST_NEW_PAGES:
            self._write_pages()

    def commit(self) -> None:
        """Raises `TraceError` if the disk refuses. The file then holds the commits before this one."""
        self._write_pack()
        self._store_packs(self._compressors.rest())
        self._write_pages()
        with self._failing():
            execute = self._connection.exec_driver_sql
            for record, rows in self._rows.items():
                if rows:
                    execute(schema.LAYOUTS[record].put_sql, rows)
            for statement, counts in (
                ("UPDATE functions SET calls = calls + ?2 WHERE id = ?1", self._calls),
                ("UPDATE functions SET failures = failures + ?2 WHERE id = ?1", self._failures),
                ("UPDATE kernels SET launches = launches + ?2 WHERE id = ?1", self._kernel_launches),
            ):
                if counts:
                    execute(statement, list(counts.items()))
                    counts.clear()
            if self._meta:
                values = [(key, json.dumps(value)) for key, value in self._meta.items()]
                execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", values)
            self._raw.commit()
        self._rows.clear()
        self._meta.clear()

    def close(self, *, complete: bool) -> None:
        if self._connection.closed:
            return
        self.set_meta(complete=complete)
        self.commit()
        self._compressors.close()
        if complete and self.path.stat().st_size < _SMALL_FILE:
            # Large blocks make writing faster, but leave a small file mostly empty.
            with suppress(DBAPIError):
                self._connection.exec_driver_sql("PRAGMA page_size=4096")
                self._connection.exec_driver_sql("VACUUM")
        self._connection.close()

    def discard(self) -> None:
        """Close the trace and remove it."""
        if hasattr(self, "_connection"):
            self._connection.close()
        for file in (self.path, journal_of(self.path)):
            file.unlink(missing_ok=True)

    def _lacked(self, hashes: Hashes) -> NDArray[np.bool_]:
        """True at the first page with each hash that the trace lacks."""
        distinct, positions = np.unique(hashes, return_index=True)
        candidates = distinct[self._maybe_held[distinct & _FILTER_MASK]].tolist()
        self._maybe_held[distinct & _FILTER_MASK] = True
        lacked = np.zeros(len(hashes), np.bool_)
        lacked[positions] = distinct != UNKNOWN
        if candidates:
            lacked[positions[np.searchsorted(distinct, np.array(self._held(candidates), np.int64))]] = False
        return lacked

    def _held(self, hashes: list[int]) -> list[int]:
        with self._failing():
            stored = self._raw.execute(
                "SELECT id FROM pages WHERE id IN (SELECT value FROM json_each(?))", (str(hashes),)
            )
            return [*(row[0] for row in stored), *self._new_hashes.intersection(hashes)]

    def _insert(self, table: str, row: str, cells: NDArray[Any]) -> None:
        """Many rows to a statement. OR FAIL spares SQLite a journal for each."""
        whole = len(cells) - len(cells) % _ROWS_AT_A_TIME
        with self._failing():
            for part, count in ((cells[:whole], _ROWS_AT_A_TIME), (cells[whole:], 1)):
                if len(part):
                    values = list(map(tuple, part.reshape(len(part) // count, -1).tolist()))
                    statement = f"INSERT OR FAIL INTO {table} VALUES {', '.join([row] * count)}"
                    self._connection.exec_driver_sql(statement, values)

    def _write_pages(self) -> None:
        if self._streamed > _MANY_PACK_BYTES:
            with self._failing():
                self._raw.execute(f"PRAGMA {_LARGE_CACHE}")
        self._streamed = 0
        if self._pages:
            rows = np.concatenate(self._pages)
            self._pages.clear()
            self._new_hashes.clear()
            self._insert("pages", "(?, ?, ?, ?)", rows[rows[:, 0].argsort()])

    def _add_to_pack(self, data: memoryview) -> tuple[int, int]:
        """Gives the pack, and the offset in it. A long run is one by itself, and is not copied first."""
        if len(data) >= PACK_BYTES // 2:
            self._store_packs(self._compressors.add(id := self.next_id(Pack), data))
            return id, 0
        if not self._pack:
            self._pack_id = self.next_id(Pack)
        place = self._pack_id, len(self._pack)
        self._pack += data
        if len(self._pack) >= PACK_BYTES:
            self._write_pack()
        return place

    def _write_pack(self) -> None:
        if self._pack:
            raw, self._pack = self._pack, bytearray()
            self._store_packs(self._compressors.add(self._pack_id, memoryview(raw)))

    def _store_packs(self, packs: Iterable[Packed]) -> None:
        """A bound value is copied three times on its way into SQLite's cache, and a blob's write once."""
        with self._failing():
            for id, size, data in packs:
                if self._streamed <= _MANY_PACK_BYTES < self._streamed + len(data):
                    self._raw.execute(f"PRAGMA {_SMALL_CACHE}")
                self._streamed += len(data)
                self._raw.execute("INSERT INTO packs VALUES (?, ?, zeroblob(?))", (id, size, len(data)))
                with self._raw.blobopen("packs", "data", id) as blob:
                    blob.write(data)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        if hasattr(self, "_connection") and self._connection.closed:
            raise TraceError(f"{self.path}: the trace is closed")
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = _lack_of_room(self.path) or (error.orig if isinstance(error, DBAPIError) else error)
            if hasattr(self, "_connection"):
                self._connection.close()
            raise TraceError(f"{self.path}: cannot write the trace: {cause}") from error


def journal_of(path: Path) -> Path:
    """SQLite would play one that an earlier file of this name left into the new file."""
    return Path(f"{path}-journal")


def _lack_of_room(path: Path) -> str | None:
    """SQLite calls a quota or a limit on a file's size an I/O error. A write of our own tells which."""
    try:
        with tempfile.TemporaryFile(dir=path.parent) as probe:
            probe.seek(path.stat().st_size + _MOST_UNWRITTEN)
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return error.strerror if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else None
    return None


def _create(path: Path) -> None:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        journal_of(path).unlink(missing_ok=True)
    except OSError as error:
        raise TraceError(f"{path}: cannot create the file: {error.strerror}") from error
