"""Pages and their hashes.

Pages count from the start of their allocation, and the last one ends with it. A page's hash is a sum, so that
a GPU can compute it in any order. With the page as little-endian 64-bit words w[0], w[1]... (the last padded
with zero bytes), and all arithmetic modulo 2**64:

    hash   = size in bytes + sum of mix(w[i] xor (i + 1) * POSITION)
    mix(x) = x ^= x >> 32;  x *= FIRST;  x ^= x >> 32;  x *= SECOND;  x ^= x >> 32
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

PAGE_SIZE = 4096
POSITION = 0xC2B2AE3D27D4EB4F
FIRST = 0xBF58476D1CE4E5B9
SECOND = 0x94D049BB133111EB

Hashes = NDArray[np.int64]
"""Signed, as SQLite stores them."""
UNKNOWN = 0
"""In place of a hash: nothing is known of the page."""

_WORDS = PAGE_SIZE // 8
_KEYS = np.arange(1, _WORDS + 1, dtype=np.uint64) * np.uint64(POSITION)
_BATCH = 32  # pages at a time: the temporaries stay in the cache


def page_count(size: int) -> int:
    return -(-size // PAGE_SIZE)


def hash_pages(data: bytes | bytearray | memoryview) -> Hashes:
    """The hash of each page of `data`, which starts at the start of a page."""
    raw = np.frombuffer(data, np.uint8)
    whole, rest = divmod(len(raw), PAGE_SIZE)
    hashes = np.empty(page_count(len(raw)), np.uint64)
    words = raw[: whole * PAGE_SIZE].view(np.uint64).reshape(whole, _WORDS)
    for first in range(0, whole, _BATCH):
        batch = words[first : first + _BATCH]
        hashes[first : first + len(batch)] = _hash_rows(batch, PAGE_SIZE)
    if rest:
        tail = np.frombuffer(raw[-rest:].tobytes() + bytes(-rest % 8), np.uint64)
        hashes[whole:] = _hash_rows(tail[None], rest)
    return hashes.view(np.int64)


def _hash_rows(words: NDArray[np.uint64], size: int) -> NDArray[np.uint64]:
    mixed = words ^ _KEYS[: words.shape[1]]
    for factor in (FIRST, SECOND):
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(32)
    sums: NDArray[np.uint64] = mixed.sum(axis=1, dtype=np.uint64) + np.uint64(size)
    return sums


ZERO_PAGE = int(hash_pages(bytes(PAGE_SIZE))[0])


def runs(mask: NDArray[np.bool_], longest: int | None = None) -> Iterator[tuple[int, int]]:
    """The start and length of each stretch of true values, cut into pieces no longer than `longest`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        piece = longest or stop - start
        for first in range(start, stop, piece):
            yield first, min(piece, stop - first)


def consecutive(pages: NDArray[np.int64]) -> list[tuple[int, int]]:
    """Rising page numbers as stretches: the first page of each, and the one after its last."""
    if not len(pages):
        return []
    breaks = np.flatnonzero(np.diff(pages) != 1)
    return list(
        zip(pages[np.r_[0, breaks + 1]].tolist(), (pages[np.r_[breaks, -1]] + 1).tolist(), strict=True)
    )
