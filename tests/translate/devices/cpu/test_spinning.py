"""Every way to wait for another thread, which comes later in the order in which the CPU runs them."""

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, kernel, line_of
from zluda_trace.common import ptx
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.lowering.kernel import prepare
from zluda_trace.translate.targets.gpu.convergence import Convergence

LOOK = """.func (.param .b32 seen) look(.param .b64 at) { .reg .b64 %a; .reg .b32 %v;
ld.param.b64 %a, [at]; ld.global.cg.u32 %v, [%a]; st.param.b32 [seen], %v; ret; }"""
CALL = "{{ .param .b64 a; .param .b32 v; st.param.b64 [a], %out; {} ld.param.b32 %r1, [v]; }}"
ORDERED = {
    "volatile": "ld.volatile.global.u32 %r1, [%out];",
    "relaxed": "ld.relaxed.gpu.global.u32 %r1, [%out];",
    "acquire": "ld.acquire.gpu.global.u32 %r1, [%out];",
    "atom": "atom.global.or.b32 %r1, [%out], 0;",
    "cas": "atom.global.cas.b32 %r1, [%out], 9, 9;",
    "nanosleep": "nanosleep.u32 20; ld.global.u32 %r1, [%out];",
}
WEAK = {
    "plain": "ld.global.u32 %r1, [%out];",
    "cg": "ld.global.cg.u32 %r1, [%out];",
    "generic cg": "ld.cg.u32 %r1, [%out];",
    "vector cg": "ld.global.cg.v2.u32 {%r1, %r2}, [%out];",
    "cv": "ld.global.cv.u32 %r1, [%out];",
    "membar": "membar.gl; ld.global.u32 %r1, [%out];",
    "fence": "fence.acq_rel.gpu; ld.global.u32 %r1, [%out];",
    "call": CALL.format("call (v), look, (a);"),
    "indirect call": CALL.format(
        "mov.u64 %rd1, look; shape: .callprototype (.param .b32 _) _ (.param .b64 _);"
        "call (v), %rd1, (a), shape;"
    ),
    "through shared memory": "ld.global.cg.u32 %r2, [%out]; mov.u32 %r3, words; mad.lo.u32 %r3, %t, 4, %r3;"
    "st.shared.u32 [%r3], %r2; ld.shared.u32 %r1, [%r3];",
    "cp.async": "mov.u32 %r3, words; mad.lo.u32 %r3, %t, 16, %r3;"
    "cp.async.cg.shared.global [%r3], [%out], 16; cp.async.wait_all; ld.shared.u32 %r1, [%r3];",
}
"""NVIDIA's assembler may take these out of a bare loop, and for `.cg` and `.cv` it does."""
POLLS = ORDERED | WEAK
SHAPES = {"lane": (1, 2), "warp": (1, 64), "block": (40, 1)}


def waiting(poll, seen="%r1"):
    """The last thread of the grid stores 7, and each of the others stores what it has waited for."""
    body = f"""mov.u32 %r4, %ctaid.x; mov.u32 %r5, %ntid.x; mov.u32 %r6, %nctaid.x;
        mad.lo.u32 %r4, %r4, %r5, %t; mad.lo.u32 %r6, %r6, %r5, -1; mad.wide.u32 %rd2, %r4, 4, %out;
        setp.eq.u32 %p1, %r4, %r6; @%p1 bra signal;
        again: {poll} setp.eq.u32 %p2, {seen}, 0; @%p2 bra again;
        st.global.u32 [%rd2+16], %r1; ret;
        signal: st.volatile.global.u32 [%out], 7; ret;"""
    return kernel(body, before=f".shared .align 16 .b32 words[256];\n{LOOK}")


def check_that_it_ends(device, poll, seen="%r1"):
    run = Loaded(device, waiting(poll, seen))
    for grid, block in SHAPES.values():
        out = np.zeros(4 + grid * block, np.uint32)
        run("k", grid, block, out, timeout=3)
        assert out[4:-1].tolist() == [7] * (grid * block - 1)


@pytest.mark.parametrize("how", ORDERED)
def test_a_spin_ends_when_a_later_thread_stores(device, how):
    check_that_it_ends(device, ORDERED[how])


@pytest.mark.parametrize("how", WEAK)
def test_so_does_a_spin_on_a_weak_load(cpu, how):
    check_that_it_ends(cpu, WEAK[how])


def test_so_does_one_that_passes_the_value_through_global_memory(cpu):
    check_that_it_ends(
        cpu, ORDERED["volatile"] + "st.global.u32 [%rd2+16], %r1; ld.global.u32 %r7, [%rd2+16];", "%r7"
    )


def spins_on_a_gpu(text):
    return bool(Convergence(prepare(ptx.index(text), "k"), whole_blocks=False).spinning)


@pytest.mark.parametrize("how", POLLS)
def test_lanes_in_lockstep_are_scheduled_round_a_spin(how):
    assert spins_on_a_gpu(waiting(POLLS[how]))


@pytest.mark.parametrize(
    "work",
    [
        "ld.global.cg.u32 %r1, [%mine]; add.u32 %r2, %r2, 1;",
        "atom.global.add.u32 %r1, [%mine], 1; add.u32 %r2, %r2, 1;",
        "ld.global.u32 %r2, [%mine]; add.u64 %mine, %mine, 4;",
        "ld.global.u32 %r2, [%out]; st.global.u32 [%mine], %r2;",
    ],
)
def test_a_loop_that_waits_for_nobody_is_no_spin(work):
    assert not spins_on_a_gpu(kernel(f"again: {work} setp.lt.u32 %p1, %r2, 9; @%p1 bra again;"))


@pytest.mark.parametrize("how", ["cg", "atom", "call"])
def test_a_time_out_names_the_line_of_the_spin_and_of_its_source(cpu, how):
    text = waiting(POLLS[how]).replace("[%out], 7", "[%out], 0").replace("again:", "\n.loc 1 31 5\nagain:")
    with pytest.raises(KernelFault) as caught:
        Loaded(cpu, text + '.file 1 "wait.cu"\n')("k", 3, 64, np.zeros(200, np.uint32), timeout=0.05)
    line = line_of(text, "bra again")
    assert (caught.value.kind, caught.value.line) == ("timeout", line)
    assert f"at line {line} (wait.cu:31)" in caught.value.message
