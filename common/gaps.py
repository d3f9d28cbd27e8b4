"""The free list of an allocator."""

from bisect import bisect_left, insort


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Gaps:
    """Free ranges. The smallest that fits is used, so an address comes back after a free, as on a GPU."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int, alignment: int) -> int | None:
        for index in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            length, start = self._by_size[index]
            if (address := round_up(start, alignment)) + size <= start + length:
                return self._cut(start, address, size)
        return None

    def take_at(self, address: int, size: int) -> int | None:
        holders = [start for start, end in self._ends.items() if start <= address <= end - size]
        return self._cut(holders[0], address, size) if holders else None

    def give(self, start: int, end: int, boundary: int = 1 << 64) -> None:
        """It is joined to its neighbours, except at a multiple of `boundary`."""
        if start % boundary and start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end % boundary and end in self._ends:
            end = self._remove(end)
        self._add(start, end)

    def take_whole(self, start: int, end: int) -> bool:
        """Only if that is one gap."""
        return self._ends.get(start) == end and bool(self._remove(start))

    def _cut(self, start: int, address: int, size: int) -> int:
        end = self._remove(start)
        self._add(start, address)
        self._add(address + size, end)
        return address

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
