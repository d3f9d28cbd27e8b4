"""The type of each field in an array of structures, from where a kernel's stores fall."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import inf, lcm

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.analysis.elements import DTYPES, FLOATS
from zluda_trace.replay.analysis.traits import Store, dtype_of

MOST_STRIDE = 4096
MOST_HEAD = 1 << 16


@dataclass(frozen=True)
class Fields:
    """Where the elements of one type start: in the first `head` bytes, and then in every `stride` bytes."""

    head: int
    stride: int
    starts: tuple[int, ...]

    def holds(self, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
        places = np.where(offsets < self.head, offsets, self.head + offsets % self.stride)
        return np.isin(places, self.starts)

    def runs(self, size: int) -> Iterator[tuple[int, int]]:
        """In `size` bytes: the offset of each field's first element, and how many follow a stride apart."""
        for start in self.starts:
            if start < size:
                yield start, 1 if start < self.head else len(range(start, size, self.stride))


@lru_cache(256)
def fields_of(stores: tuple[Store, ...], others: tuple[Store, ...], unwritten: str) -> dict[str, Fields]:
    """By type. Empty if one type serves throughout, or if the stores are too far apart to tell.

    `others` go through other pointers, and say what lies between these stores. The rest is `unwritten`.
    """
    if not any(store.dtype in FLOATS for store in stores):
        return {}
    stride = lcm(*(store.stride or store.size for store in stores))
    head = max([0, *(store.offset + store.size for store in stores if not store.stride)])
    head += -head % stride
    if stride > MOST_STRIDE or head > MOST_HEAD:
        return {}
    own, beside = (_covering(some, head, stride) for some in (stores, others))
    rest = unwritten if any(store.stride for store in stores) else dtype_of(stores)
    # Where every byte may be copied, the copies tell nothing about any one of them.
    copies_tell = not all(any(store.opaque for store in here) for here in own[head:])
    # Integers that have no place of their own may lie anywhere among the floats.
    apart = any(here and all(store.dtype not in FLOATS for store in here) for here in own[head:])
    chosen = {
        here: _type_at(_without_loops(here) if apart else here, copies_tell) for here in {*own, *beside}
    }
    types = [chosen[here or there] or rest for here, there in zip(own, beside, strict=True)]
    starts: defaultdict[str, list[int]] = defaultdict(list)
    at = 0
    while at < len(types):
        dtype = types[at] or unwritten
        size = DTYPES[dtype].itemsize
        if at % size or stride % size or types[at : at + size] != [dtype] * size:
            dtype, size = "uint8", 1
        starts[dtype].append(at)
        at += size
    return {dtype: Fields(head, stride, tuple(at)) for dtype, at in starts.items()} if len(starts) > 1 else {}


def _covering(stores: Iterable[Store], head: int, stride: int) -> list[tuple[Store, ...]]:
    """For each byte of the head and of one stride after it, the stores that may write it."""
    found: list[tuple[Store, ...]] = [()] * (head + stride)
    for store in stores:
        starts = (
            range(store.offset % store.stride, len(found), store.stride) if store.stride else [store.offset]
        )
        for start in starts:
            for at in range(max(start, 0), min(start + store.size, len(found))):
                found[at] += (store,)
    return found


def _without_loops(stores: tuple[Store, ...]) -> tuple[Store, ...]:
    """A loop over an inner array of integers seems to reach every field, a float's too."""
    floats = tuple(store for store in stores if store.dtype in FLOATS)
    closest = min((store.stride or inf for store in floats), default=0)
    return (
        floats
        if all(0 < store.stride < closest for store in stores if store not in floats) and floats
        else stores
    )


def _type_at(stores: tuple[Store, ...], copies_tell: bool) -> str | None:
    """A loop over an inner array seems to reach every field, so a copy to one field alone outweighs it."""
    loosest = min((store.stride for store in stores if store.stride and store.dtype in FLOATS), default=0)
    precise = [store for store in stores if store.opaque and not 0 < store.stride <= loosest]
    return dtype_of(precise if copies_tell and loosest and precise else stores)
