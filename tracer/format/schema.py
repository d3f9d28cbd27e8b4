"""The SQLite schema, made from the records, and the checked conversion between rows and records."""

import json
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from sqlalchemy import Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

from zluda_trace.tracer.format import records as r

APPLICATION_ID = int.from_bytes(b"ZLTR", "big")
FORMAT_VERSION = 1
MIN_READER_VERSION = 1
"""The oldest reader that can make sense of what this version writes."""

OPTIONAL_TABLES = ("frames", "stacks", "callers")
"""Traces of release 0.1.0 lack them."""

Record = TypeVar("Record", bound=tuple[Any, ...])

metadata = MetaData()
meta = Table("meta", metadata, Column("key", Text, primary_key=True), Column("value", Text, nullable=False))

_COLUMN_TYPES = {int: Integer, bool: Integer, str: Text, bytes: LargeBinary, dict: Text, list: Text}


def _holds(value: object, hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if type(value) is not origin:
        return False
    return not isinstance(value, list) or all(_holds(item, get_args(hint)[0]) for item in value)


def _json_reader(hint: Any) -> Callable[[Any], Any]:
    def read(stored: Any) -> Any:
        value = json.loads(stored)
        if not _holds(value, hint):
            raise ValueError(f"{stored[:40]!r} is not a {hint}")
        return value

    return read


class Layout(Generic[Record]):
    """One table, and the record that stands for its rows."""

    def __init__(self, name: str, record: type[Record]) -> None:
        self.record = record
        self._stored: list[tuple[type, ...]] = []
        self._readers: dict[int, Callable[[Any], Any]] = {}
        self._json: list[int] = []
        columns: list[Column[Any]] = []
        for position, (field, hint) in enumerate(get_type_hints(record).items()):
            optional = isinstance(hint, UnionType)
            hint = get_args(hint)[0] if optional else hint
            stored = get_origin(hint) or hint
            columns.append(Column(field, _COLUMN_TYPES[stored], primary_key=field == "id", nullable=optional))
            if stored in (dict, list):
                self._json.append(position)
                self._readers[position], stored = _json_reader(hint), str
            elif stored is bool:
                self._readers[position], stored = bool, int
            self._stored.append((stored, NoneType) if optional else (stored,))
        self.table = Table(name, metadata, *columns)
        names = ", ".join(f'"{column.name}"' for column in columns)
        self.select_sql = f"SELECT {names} FROM {name}"
        self.put_sql = f"INSERT OR REPLACE INTO {name} VALUES ({', '.join('?' * len(columns))})"

    def to_row(self, record: Record) -> tuple[Any, ...]:
        row = list(record)
        for position in self._json:
            if row[position] is not None:
                row[position] = json.dumps(row[position], separators=(",", ":"))
        return tuple(row)

    def from_row(self, row: Sequence[Any]) -> Record:
        """Raises `ValueError`: SQLite stores any value in any column, and the file may be a stranger's."""
        if not all(map(isinstance, row, self._stored)):
            raise ValueError(f"a row of {self.table.name} has a value of the wrong type")
        values = list(row)
        for position, read in self._readers.items():
            if values[position] is not None:
                values[position] = read(values[position])
        return self.record(*values)


LAYOUTS: dict[type, Layout[Any]] = {
    record: Layout(name, record)
    for name, record in {
        "processes": r.Process,
        "threads": r.Thread,
        "streams": r.Stream,
        "ranges": r.Range,
        "functions": r.Function,
        "calls": r.Call,
        "frames": r.Frame,
        "stacks": r.Stack,
        "callers": r.Caller,
        "images": r.Image,
        "modules": r.Module,
        "kernels": r.Kernel,
        "launches": r.Launch,
        "allocations": r.Allocation,
        "textures": r.Texture,
        "steps": r.Step,
        "writes": r.Write,
        "pages": r.Page,
        "packs": r.Pack,
        "verdicts": r.Verdict,
        "divergences": r.Divergence,
    }.items()
}


def table(record: type) -> Table:
    return LAYOUTS[record].table


# These grow at their ends, so they are cheap enough to keep from the start, and a cut-short trace has them.
Index("calls_failed", table(r.Call).c.id, sqlite_where=text("status IS NOT 0"))
Index("steps_by_call", table(r.Step).c.call)
Index("writes_by_step", table(r.Write).c.step)
Index("writes_by_allocation", table(r.Write).c.allocation, table(r.Write).c.step)
Index("allocations_by_birth", table(r.Allocation).c.born)
Index("allocations_by_death", table(r.Allocation).c.died)
Index("verdicts_by_call", table(r.Verdict).c.call)
