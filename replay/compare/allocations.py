"""Finding the allocations that addresses and pointers lead to."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ranges import RangeMap
from zluda_trace.tracer.format.records import Allocation


class AllocationMap(RangeMap[Allocation]):
    def positions(self, words: NDArray[np.uint64]) -> NDArray[np.int64]:
        """For each word, the index of the allocation that it points into or just past; or else -1."""
        starts = np.array(self._starts, np.uint64)
        ends = np.array([0, *(found.address + found.size for found in self)], np.uint64)
        after = np.searchsorted(starts, words, side="right")
        return np.where(words <= ends[after], after - 1, -1)

    def pointed_into(self, data: bytes) -> list[Allocation]:
        """The allocations that any eight bytes of `data`, at a multiple of four, point into or just past."""
        if not self:
            return []
        skips = (0, 4) if len(data) >= 12 else (0,)
        words = (np.frombuffer(data, np.uint64, (len(data) - skip) // 8, skip) for skip in skips)
        low, high = self[0].address, self[-1].address + self[-1].size
        near = np.concatenate([each[(each >= low) & (each <= high)] for each in words])
        return [self[position] for position in np.unique(self.positions(near)).tolist() if position >= 0]


def pointers_in(params: bytes) -> Iterator[tuple[int, int]]:
    """The offset and value of all that could be a pointer in a parameter buffer."""
    for offset in range(0, len(params) - 7, 4):
        yield offset, struct.unpack_from("<Q", params, offset)[0]


def title_of(allocation: Allocation) -> str:
    return allocation.name or f"allocation {allocation.id}"
