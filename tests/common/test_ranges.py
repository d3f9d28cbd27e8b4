import random
from typing import NamedTuple

import pytest

from zluda_trace.common.ranges import RangeMap, distance


class Block(NamedTuple):
    address: int
    size: int
    name: str = ""


def bytes_of(block):
    return set(range(block.address, block.address + block.size))


def test_an_empty_map_finds_nothing():
    empty = RangeMap()
    assert not empty
    assert [empty.find(0), empty.starting_at(0), empty.nearest(0)] == [None] * 3
    assert empty.overlapping(0, 1 << 64) == []


@pytest.mark.parametrize("seed", range(5))
def test_every_query_agrees_with_a_search_of_all_bytes(seed):
    chance, ranges, blocks = random.Random(seed), RangeMap(), []
    for _ in range(40):
        new = Block(chance.randrange(60), chance.randint(1, 8))
        for old in [block for block in blocks if bytes_of(block) & bytes_of(new)]:
            assert ranges.remove(old) == blocks.index(old)
            blocks.remove(old)
        blocks = sorted([*blocks, new])
        assert ranges.add(new) == blocks.index(new)
    assert list(ranges) == list(RangeMap(reversed(blocks))) == blocks
    assert (len(ranges), ranges[-1]) == (len(blocks), blocks[-1])
    for address in range(72):
        assert ranges.starting_at(address) == next((b for b in blocks if b.address == address), None)
        away = {block: min(abs(byte - address) for byte in bytes_of(block)) for block in blocks}
        assert {block: distance(block, address) for block in blocks} == away
        assert ranges.nearest(address) == min(blocks, key=away.get)
        for size in (1, 2, 13):
            touched = [b for b in blocks if bytes_of(b) & bytes_of(Block(address, size))]
            assert ranges.overlapping(address, size) == touched
            assert ranges.find(address, size) == (touched[-1] if touched else None)


def test_of_two_at_one_address_the_newer_is_found_and_either_can_be_removed():
    old, new = Block(16, 8, "old"), Block(16, 8, "new")
    ranges = RangeMap([old])
    ranges.add(new)
    assert ranges.find(20) == ranges.starting_at(16) == new
    ranges.remove(old)
    with pytest.raises(ValueError, match="not in list"):
        ranges.remove(old)
    assert list(ranges) == [new]
