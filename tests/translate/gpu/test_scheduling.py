"""Lanes that wait for each other, in kernels that are scheduled in part, as a whole, or not at all."""

import pytest

from tests.translate.gpu.test_devices import CHOICES, Bench, device  # noqa: F401
from zluda_trace.translate.targets.gpu_compiler import Source, make_target

THREADS = 96
WITHOUT_INTEL = [*(choice for choice in CHOICES if choice.id != "intel"), "gfx1100", "gfx942"]
"""It has no regions."""
FRAME = """.version 8.0 .target sm_80 .address_size 64
.entry k(.param .u64 data) {{
    .reg .pred %p, %q; .reg .b32 %t, %x, %y, %n, %s; .reg .b64 %out, %mine, %flags, %flag;
    .shared .b32 words[96];
    ld.param.u64 %out, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %out; mov.u32 %n, 0;
    add.u64 %flags, %out, 384; add.u64 %flag, %mine, 384; mov.u32 %s, words; mad.lo.u32 %s, %t, 4, %s;
    {}
    st.global.u32 [%mine], %x; ret;
}}"""
WAIT = "WAIT: ld.volatile.global.u32 %x, [%flags]; setp.eq.u32 %p, %x, 0; @%p bra WAIT;"
SIGNAL = "mov.u32 %x, 7; st.volatile.global.u32 [%flags], %x;"
CHAIN = """mov.u32 %x, %n; setp.eq.u32 %p, %t, 95; @%p bra TELL;
    WAIT: ld.volatile.global.u32 %x, [%flag+4]; setp.le.u32 %p, %x, %n; @%p bra WAIT;
    TELL: add.u32 %x, %x, 1; st.volatile.global.u32 [%flag], %x;"""
"""Each thread waits for the next."""
OPPOSITE = "mov.u32 %y, words; mad.lo.u32 %y, %y, 2, 380; sub.u32 %y, %y, %s; ld.shared.u32 %x, [%y];"


def side(number):
    return f"""mad.lo.u32 %n, %t, {number}, 1; st.shared.u32 [%s], %n; barrier.sync 0;
        {OPPOSITE} add.u32 %x, %x, %n;"""


def by_residue(t):
    return t * (2, 3, 5)[t % 3] + 1


NOWHERE, IN_PART, WHOLE = "nowhere", "in part", "whole"
CASES = {
    "a chain through lanes and warps": (CHAIN, IN_PART, lambda t: 96 - t),
    "a chain between barriers, in a loop": (
        f"""TOP: barrier.sync 0; {CHAIN} st.shared.u32 [%s], %x; barrier.sync 0; {OPPOSITE}
        add.u32 %n, %n, 100; setp.lt.u32 %p, %n, 200; @%p bra TOP;""",
        IN_PART,
        lambda t: 101 + t,
    ),
    "a flag that is set after the paths join": (
        f"setp.eq.u32 %q, %t, 40; @%q bra JOIN; {WAIT} JOIN: @!%q bra SKIP; {SIGNAL} SKIP: barrier.sync 0;",
        IN_PART,
        lambda t: 7,
    ),
    "a flag from a lane that ends before the barrier": (
        f"""barrier.sync 0; setp.ne.u32 %q, %t, 40; @%q bra WAIT; {SIGNAL} st.global.u32 [%mine], %x; ret;
        {WAIT} barrier.sync 0;""",
        IN_PART,
        lambda t: 7,
    ),
    "a flag from a lane that was left behind at a barrier": (
        f"""setp.ne.u32 %q, %t, 40; @%q bra ON; {SIGNAL} st.global.u32 [%mine], %x; ret;
        ON: barrier.sync 0; {WAIT}""",
        WHOLE,
        lambda t: 7,
    ),
    "a warp that votes on the flag of another": (
        f"""setp.ge.u32 %q, %t, 32; @%q bra OTHERS;
        WAIT: ld.volatile.global.u32 %x, [%flags]; setp.eq.u32 %p, %x, 0; vote.sync.any.pred %p, %p, -1;
        @%p bra WAIT; add.u32 %x, %x, %t; shfl.sync.bfly.b32 %x, %x, 1, 31, -1; bra JOIN;
        OTHERS: {SIGNAL} JOIN: barrier.sync 0;""",
        IN_PART,
        lambda t: 7 + (t ^ 1) * (t < 32),
    ),
    "a wait with a barrier in each turn": (
        """TOP: setp.eq.u32 %q, %t, 40; @%q red.global.add.u32 [%flags], 1; barrier.sync 0;
        ld.volatile.global.u32 %x, [%flags]; setp.lt.u32 %p, %x, 3; barrier.red.or.pred %p, 0, %p;
        @%p bra TOP;""",
        NOWHERE,
        lambda t: 3,
    ),
    "shuffles on both sides": (
        """barrier.sync 0; and.b32 %y, %t, 1; setp.eq.u32 %p, %y, 0; @%p bra EVEN;
        add.u32 %x, %t, 100; shfl.sync.bfly.b32 %x, %x, 1, 31, -1; bra JOIN;
        EVEN: shfl.sync.bfly.b32 %x, %t, 1, 31, -1; JOIN: barrier.sync 0;""",
        IN_PART,
        lambda t: t - 1 if t % 2 else t + 101,
    ),
    "two shuffles, of which each side picks one by a condition that all share": (
        """and.b32 %y, %t, 1; setp.eq.u32 %p, %y, 0; setp.eq.u32 %q, %n, 0; @%p bra EVEN;
        @%q bra A; bra B; EVEN: @%q bra B;
        A: add.u32 %x, %t, 100; shfl.sync.bfly.b32 %x, %x, 1, 31, -1; bra JOIN;
        B: shfl.sync.bfly.b32 %x, %t, 1, 31, -1; JOIN:""",
        IN_PART,
        lambda t: t - 1 if t % 2 else t + 101,
    ),
    "a barrier on each of three sides": (
        f"""rem.u32 %y, %t, 3; setp.eq.u32 %p, %y, 0; @%p bra A; setp.eq.u32 %p, %y, 1; @%p bra B;
        {side(5)} bra JOIN; A: {side(2)} bra JOIN; B: {side(3)} JOIN: barrier.sync 0;""",
        NOWHERE,
        lambda t: by_residue(t) + by_residue(95 - t),
    ),
    "two barriers on one side, and the second after the other": (
        f"""setp.lt.u32 %p, %t, 7; @%p bra A; {side(2)} barrier.sync 0; bra END;
        A: {side(2)} setp.eq.u32 %p, %t, 3; @%p bra B; barrier.sync 0; B: @!%p bra END;
        barrier.sync 0; END:""",
        WHOLE,
        lambda t: 192,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_needs_it_is_scheduled(name):
    body, expected, _ = CASES[name]
    notes = make_target(Source(FRAME.format(body)).module, "k", "gfx1100").notes
    assert {IN_PART if IN_PART in note else WHOLE for note in notes} == {expected} - {NOWHERE}


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] != IN_PART])
def test_every_thread_gets_past_its_barriers(device, name):  # noqa: F811
    check(device, name)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] == IN_PART])
@pytest.mark.parametrize("device", WITHOUT_INTEL, indirect=True)
def test_every_lane_of_a_region_gets_what_it_waits_for(device, name):  # noqa: F811
    check(device, name)


def check(device, name):  # noqa: F811
    body, _, expected = CASES[name]
    bench = Bench(device, FRAME.format(body))
    out = bench.put([0] * (2 * THREADS + 1))
    bench.run("k", "Q", out, block=THREADS)
    assert bench.get(out, THREADS) == list(map(expected, range(THREADS)))
    bench.close()
