"""Addresses are aligned as an H100's are, and are never given out twice."""

import itertools
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from zluda_trace.common.gaps import round_up
from zluda_trace.executor.model.addresses import ARENA_BYTES, BLOCK, Addresses

MEASURED = Path(__file__).with_name("programs") / "alignments.tsv"
FIRST_LINE = [8, 21, 21, 9, 21, 21, 21, 21]
"""An H100 gave at least these to five variables, and to the first device, pinned and pool allocation."""


def test_every_kind_and_size_is_aligned_as_on_the_h100(cli, build):
    rows = [line.split() for line in MEASURED.read_text().splitlines() if not line.startswith("#")]
    asked = "".join(f"{kind} {size}\n" for kind, size, _ in rows)
    done = cli("run", "--backend", "cpu", build("alignments"), input=asked)
    first, *ours = done.stdout.splitlines()
    assert [min(int(a), b) for a, b in zip(first.split(), FIRST_LINE, strict=True)] == FIRST_LINE
    assert [(row, got) for row, got in zip(rows, ours, strict=True) if int(got) < int(row[2])] == []


sizes = st.integers(9, 27).flatmap(lambda bits: st.integers(1, 1 << bits))


@given(
    st.lists(
        st.tuples(st.sampled_from(["device", "pool", BLOCK, 64 * BLOCK]), sizes, st.booleans()), max_size=40
    )
)
def test_live_ranges_never_overlap_and_all_comes_back(steps):
    """A step allocates memory of a kind, or reserves addresses with an alignment."""
    arenas = itertools.count(1 << 44, 2 * ARENA_BYTES)
    addresses, live = Addresses(lambda size, alignment: next(arenas)), []
    for kind, size, free_oldest in steps:
        if isinstance(kind, str):
            live.append((addresses.take(kind, size), size))
        else:
            live.append((addresses.take_blocks(round_up(size, BLOCK), kind), round_up(size, BLOCK)))
            assert live[-1][0] % kind == 0
        assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(sorted(live)))
        if free_oldest:
            addresses.give(*live.pop(0))
    for address, size in live:
        addresses.give(address, size)
    assert addresses.take("device", ARENA_BYTES) == 1 << 44
