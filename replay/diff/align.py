"""Pairing up two long sequences that are mostly alike, while holding only a window of each."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

WINDOW = 512
"""More items than this in a row, on one side only, are taken for a replacement and not an insertion."""


def align(
    first: Iterable[Item], second: Iterable[Item], key: Callable[[Item], Hashable]
) -> Iterator[tuple[Item | None, Item | None]]:
    """Pairs with equal keys, in order. An item with no partner is paired with None."""
    sources = iter(first), iter(second)
    left: list[Item] = []
    right: list[Item] = []
    while True:
        left += islice(sources[0], WINDOW - len(left))
        right += islice(sources[1], WINDOW - len(right))
        if not left and not right:
            return
        keys = [key(item) for item in left], [key(item) for item in right]
        same = next((n for n, (a, b) in enumerate(zip(*keys, strict=False)) if a != b), min(map(len, keys)))
        if same:
            yield from zip(left[:same], right[:same], strict=True)
            del left[:same], right[:same]
            continue
        skip_left, skip_right, _ = SequenceMatcher(None, *keys, autojunk=False).get_matching_blocks()[0]
        yield from ((item, None) for item in left[:skip_left])
        yield from ((None, item) for item in right[:skip_right])
        del left[:skip_left], right[:skip_right]
