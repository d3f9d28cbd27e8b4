"""Device memory at any step, rebuilt from a trace's pages without running anything."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.progress import Progress, no_progress
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format.pages import PAGE_SIZE, UNKNOWN, ZERO_PAGE, Hashes, page_count
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Allocation, Pack, Write
from zluda_trace.tracer.format.schema import LAYOUTS

MOST_ALLOCATION_BYTES = 1 << 38
_MOST_PACK_BYTES = 4 << 20
_CACHED_PACKS = 64
_WRITES_AT_A_TIME = 256
_HASHES_AT_A_TIME = 1 << 16
_AMONG = "id IN (SELECT value FROM json_each(?))"


class RecordedMemory:
    """The memory of a recording; or, given one of its results as well, the memory of that replay.

    A result stores only the pages that differ from the recording's when an operation is over, so its memory
    is defined at the steps that it judged.
    """

    def __init__(self, trace: Trace, result: Trace | None = None) -> None:
        self.trace = trace
        self.result = result
        self._pack = lru_cache(_CACHED_PACKS)(self._read_pack)

    def pages_in(self, allocation: Allocation) -> int:
        if not (0 < allocation.size <= MOST_ALLOCATION_BYTES and 0 < allocation.address < 1 << 47):
            raise self.trace.damaged(f"allocation {allocation.id} has an impossible size or address")
        return page_count(allocation.size)

    def hashes(self, allocation: Allocation, step: int, first: int = 0, count: int | None = None) -> Hashes:
        """The hashes of `count` pages from `first`, once `step` is over. `UNKNOWN` where there is none."""
        count = self.pages_in(allocation) - first if count is None else count
        hashes = np.full(count, UNKNOWN, np.int64)
        known = np.zeros(count, np.bool_)
        left = count
        for write in self._newest_first(allocation, step, first, count):
            start, stop = (
                max(first, write.first_page),
                min(first + count, write.first_page + write.page_count),
            )
            if start >= stop:
                continue
            written = self.hashes_of(write, allocation)[start - write.first_page : stop - write.first_page]
            here = slice(start - first, stop - first)
            fresh = ~known[here]
            np.copyto(hashes[here], written, where=fresh)
            known[here] = True
            if not (left := left - int(fresh.sum())):
                break
        return hashes

    def hashes_of(self, write: Write, allocation: Allocation) -> Hashes:
        """One hash for each page of `write`."""
        fits = 0 <= write.first_page <= write.first_page + write.page_count <= self.pages_in(allocation)
        if not fits or len(write.hashes) not in (0, 8, 8 * write.page_count):
            raise self.trace.damaged(f"step {write.step} writes pages that allocation {allocation.id} lacks")
        if len(write.hashes) == 8 * write.page_count:
            return np.frombuffer(write.hashes, np.int64)
        stored = np.frombuffer(write.hashes, np.int64) if write.hashes else np.int64(UNKNOWN)
        return np.broadcast_to(stored, write.page_count)

    def contents(self, hashes: Hashes) -> list[memoryview | None]:
        """The page with each of these hashes, or None where the trace lacks it."""
        wanted = set(hashes.tolist())
        found = {ZERO_PAGE: memoryview(bytes(PAGE_SIZE))}
        for trace in filter(None, (self.trace, self.result)):
            rows = trace.query_sql(
                f"SELECT id, pack, offset, size FROM pages WHERE {_AMONG} ORDER BY pack",
                str(list(wanted - found.keys())),
            )
            with trace.reading():
                for page_hash, pack, offset, size in rows:
                    found[page_hash] = self._pack(trace, pack)[offset : offset + size]
        return [found.get(page_hash) for page_hash in hashes.tolist()]

    def held(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Which of these pages the recording has the contents of."""
        distinct = np.unique(hashes)
        found = [ZERO_PAGE]
        for start in range(0, len(distinct), _HASHES_AT_A_TIME):
            batch = str(distinct[start : start + _HASHES_AT_A_TIME].tolist())
            found += [row[0] for row in self.trace.query_sql(f"SELECT id FROM pages WHERE {_AMONG}", batch)]
        return np.isin(hashes, found)

    def gather(self, allocation: Allocation, pages: NDArray[np.int64], hashes: Hashes) -> bytes:
        """Pages of an allocation, in rising order and with these hashes, end to end. Raises `NotCaptured`."""
        found = [page for page in self.contents(hashes) if page is not None]
        if len(found) < len(pages):
            raise NotCaptured(f"the trace does not hold the contents of allocation {allocation.id} there")
        if list(map(len, found)) != np.minimum(allocation.size - pages * PAGE_SIZE, PAGE_SIZE).tolist():
            raise self.trace.damaged(f"a page of allocation {allocation.id} has the wrong size")
        return b"".join(found)

    def pages_at(self, step: int, allocation: Allocation, pages: NDArray[np.int64]) -> bytes:
        """Pages of an allocation once `step` is over, end to end. Raises `NotCaptured`."""
        first = int(pages[0])
        hashes = self.hashes(allocation, step, first, int(pages[-1]) + 1 - first)
        return self.gather(allocation, pages, hashes[pages - first])

    def read(self, allocation: Allocation, step: int, offset: int = 0, size: int | None = None) -> bytes:
        """Bytes of an allocation once `step` is over, cut at its end. Raises `NotCaptured`."""
        stop = allocation.size if size is None else min(offset + size, allocation.size)
        if offset >= stop:
            return b""
        first = offset // PAGE_SIZE
        data = self.pages_at(step, allocation, np.arange(first, page_count(stop)))
        return data[offset - first * PAGE_SIZE : stop - first * PAGE_SIZE]

    def last_change(
        self, allocation: Allocation, step: int, offset: int, size: int, progress: Progress = no_progress
    ) -> int | None:
        """The recording's last step, up to `step`, that changed these bytes; with hashes only, their page."""
        recorded = RecordedMemory(self.trace) if self.result else self

        def held(at: int) -> bytes | None:
            try:
                return recorded.read(allocation, at, offset, size)
            except NotCaptured:
                return None

        value = held(step)
        for write in recorded._newest_first(allocation, step, offset // PAGE_SIZE, 1):
            progress(step - write.step, step)
            if value is None or held(write.step - 1) != value:
                return write.step
        return None

    def _newest_first(self, allocation: Allocation, step: int, first: int, count: int) -> Iterator[Write]:
        if self.result:
            yield from (write for write in self.result.writes_of(step) if write.allocation == allocation.id)
        layout, skip = LAYOUTS[Write], 0
        while rows := self.trace.query_sql(
            f"{layout.select_sql} WHERE allocation = ? AND step <= ? AND first_page < ? "
            "AND first_page + page_count > ? ORDER BY step DESC, rowid DESC LIMIT ? OFFSET ?",
            *(allocation.id, step, first + count, first, _WRITES_AT_A_TIME, skip),
        ):
            with self.trace.reading():
                writes = [layout.from_row(row) for row in rows]
            yield from writes
            if len(writes) < _WRITES_AT_A_TIME:
                return
            oldest = writes[-1].step
            skip = (skip if oldest == step else 0) + sum(write.step == oldest for write in writes)
            step = oldest

    @staticmethod
    def _read_pack(trace: Trace, id: int) -> memoryview:
        if not (found := trace.find_by(Pack, "id", id)):
            raise trace.damaged(f"packs has no row {id}")
        _, size, data = found[0]
        return memoryview(data if len(data) == size else trace.expand(data, size, _MOST_PACK_BYTES))
