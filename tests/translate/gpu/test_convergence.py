"""Which kernels need a program counter for each lane on AMD and Intel GPUs."""

import pytest

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.kernel import prepare
from zluda_trace.translate.targets.gpu.convergence import Convergence

FRAME = """.version 8.0 .target sm_80 .address_size 64
.func meet() {{ bar.sync 0; ret; }}
.entry k(.param .u64 data, .param .u32 count) {{
    .reg .pred %mine, %all, %p; .reg .b32 %x, %n, %t; .reg .b64 %at;
    ld.param.u64 %at, [data]; ld.param.u32 %n, [count]; mov.u32 %t, %tid.x; mov.u32 %x, 0;
    setp.lt.u32 %mine, %t, 7; setp.lt.u32 %all, %n, 7;
    {}
    ret;
}}"""
SHUFFLE = "shfl.sync.idx.b32 %t, %t, 0, 31, -1;"
STORE = "st.global.u32 [%at], %x;"


def arms(guard, one, other):
    return f"@{guard} bra ONE; {other} bra JOIN; ONE: {one} JOIN: {STORE}"


def loop(body, limit="%n"):
    return f"TOP: {body} add.u32 %x, %x, 1; setp.lt.u32 %p, %x, {limit}; @%p bra TOP;"


NEVER, ON_INTEL, ALWAYS = (False, False), (False, True), (True, True)
CASES = {
    "a barrier after paths join": (arms("%mine", STORE, "") + "bar.sync 0;", NEVER),
    "barriers in a loop that all take": (
        loop(f"bar.sync 0; @%mine {STORE} bar.sync 0;") + "bar.sync 0;",
        NEVER,
    ),
    "barriers on both sides of a branch that all take": (arms("%all", "bar.sync 0;", "bar.sync 0;"), NEVER),
    "a branch on what a pointer among the parameters leads to": (
        "mov.u64 %at, data; ld.param.u64 %at, [%at]; ld.u32 %n, [%at]; setp.eq.u32 %p, %n, 0;"
        + arms("%p", "bar.sync 0;", "bar.sync 0;"),
        NEVER,
    ),
    "a branch on what may be a thread's own": (
        ".local .u32 own; st.local.u32 [own], %t; cvta.local.u64 %at, own; ld.u32 %n, [%at];"
        + "setp.eq.u32 %p, %n, 0;"
        + arms("%p", "bar.sync 0;", "bar.sync 0;"),
        ALWAYS,
    ),
    "a shuffle for some threads": (f"bar.sync 0; @%mine {SHUFFLE} bar.sync 0; {SHUFFLE}", NEVER),
    "a shuffle after a loop of each thread's own length": (loop(STORE, "%t") + SHUFFLE, NEVER),
    "atomics in a loop": (loop("atom.global.add.u32 %t, [%at], 1;"), NEVER),
    "an exit before a barrier": ("@%mine ret;" + loop("bar.sync 0;") + "bar.sync 0;", ON_INTEL),
    "an exit of some threads, on a condition that all share": (
        f"@%mine bra JOIN; {STORE} @%all ret; JOIN: bar.sync 0;",
        ON_INTEL,
    ),
    "a store of some threads, on a condition that all share": (
        f"@%mine bra JOIN; {STORE} @%all {STORE} JOIN: bar.sync 0;",
        NEVER,
    ),
    "a barrier in a loop of each thread's own length": (loop("bar.sync 0;", "%t"), ON_INTEL),
    "barriers on both sides": (arms("%mine", "bar.sync 0;", "bar.sync 0;"), ALWAYS),
    "calls to a barrier on both sides": (arms("%mine", "call meet;", "call meet;"), ALWAYS),
    "shuffles on both sides": (arms("%mine", SHUFFLE, SHUFFLE), ALWAYS),
    "a shuffle that some skip in a turn": (loop(f"@%mine {SHUFFLE}"), ALWAYS),
    "a choice made under a branch": (
        f"@!%mine bra SKIP; mov.u32 %n, 0; {STORE} SKIP: setp.eq.u32 %p, %n, 0;"
        + arms("%p", SHUFFLE, SHUFFLE),
        ALWAYS,
    ),
    "a branch on a vote of the block": (
        "bar.red.or.pred %p, 0, %mine;" + arms("%p", "bar.sync 0;", "bar.sync 0;"),
        NEVER,
    ),
    "a branch on a broadcast of what all have": (
        "shfl.sync.idx.b32 %n, %n, 0, 31, -1; setp.eq.u32 %p, %n, 0;"
        + arms("%p", "bar.sync 0;", "bar.sync 0;"),
        NEVER,
    ),
    "a branch on a broadcast of a warp's own": (
        SHUFFLE + "setp.eq.u32 %p, %t, 0;" + arms("%p", "bar.sync 0;", "bar.sync 0;"),
        ALWAYS,
    ),
    "a register that is a thread's own only later": (
        loop("bar.sync 0;") + f"bar.sync 0; mov.u32 %x, %t; {STORE}",
        NEVER,
    ),
    "a register that is a thread's own from the second turn": (
        loop("setp.eq.u32 %p, %x, 2;" + arms("%p", SHUFFLE, SHUFFLE) + "mov.u32 %x, %t;"),
        ALWAYS,
    ),
    "a barrier for two warps": ("bar.sync 1, 64;", ALWAYS),
    "waiting for a flag": (loop("ld.volatile.global.u32 %t, [%at];", "%t"), ALWAYS),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_scheduled(name):
    body, expected = CASES[name]
    plan = prepare(ptx.index(FRAME.format(body)), "k")
    assert tuple(bool(Convergence(plan, whole_blocks).reasons) for whole_blocks in (False, True)) == expected
