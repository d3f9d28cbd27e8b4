"""Walking a trace's memory forward in time, without a query for every step."""

from collections.abc import Callable, Iterator
from typing import Any, Generic

from sqlalchemy import ColumnElement, literal_column, select, tuple_

from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import LAYOUTS, Record

_BATCH = 512


class Upcoming(Generic[Record]):
    """The records whose `column`, a step, is later than `after`, in that order."""

    def __init__(
        self, trace: Trace, record: type[Record], column: str, after: int, *where: ColumnElement[bool]
    ) -> None:
        self._records = _ordered(trace, record, column, after, where)
        self._when: Callable[[Record], int] = lambda found: getattr(found, column)
        self._next = next(self._records, None)

    def until(self, step: int) -> Iterator[Record]:
        while self._next is not None and self._when(self._next) <= step:
            found, self._next = self._next, next(self._records, None)
            yield found


def _ordered(
    trace: Trace, record: type[Record], column: str, after: int, where: tuple[ColumnElement[bool], ...]
) -> Iterator[Record]:
    layout = LAYOUTS[record]
    key: tuple[Any, Any] = layout.table.c[column], literal_column("rowid")
    later = key[0] > after
    while True:
        rows = trace.query(select(layout.table, *key).where(later, *where).order_by(*key).limit(_BATCH))
        with trace.reading():
            batch = [layout.from_row(row[:-2]) for row in rows]
        yield from batch
        if len(rows) < _BATCH:
            return
        later = tuple_(*key) > tuple(rows[-1][-2:])
