"""A map from addresses to the allocations, mappings or regions that hold them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar


class Extent(Protocol):
    @property
    def address(self) -> int: ...

    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Extent)


class RangeMap(Generic[T]):
    """Items in the order of their addresses, which must not change while they are here. It takes no lock.

    Keeping items apart is up to the caller. Where two overlap, the later start hides the rest of the other.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._items = sorted(items, key=lambda item: item.address)
        self._starts = [item.address for item in self._items]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __getitem__(self, index: int) -> T:
        return self._items[index]

    def add(self, item: T) -> int:
        """Returns its index, for a caller that keeps a table in the same order."""
        index = bisect_right(self._starts, item.address)
        self._starts.insert(index, item.address)
        self._items.insert(index, item)
        return index

    def remove(self, item: T) -> int:
        """Returns the index that it had. Raises `ValueError` if it is not here."""
        index = self._items.index(item, bisect_left(self._starts, item.address))
        del self._starts[index], self._items[index]
        return index

    def starting_at(self, address: int) -> T | None:
        index = bisect_right(self._starts, address)
        return self._items[index - 1] if index and self._starts[index - 1] == address else None

    def find(self, address: int, size: int = 1) -> T | None:
        """The item that holds the address. Given a size, the last one that has a byte in the range."""
        if index := bisect_left(self._starts, address + size):
            item = self._items[index - 1]
            if address < item.address + item.size:
                return item
        return None

    def overlapping(self, address: int, size: int) -> list[T]:
        first = max(bisect_right(self._starts, address) - 1, 0)
        near = self._items[first : bisect_left(self._starts, address + size)]
        return [item for item in near if address < item.address + item.size]

    def nearest(self, address: int) -> T | None:
        """The item that holds the address, or else the one with the closest byte: the lower, in a tie."""
        index = bisect_right(self._starts, address)
        around = self._items[max(index - 1, 0) : index + 1]
        return min(around, key=lambda item: distance(item, address), default=None)


def distance(item: Extent, address: int) -> int:
    """From the address to the closest byte of the item: 0 inside it, and 1 just before or just past it."""
    return max(item.address - address, address - (item.address + item.size - 1), 0)
