"""What the cpu device says when a kernel goes wrong, and that it survives."""

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, kernel, line_of, run
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.errors import DeviceError, KernelFault


def fault_of(cpu, text, *arguments, **options):
    with pytest.raises(KernelFault) as caught:
        run(cpu, text, *arguments, **options)
    assert run(cpu, kernel("st.global.u32 [%mine], %t;")).tolist() == list(range(32))
    return caught.value


STENCIL = """
.loc 1 12 5
mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.y; mad.lo.s32 %r1, %r1, 4, %r2; mad.lo.s32 %r1, %r1, 16, %t;
{}
mad.wide.s32 %rd1, %r1, 4, %out; ld.global.u32 %r2, [%rd1+4];
"""


@pytest.mark.parametrize("blur", ["", "xor.b32 %r1, %r1, 0;"], ids=["affine", "arbitrary"])
def test_a_read_past_the_end_names_thread_address_and_allocation(cpu, blur):
    text = kernel(STENCIL.format(blur), before='.file 1 "stencil.cu"')
    fault = fault_of(cpu, text, (16, 4), grid=300, words=64 * 200 + 36)
    start, line = fault.address - 4 * (64 * 200 + 36), line_of(text, "ld.global")
    assert (fault.kind, fault.line, fault.block, fault.thread) == (
        "out-of-bounds",
        line,
        (200, 0, 0),
        (3, 2, 0),
    )
    assert fault.message == (
        f"k, line {line} (stencil.cu:12), block (200, 0, 0), thread (3, 2, 0): out-of-bounds "
        f"read of 4 bytes at {fault.address:#x} in global memory, 0 bytes past the end of "
        f"the 51344-byte allocation at {start:#x} (out)"
    )


SHARED = ".shared .align 16 .b8 s[128]; mov.u32 %r1, s; mad.lo.s32 %r1, %t, 4, %r1;"
LOCAL = ".local .align 16 .b8 l[16]; mov.u64 %rd1, l;"
BAD = {
    "before": ("st.global.u32 [%mine+-8], 1;", "out-of-bounds", 0, "write of 4 bytes .* 8 bytes before"),
    "null": ("mov.u64 %rd1, 0; ld.u8 %r1, [%rd1];", "out-of-bounds", 0, "at 0x0 in global"),
    "far": ("mov.u64 %rd1, -4; atom.add.u32 %r1, [%rd1], 1;", "out-of-bounds", 0, "at 0xfffffffffffffffc"),
    "wrapped": (
        "sub.u32 %r1, %t, 1; mad.wide.u32 %rd1, %r1, 4, %out; ld.global.u32 %r1, [%rd1+4];",
        "out-of-bounds",
        0,
        "read of 4 bytes",
    ),
    "misaligned": ("ld.global.v2.u32 {%r1, %r2}, [%mine];", "misaligned", 1, "read of 8 bytes .* inside"),
    "misaligned together": ("ld.global.u16 %h1, [%mine+1];", "misaligned", 0, "read of 2 bytes"),
    "shared": (
        f"{SHARED} st.shared.u32 [%r1+4], 1;",
        "out-of-bounds",
        31,
        "0x80 in shared memory of 128 bytes",
    ),
    "shared below": (f"{SHARED} ld.shared.u32 %r1, [%r1+-4];", "out-of-bounds", 0, "0xfffffffc in shared"),
    "shared atomic": (f"{SHARED} red.shared.or.b32 [%r1+8], 1;", "out-of-bounds", 30, "in shared memory"),
    "local": (f"{LOCAL} st.local.u32 [%rd1+16], 1;", "out-of-bounds", 0, "in local memory of 16 bytes"),
    "generic local": (
        f"{LOCAL} cvta.local.u64 %rd1, %rd1; mad.wide.u32 %rd1, %t, 4, %rd1; st.u32 [%rd1], 1;",
        "out-of-bounds",
        4,
        "0x10 in local memory",
    ),
    "parameter": ("ld.param.u32 %r1, [out+8];", "out-of-bounds", 0, "in param memory of 8 bytes"),
    "write to parameter": (
        "cvta.param.u64 %rd1, out; st.u32 [%rd1], 1;",
        "out-of-bounds",
        0,
        "write .* in param",
    ),
    "trap": ("setp.gt.u32 %p1, %t, 6; @%p1 trap;", "trap", 7, "trap"),
    "wild call": ("p: .callprototype _ (); call %out, p;", "trap", 0, "trap"),
    "wild branch": ("t: .branchtargets a, a; brx.idx %t, t; a:", "trap", 2, "trap"),
    "recursion": ("call forever;", "stack", 0, "overflowed"),
    "alloca": ("mov.u64 %rd1, -8; alloca.u64 %rd1, %rd1;", "stack", 0, "overflowed"),
    "free": ("call free, (%out);", "out-of-bounds", 0, "which malloc did not return"),
    "printf": ("call (%r1), vprintf, (64, 0);", "out-of-bounds", 0, "string at 0x40"),
}
CALLEES = """.func forever() { call forever; call forever; }
.extern .func free(.param .b64 p);
.extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);"""


