"""Which device addresses are free, and how an allocation is aligned.

An H100's driver packs allocations of up to 1 MiB into blocks of 2 MiB, with separate blocks for each kind.
A larger one has whole blocks to itself, and one above 16 MiB starts at a multiple of 32 MiB.
"""

import threading
from collections import defaultdict
from collections.abc import Callable

from zluda_trace.common.gaps import Gaps, round_up
from zluda_trace.executor.status import CudaError, Status

ALIGNMENT = 512
BLOCK = 2 << 20
MOST_ALIGNMENT = 32 << 20
ARENA_BYTES = 64 << 30


def padded_size(size: int) -> int:
    return round_up(size, BLOCK if size > BLOCK // 2 else ALIGNMENT)


def alignment_for(size: int) -> int:
    """What each of a series of allocations of this size gets on an H100."""
    padded = padded_size(size)
    return MOST_ALIGNMENT if padded > MOST_ALIGNMENT // 2 else padded & -padded


class Addresses:
    """Cut from arenas that the program has reserved, so that none equals a host pointer."""

    def __init__(self, reserve: Callable[[int, int], int]) -> None:
        self._reserve = reserve
        self._lock = threading.RLock()
        self._arenas: list[range] = []
        self._blocks = Gaps()
        self._small: defaultdict[str, Gaps] = defaultdict(Gaps)
        self._owners: dict[int, Gaps] = {}
        """Of each block that holds small allocations."""

    def in_arena(self, address: int) -> bool:
        return any(address in arena for arena in self._arenas)

    def take(self, kind: str, size: int) -> int:
        with self._lock:
            size = padded_size(size)
            if size >= BLOCK:
                return self.take_blocks(size)
            gaps = self._small[kind]
            if address := gaps.take(size, alignment_for(size)):
                return address
            block = self.take_blocks(BLOCK)
            self._owners[block] = gaps
            gaps.give(block + size, block + BLOCK, BLOCK)
            return block

    def take_blocks(self, size: int, alignment: int = 0, wanted: int = 0) -> int:
        with self._lock:
            if wanted and not wanted % max(alignment, BLOCK) and self._blocks.take_at(wanted, size):
                return wanted
            alignment = max(alignment, alignment_for(size))
            while not (address := self._blocks.take(size, alignment)):
                self._add_arena(size, alignment)
            return address

    def give(self, address: int, size: int) -> None:
        with self._lock:
            end, block = address + padded_size(size), address - address % BLOCK
            if not (gaps := self._owners.get(block)):
                self._blocks.give(address, end)
                return
            gaps.give(address, end, BLOCK)
            if gaps.take_whole(block, block + BLOCK):
                del self._owners[block]
                self._blocks.give(block, block + BLOCK)

    def _add_arena(self, least: int, alignment: int) -> None:
        for size in (max(least, ARENA_BYTES), least):
            try:
                start = self._reserve(size, max(alignment, MOST_ALIGNMENT))
            except OSError:
                continue
            self._arenas.append(range(start, start + size))
            return self._blocks.give(start, start + size)
        raise CudaError(Status.OUT_OF_MEMORY)


class SpacedAddresses(Addresses):
    """For the sanitizer. A pointer that has left its allocation, or outlived it, leads into no other."""

    def take(self, kind: str, size: int) -> int:
        return super().take(kind, size + max(ALIGNMENT, min(size, BLOCK)))

    def give(self, address: int, size: int) -> None:
        pass
