"""Device memory behind program addresses, in pages of 2 MiB.

That is the size of NVIDIA's own pages: small allocations share one, and large ones start on one. A run of
pages that a mapping needs and nobody holds yet becomes one *chunk*, which lives while any mapping touches it.
So a recorded allocation is nearly always contiguous in native memory too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from zluda_trace.translate.device import Span
from zluda_trace.translate.targets.gpu.abi import PAGE_BITS

PAGE = 1 << PAGE_BITS
IDLE_LIMIT = 32
"""How many one-page chunks are kept with no user: programs free and allocate small buffers all the time."""


@dataclass(eq=False)
class Chunk:
    address: int
    size: int
    native: int
    users: int = 0


def page_numbers(address: int, size: int) -> range:
    return range(address >> PAGE_BITS, (address + size + PAGE - 1) >> PAGE_BITS)


def consecutive_runs(numbers: Iterable[int]) -> list[range]:
    groups = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    return [range(run[0][1], run[-1][1] + 1) for run in (list(group) for _, group in groups)]


class Pages(ABC):
    def __init__(self) -> None:
        self.chunks: dict[int, Chunk] = {}
        """By page number."""
        self._idle: list[Chunk] = []

    @abstractmethod
    def create(self, address: int, size: int) -> int:
        """Put memory behind whole pages, and return its native address."""

    @abstractmethod
    def destroy(self, chunk: Chunk) -> None: ...

    def hold(self, address: int, size: int) -> None:
        pages = page_numbers(address, size)
        if len(pages) > 1:
            self._evict([chunk for chunk in self._idle if chunk.address >> PAGE_BITS in pages])
        try:
            for run in consecutive_runs(page for page in pages if page not in self.chunks):
                start, length = run[0] << PAGE_BITS, len(run) << PAGE_BITS
                chunk = Chunk(start, length, self.create(start, length))
                self.chunks.update(dict.fromkeys(run, chunk))
                self._idle.append(chunk)
        except BaseException:
            self._evict(self._idle)
            raise
        for chunk in self._touched(address, size):
            if not chunk.users:
                self._idle.remove(chunk)
            chunk.users += 1

    def drop(self, address: int, size: int) -> None:
        for chunk in self._touched(address, size):
            chunk.users -= 1
            if not chunk.users:
                self._idle.append(chunk)
        self._evict([chunk for chunk in self._idle if chunk.size > PAGE])
        self._evict(self._idle[:-IDLE_LIMIT])

    def locate(self, address: int, size: int) -> Iterator[Span]:
        """The native pieces of a held range."""
        end = address + size
        while address < end:
            chunk = self.chunks[address >> PAGE_BITS]
            length = min(end, chunk.address + chunk.size) - address
            yield Span(chunk.native + address - chunk.address, length)
            address += length

    def close(self) -> None:
        self._evict(self._idle)

    def _touched(self, address: int, size: int) -> list[Chunk]:
        return list(dict.fromkeys(self.chunks[page] for page in page_numbers(address, size)))

    def _evict(self, chunks: list[Chunk]) -> None:
        for chunk in list(chunks):
            self._idle.remove(chunk)
            for page in page_numbers(chunk.address, chunk.size):
                del self.chunks[page]
            self.destroy(chunk)
