"""One buffer, before and after a call and in its replay, read a piece at a time.

A trace lists the pages that each step changed, and a result those that differ from the recording's. Only
those are ever read to find or map the differences.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.progress import Progress
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, Array
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, page_count
from zluda_trace.tracer.format.records import Step
from zluda_trace.tui.models.buffers import Buffer
from zluda_trace.tui.models.rows import Row

ULP_BOUNDS = (0, 1, 2, 4, 16, 256, 1 << 16, 1 << 24)
"""The largest distance in each bin of the histogram. Then come the rest, and `NOT_FINITE`."""
NOT_FINITE = len(ULP_BOUNDS) + 1
EQUAL, NOT_CAPTURED = -2, -1
"""In the heat map, below the bins."""
_PAGES_AT_A_TIME = 128
_SPANS_SEARCHED = 32
_HAVE_OUTPUTS = ("identical", "close", "unstable", "different")


class Side(NamedTuple):
    name: str
    memory: RecordedMemory
    step: int


class Values(NamedTuple):
    values: Array
    known: NDArray[np.bool_]


class Grid(NamedTuple):
    """A buffer laid out in rows, and shrunk to cells."""

    row_width: int
    row_count: int
    columns: int
    rows: int

    @classmethod
    def fit(cls, length: int, row_width: int, columns: int, rows: int) -> "Grid":
        row_count = max(1, -(-length // row_width))
        per_column, per_row = -(-row_width // max(columns, 1)), -(-row_count // max(rows, 1))
        return cls(row_width, row_count, -(-row_width // per_column), -(-row_count // per_row))

    @property
    def cell(self) -> tuple[int, int]:
        """The rows and the columns of the buffer that one cell covers."""
        return -(-self.row_count // self.rows), -(-self.row_width // self.columns)

    def cells_of(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        rows, columns = np.divmod(indices, self.row_width)
        return np.asarray(rows // self.cell[0] * self.columns + columns // self.cell[1])

    def first_index(self, cell: int) -> int:
        row, column = divmod(cell, self.columns)
        return row * self.cell[0] * self.row_width + column * self.cell[1]


@dataclass
class Survey:
    comparison: "Comparison"
    grid: Grid
    heat: NDArray[np.int64]
    """For each cell, the worst bin among its elements."""
    first: NDArray[np.int64]
    """For each cell, its first element that differs."""
    histogram: NDArray[np.int64]
    not_captured: int
    """Elements on pages that may differ, and whose contents the trace lacks."""


class Comparison:
    """The last two sides are compared: native and translated, or with no replay, before and after."""

    def __init__(self, row: Row, buffer: Buffer) -> None:
        browser, action, step = row.entry.browser, row.action, row.step
        self.buffer = buffer
        self.dtype = DTYPES[buffer.dtype]
        self.judged = bool(action and action.verdict and action.verdict.verdict in _HAVE_OUTPUTS)
        recorded = RecordedMemory(browser.trace)
        before = action.step.start - 1 if action else step
        names = ("recorded", "reference") if layer_of(browser.trace.meta) else ("native", "translated")
        self.sides = [
            Side("before", recorded, before),
            Side(names[0] if self.judged else "after", recorded, step),
        ]
        if self.judged:
            self.sides.append(Side(names[1], RecordedMemory(browser.trace, browser.result), step))
        self.natural_width = _natural_width(row, buffer.length)

    def read(self, side: Side, first: int, stop: int) -> Values:
        """The elements from `first` up to `stop`."""
        size = self.dtype.itemsize
        page, skipped = divmod(self.buffer.offset + first * size, PAGE_SIZE)
        count = page_count(skipped + (stop - first) * size)
        pages = side.memory.contents(side.memory.hashes(self.buffer.allocation, side.step, page, count))
        data = b"".join(bytes(page or b"")[:PAGE_SIZE].ljust(PAGE_SIZE, b"\0") for page in pages)
        known = np.ones(stop - first, np.bool_)
        for number in (number for number, contents in enumerate(pages) if contents is None):
            start = number * PAGE_SIZE - skipped
            known[max(0, start // size) : -(-(start + PAGE_SIZE) // size)] = False
        return Values(np.frombuffer(data, self.dtype, stop - first, skipped), known)

    def next_difference(self, start: int, backwards: bool, progress: Progress) -> int | None:
        """The nearest element past `start` that differs. Neighbours count as one difference."""
        spans = self._suspect_spans[::-1] if backwards else self._suspect_spans
        previous = start
        for number, (first, stop) in enumerate(spans):
            progress(number, len(spans))
            if first < start if backwards else stop > start + 1:
                found = self._differing(first, stop)[0]
                found = found[found < start][::-1] if backwards else found[found > start]
                if len(apart := np.flatnonzero(np.abs(np.diff(found, prepend=previous)) > 1)):
                    return int(found[apart[0]])
                previous = int(found[-1]) if len(found) else previous
        return None

    def first_difference(self) -> int | None:
        """The one that the verdict names, or else the first, if it is quickly found."""
        output = self.buffer.output or {}
        if isinstance(stated := output.get("first_index"), int) and output.get("dtype") == self.buffer.dtype:
            return stated
        found = (self._differing(*span)[0] for span in self._suspect_spans[:_SPANS_SEARCHED])
        return next((int(indices[0]) for indices in found if len(indices)), None)

    def survey(self, grid: Grid, progress: Progress) -> Survey:
        size = grid.rows * grid.columns
        heat, earliest = np.full(size, EQUAL), np.full(size, self.buffer.length)
        histogram, not_captured = np.zeros(NOT_FINITE + 1, np.int64), 0
        for number, (first, stop) in enumerate(self._suspect_spans):
            progress(number, len(self._suspect_spans))
            indices, left, right, unknown = self._differing(first, stop)
            cells, found = grid.cells_of(indices), bins(left, right)
            np.maximum.at(heat, grid.cells_of(unknown), NOT_CAPTURED)
            np.maximum.at(heat, cells, found)
            np.minimum.at(earliest, cells, indices)
            histogram += np.bincount(found, minlength=len(histogram))
            not_captured += len(unknown)
        return Survey(self, grid, heat, earliest, histogram, not_captured)

    def last_writer(self, index: int, progress: Progress) -> Step | None:
        """The last step before this call that changed the element; with hashes only, its page."""
        side = self.sides[0]
        offset = self.buffer.offset + index * self.dtype.itemsize
        writer = side.memory.last_change(
            self.buffer.allocation, side.step, offset, self.dtype.itemsize, progress
        )
        return None if writer is None else side.memory.trace.get(Step, writer)

    @cached_property
    def _suspect_spans(self) -> list[tuple[int, int]]:
        """The elements on the pages that the call, or its replay, changed; a few pages at a time."""
        left, right = self.sides[-2:]
        holder = right.memory.result or right.memory.trace
        written = holder.query_sql(
            "SELECT first_page, page_count FROM writes WHERE allocation = ? AND step BETWEEN ? AND ? "
            "ORDER BY first_page",
            *(self.buffer.allocation.id, right.step if self.judged else left.step + 1, right.step),
        )
        spans: list[tuple[int, int]] = []
        size, done = self.dtype.itemsize, 0
        most = _PAGES_AT_A_TIME * PAGE_SIZE // size
        with holder.reading():
            for page, pages in written:
                start = page * PAGE_SIZE - self.buffer.offset
                first = max(done, start // size)
                done = max(done, min(self.buffer.length, -(-(start + pages * PAGE_SIZE) // size)))
                spans += [(piece, min(piece + most, done)) for piece in range(first, done, most)]
        return spans

    def _differing(self, first: int, stop: int) -> tuple[NDArray[np.int64], Array, Array, NDArray[np.int64]]:
        """The indices that differ, both sides' values there, and the indices that cannot be compared."""
        left, right = (self.read(side, first, stop) for side in self.sides[-2:])
        known = left.known & right.known
        found = np.flatnonzero((elements.bits(left.values) != elements.bits(right.values)) & known)
        return found + first, left.values[found], right.values[found], np.flatnonzero(~known) + first


def bins(left: Array, right: Array) -> NDArray[np.int64]:
    """The histogram's bin for each pair of values that differ."""
    found = np.searchsorted(np.array(ULP_BOUNDS, np.uint64), elements.ulps(left, right))
    if elements.is_float(left):
        with np.errstate(invalid="ignore"):
            found[~(np.isfinite(left) & np.isfinite(right))] = NOT_FINITE
            found[np.isnan(left) & np.isnan(right)] = 0
    return found


def _natural_width(row: Row, length: int) -> int:
    """A likely row width: a two-dimensional launch's, or one block's share, or else about a square's."""
    launch = row.action.launch if row.action else None
    guesses = []
    if launch and launch.grid_x > 0:
        flat = launch.grid_y * launch.block_y == 1
        guesses = [length // launch.grid_x, launch.block_x] if flat else [launch.grid_x * launch.block_x]
    square = 1 << (length.bit_length() + 1) // 2
    return next((width for width in guesses if 16 <= width < length and length % width == 0), square)
