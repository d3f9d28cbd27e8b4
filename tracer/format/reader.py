"""Reading a trace. Every way in which the file can be wrong comes out as a `TraceError`."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import zstandard
from sqlalchemy import ColumnElement, Executable, StaticPool, create_engine, func, or_, select
from sqlalchemy.exc import DBAPIError

from zluda_trace.common import expansion
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.database import BUNDLED_TRACE, open_checked, table_names
from zluda_trace.tracer.format.schema import LAYOUTS, Record, table

_BATCH = 2048


class Trace:
    """An open trace, or a replay's result. It may be used from several threads."""

    def __init__(self, path: Path | str, member: str = BUNDLED_TRACE) -> None:
        """`path` is a trace or a bundle; `member` picks one of a bundle's files."""
        self.path = Path(path)
        self.member = member
        self._lock = threading.RLock()
        with ExitStack() as cleanup:
            self.file, raw, self.meta = open_checked(self.path, member, cleanup)
            self._raw = raw
            engine = create_engine("sqlite://", creator=lambda: raw, poolclass=StaticPool)
            self._connection = cleanup.enter_context(engine.connect())
            self._cleanup = cleanup.pop_all()
        self._cached = lru_cache(4096)(self._fetch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._cleanup.close()

    @property
    def complete(self) -> bool:
        """Whether the writer lived to finish it."""
        return self.meta.get("complete") is True

    @property
    def is_result(self) -> bool:
        return self.meta.get("kind") == "result"

    def holds(self, record: type) -> bool:
        """Whether it has this table, which only matters for an optional one."""
        return table(record).name in self._tables

    @cached_property
    def _tables(self) -> set[str]:
        with self._lock, self.reading():
            return table_names(self._raw)

    def damaged(self, cause: object) -> TraceError:
        return TraceError(f"{self.path}: the trace is damaged: {cause}")

    def _past_limit(self, cause: str) -> TraceError:
        return TraceError(f"{self.path}: the trace is damaged or too large: {cause}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame the file for what goes wrong while its contents are taken apart."""
        try:
            yield
        except DBAPIError as error:
            raise self.damaged(error.orig) from error
        except KeyError as error:
            raise self.damaged(f"{error} is missing") from error
        except (
            sqlite3.Error,
            zstandard.ZstdError,
            ValueError,
            TypeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise self.damaged(error) from error

    def query(self, statement: Executable) -> list[Any]:
        """The rows of any SELECT. `schema.table(Record)` gives the tables."""
        with self._lock, self.reading():
            return list(self._connection.execute(statement).all())

    def query_sql(self, sql: str, *values: object) -> list[Any]:
        """Like `query`, for statements that run too often to be built each time."""
        with self._lock, self.reading():
            return self._raw.execute(sql, values).fetchall()

    def find(
        self, record: type[Record], *where: ColumnElement[bool], order: Any = None, limit: int | None = None
    ) -> list[Record]:
        layout = LAYOUTS[record]
        rows = self.query(select(layout.table).where(*where).order_by(order).limit(limit))
        with self.reading():
            return [layout.from_row(row) for row in rows]

    def find_by(self, record: type[Record], column: str, value: int) -> list[Record]:
        layout = LAYOUTS[record]
        rows = self.query_sql(f'{layout.select_sql} WHERE "{column}" = ? ORDER BY rowid', value)
        with self.reading():
            return [layout.from_row(row) for row in rows]

    def scan(self, record: type[Record], *where: ColumnElement[bool], start: int = 1) -> Iterator[Record]:
        """Records in the order of their ids, from `start`, a batch at a time."""
        key = table(record).c.id
        while batch := self.find(record, key >= start, *where, order=key, limit=_BATCH):
            yield from batch
            if len(batch) < _BATCH:
                return
            start = batch[-1][0] + 1

    def get(self, record: type[Record], id: int | None) -> Record:
        """The record that another refers to."""
        found: Record = self._cached(record, id)
        return found

    def _fetch(self, record: type[Record], id: int | None) -> Record:
        if id is None or not (found := self.find_by(record, "id", id)):
            raise self.damaged(f"{table(record).name} has no row {id}")
        return found[0]

    def last_id(self, record: type) -> int:
        """0 if the table is empty."""
        last = self.query(select(func.max(table(record).c.id)))[0][0]
        return last if isinstance(last, int) else 0

    @cached_property
    def functions(self) -> dict[int, r.Function]:
        return {function.id: function for function in self.scan(r.Function)}

    @cached_property
    def kernels(self) -> dict[int, r.Kernel]:
        return {kernel.id: kernel for kernel in self.scan(r.Kernel)}

    @property
    def call_count(self) -> int:
        return sum(function.calls for function in self.functions.values())

    @property
    def launch_count(self) -> int:
        return sum(kernel.launches for kernel in self.kernels.values())

    def function_of(self, call: r.Call) -> r.Function:
        return self.functions.get(call.function) or self.get(r.Function, call.function)

    def arguments_of(self, call: r.Call) -> Arguments:
        with self.reading():
            return Arguments.decode(call.arguments, self.function_of(call).pointees)

    def steps_of(self, call: int) -> list[r.Step]:
        return self.find_by(r.Step, "call", call)

    def writes_of(self, step: int) -> list[r.Write]:
        return self.find_by(r.Write, "step", step)

    def kernel_of(self, step: r.Step) -> r.Kernel:
        return self.get(r.Kernel, self.get(r.Launch, step.launch).kernel)

    def live(self, record: type[Record], step: int, process: int) -> list[Record]:
        """The allocations, or the textures, that are live at `step`."""
        c = table(record).c
        return self.find(record, c.process == process, c.born <= step, or_(c.died.is_(None), c.died > step))

    def image(self, id: int, kind: str = "") -> bytes:
        """`kind` is what it will be read as, whatever the row says."""
        if not (found := self.find_by(r.Image, "id", id)):
            raise self.damaged(f"images has no row {id}")
        size, data, limit = found[0].size, found[0].data, expansion.image_limit(kind or found[0].kind)
        if refusal := limit.refusal(size, len(data)):
            raise self._past_limit(f"image {id} {refusal}")
        image = self.expand(data, size, limit.ceiling)
        if kind == "ptx" and (refusal := expansion.statements_refusal(image, len(data))):
            raise self._past_limit(f"image {id} {refusal}")
        return image

    def ptx(self, module: r.Module) -> str | None:
        if module.ptx is None:
            return None
        if refusal := self._too_much_ptx:
            raise self._past_limit(f"its PTX {refusal}")
        return self.image(module.ptx, "ptx").rstrip(b"\0").decode(errors="replace")

    @cached_property
    def _too_much_ptx(self) -> str | None:
        size, packed = self.query_sql(
            "SELECT total(max(size, 0)), total(length(data)) FROM images "
            "WHERE id IN (SELECT ptx FROM modules)"
        )[0]
        return expansion.ALL_PTX.refusal(int(size), int(packed))

    def expand(self, data: bytes, size: int, most: int) -> bytes:
        """Decompress to exactly `size` bytes, whatever the data itself claims."""
        with self.reading():
            if not 0 <= size <= most:
                raise ValueError(f"a size of {size:,} bytes is over the limit of {most:,}")
            expanded = zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)
            if len(expanded) != size:
                raise ValueError("compressed data does not have its stated size")
        return expanded