@pytest.mark.parametrize("case", BAD)
def test_a_bad_kernel_faults(cpu, case):
    body, kind, thread, words = BAD[case]
    fault = fault_of(cpu, kernel(body, before=CALLEES))
    assert (fault.kind, fault.thread) == (kind, (thread, 0, 0))
    with pytest.raises(KernelFault, match=words):
        raise fault


@pytest.mark.parametrize("space", ["global", "shared"])
def test_a_vector_may_reach_past_the_end_with_elements_that_nothing_reads(cpu, space):
    """NVIDIA's compiler loads three aligned words as four."""

    def text(last):
        body = f"""mov.u64 %rd0, {"s" if space == "shared" else "%out"}; st.{space}.u32 [%rd0+24], 7;
            ld.{space}.v4.u32 {{%r0, %r1, %r2, %r3}}, [%rd0+16]; st.global.u32 [%out], {last};"""
        return kernel(body, before=".shared .align 16 .b8 s[28];")

    assert run(cpu, text("%r2"), words=7)[0] == 7
    assert fault_of(cpu, text("%r3"), words=7).kind == "out-of-bounds"


def test_a_deadlock_says_where_each_warp_stands(cpu):
    text = kernel("setp.lt.u32 %p1, %t, 72;\n@%p1 bar.sync 1;\n@!%p1 barrier.sync 2;")
    fault, first = fault_of(cpu, text, 128), line_of(text, "bar.sync 1")
    assert fault.kind == "deadlock"
    assert fault.message == (
        "k: no warp can go on; in block (0, 0, 0): "
        f"warps 0, 1, 2 (lanes 0x000000ff) at barrier 1, line {first}; "
        f"warps 2 (lanes 0xffffff00), 3 at barrier 2, line {first + 1}"
    )


@pytest.mark.parametrize("work", ["", "ld.volatile.global.u32 %r1, [%out];", "bar.sync 0;"])
def test_an_endless_loop_times_out(cpu, work):
    text = kernel(f"again: {work} bra again;")
    fault = fault_of(cpu, text, 64, grid=5, timeout=0.05)
    assert (fault.kind, fault.line) == ("timeout", line_of(text, "again"))
    assert "still running after 0.05 s" in fault.message and f"line {fault.line}" in fault.message


def test_an_endless_grid_times_out(cpu):
    assert fault_of(cpu, kernel(""), grid=(1 << 30, 60000, 60000), timeout=0.05).kind == "timeout"


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (Launch((1, 1, 1), (33, 32, 1), bytes(8)), "a block cannot be"),
        (Launch((1, 0, 1), (1, 1, 1), bytes(8)), "a grid cannot be"),
        (Launch((1, 1, 1), (1, 1, 1), bytes(4)), "takes 8 bytes of parameters"),
        (Launch((1 << 20, 1, 1), (1, 1, 1), bytes(8), cooperative=True), "cooperative"),
    ],
)
def test_an_impossible_launch_is_refused(cpu, launch, words):
    with pytest.raises(DeviceError, match=words):
        cpu.load(Program(kernel(""))).launch("k", launch)


def test_too_much_shared_memory_is_a_blocker(cpu):
    with pytest.raises(Untranslated, match="of shared memory"):
        cpu.load(Program(kernel(""))).launch(
            "k", Launch((1, 1, 1), (1, 1, 1), bytes(8), shared_bytes=1 << 20)
        )


def test_a_block_outside_the_cluster_is_out_of_bounds(cpu):
    body = "mov.u32 %r1, word; mapa.shared::cluster.u32 %r1, %r1, 2; st.shared::cluster.u32 [%r1], %t;"
    with pytest.raises(KernelFault, match="out-of-bounds write"):
        run(cpu, kernel(body, before=".shared .u32 word;"), grid=2, cluster=(2, 1, 1))


def test_a_bad_kernel_leaves_its_neighbour_alone(cpu):
    loaded = Loaded(
        cpu, kernel("st.global.u32 [%mine], 7;", before=".entry bad() { tcgen05.wait::ld.sync.aligned; }")
    )
    with pytest.raises(Untranslated, match="line 4: unsupported instruction tcgen05"):
        loaded.module.prepare("bad")
    loaded("k", 1, 2, out := np.zeros(2, np.uint32))
    assert out.tolist() == [7, 7]
