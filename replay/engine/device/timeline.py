"""Walking a trace's memory forward in time, without a query for every step."""

from collections import deque
from collections.abc import Iterator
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
        self._column = record._fields.index(column)  # type: ignore[attr-defined]
        self._ahead: deque[Record] = deque()

    def peek(self, step: int) -> list[Record]:
        """Those up to `step`."""
        ahead, column = self._ahead, self._column
        while not (ahead and ahead[-1][column] > step) and (found := next(self._records, None)) is not None:
            ahead.append(found)
        return [found for found in ahead if found[column] <= step]

    def until(self, step: int) -> Iterator[Record]:
        """Likewise, and they are not given again."""
        ahead = self._ahead
        while found := ahead.popleft() if ahead else next(self._records, None):
            if found[self._column] > step:
                ahead.appendleft(found)
                return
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
