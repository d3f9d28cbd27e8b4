import ctypes
import mmap
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, kernel, run
from zluda_trace.common import ptx
from zluda_trace.common.cache import FOLDER_VARIABLE
from zluda_trace.translate.device import Launch, Program, Span
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.cpu import kernels
from zluda_trace.translate.devices.cpu.loader import Code
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable, KernelFault
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.targets.cpu import codegen
from zluda_trace.translate.targets.cpu.machine import LEVEL_VARIABLE
from zluda_trace.translate.targets.cpu.target import CpuTarget

INCREMENT = kernel("ld.global.u32 %r1, [%mine]; add.u32 %r1, %r1, %t; st.global.u32 [%mine], %r1;")
T = np.arange(64)


def launch(module, address, threads=32, grid=1, **options):
    return module.launch(
        "k", Launch((grid, 1, 1), (threads, 1, 1), struct.pack("<Q", address), timeout=20, **options)
    )


def test_what_other_compilers_write_runs(device):
    text = (Path(__file__).parents[3] / "common/ptx/dialects.ptx").read_text()
    assert run(device, text, shared_bytes=128).tolist() == np.where(T % 2, 0, 3 * T + 115)[:32].tolist()


def test_a_huge_mapping_costs_only_what_is_touched(cpu):
    start, size = (1 << 47) - (60 << 30), 60 << 30
    assert cpu.map(size, start) == start
    outcome = launch(cpu.load(Program(INCREMENT)), start + size - 128)
    assert outcome.written == [Span(start + size - 4096, 4096)]
    assert cpu.read(start + size - 8, 8) == struct.pack("<2I", 30, 31)
    cpu.unmap(start)


def test_one_access_crosses_between_mappings_and_into_host_memory(cpu):
    start, host = 0x7F12_0000_0000, bytearray(b"\1" * 200)
    cpu.map(70, start)
    cpu.map(58, start + 70, host=memoryview(host)[3:])
    outcome = launch(cpu.load(Program(kernel("atom.global.add.u32 %r1, [%mine], 256;"))), start)
    launch(cpu.load(Program(INCREMENT)), start)
    expected = np.frombuffer(bytes(70) + b"\1" * 58, np.uint32) + 256 + T[:32].astype(np.uint32)
    assert cpu.read(start, 128) == expected.tobytes() and host[3:61] == expected.tobytes()[70:]
    assert outcome.written == [Span(start, 70), Span(start + 70, 58)]
    assert cpu.view(start, 128) is None and cpu.view(start + 70, 58) == host[3:61]
    with pytest.raises(DeviceError, match="is mapped"):
        cpu.map(16, start - 8)
    with pytest.raises(DeviceError, match="not all mapped"):
        cpu.fill(start + 120, b"ab", 5)


def test_copies_and_fills(cpu):
    start = cpu.map(12)
    cpu.fill(start, b"abc", 4)
    cpu.copy(start + 1, start, 8)
    assert cpu.read(start, 12) == b"aabcabcababc"


INDEX = {
    "%t": "mov.u32 %r1, %t;",
    "2 * %t": "shl.b32 %r1, %t, 1;",
    "63 - %t": "sub.u32 %r1, 63, %t;",
    "%t / 16 * 300 + %t % 16": "shr.u32 %r1, %t, 4; and.b32 %r2, %t, 15; mad.lo.u32 %r1, %r1, 300, %r2;",
    "%t * 70": "mul.lo.u32 %r1, %t, 70;",
    "%t ^ 5": "xor.b32 %r1, %t, 5;",
    "%t * %t": "mul.lo.u32 %r1, %t, %t;",
}
PLACES = [T, 2 * T, 63 - T, T // 16 * 300 + T % 16, T * 70, T ^ 5, T * T]
ELEMENTS = {"u8": 1, "u16": 2, "u32": 4, "u64": 8, "v2.u16": 4, "v4.u32": 16, "v2.u64": 16}


@pytest.fixture(scope="module", params=["", "x86-64-v3"], ids=["host", "avx2"])
def any_level(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(LEVEL_VARIABLE, request.param)
        try:
            return open_device(DeviceChoice("cpu"))
        except DeviceUnavailable as error:
            pytest.skip(str(error))


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_pattern_moves_its_own_bytes_and_reports_their_pages(any_level, element):
    size, stretch = ELEMENTS[element], 1 << 17
    value = {"v2": "{%rd4, %rd5}", "v4": "{%rd4, %rd5, %rd6, %rd7}"}.get(element[:2], "%rd4")
    copies = "".join(
        f"""{index} mad.wide.u32 %rd2, %r1, {size}, %rd1; mad.wide.u32 %rd3, %r1, {size}, %out;
        ld.global.{element} {value}, [%rd2]; st.global.{element} [%rd3+{n * stretch}], {value};"""
        for n, index in enumerate(INDEX.values())
    )
    only_some = "mov.u32 %r1, %ctaid.x; and.b32 %r1, %r1, %t; setp.ne.u32 %p1, %r1, 0; @%p1 ret;"
    text = kernel(
        f"ld.param.u64 %rd1, [in]; setp.eq.u32 %p1, %t, 37; @%p1 ret; {only_some}{copies}", ", .param .u64 in"
    )
    source = np.random.default_rng(0).integers(1, 256, (stretch // size, size), np.uint8)
    out = np.zeros((len(PLACES), *source.shape), np.uint8)
    expected = out.copy()
    for n, places in enumerate(PLACES):
        expected[n, places[T != 37]] = source[places[T != 37]]
    written = Loaded(any_level, text)("k", 2, 64, out, source).written
    assert np.array_equal(out, expected)
    pages = [
        (at - written[0].address) >> 12 for span in written for at in range(span.address, sum(span), 4096)
    ]
    assert pages == np.unique(np.flatnonzero(expected) >> 12).tolist()


def test_an_index_that_wraps_in_a_warp_of_two_rows_is_the_same_after_a_branch(cpu):
    body = """ld.param.u32 %r0, [start]; ld.param.u32 %r1, [width]; mov.u32 %r2, %tid.y;
    mad.wide.u32 %mine, %t, 16, %out; mad.wide.u32 %mine, %r2, 256, %mine;
    add.u32 %r0, %r0, %t; cvt.u64.u32 %rd0, %r0; mul.lo.u32 %r2, %r2, %r1; cvt.u64.u32 %rd1, %r2;
    add.u64 %rd0, %rd0, %rd1; xor.b64 %rd2, %rd0, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra END;
    xor.b64 %rd3, %rd0, 1; st.global.v2.u64 [%mine], {%rd2, %rd3}; END: ret;"""
    loaded, out = Loaded(cpu, kernel(body, ", .param .u32 start, .param .u32 width")), np.zeros((32, 2), "u8")
    for start in (5, 0xFFFFFFF8):
        loaded("k", 1, (16, 2), out, start, 100)
        assert out.tolist() == [[(start + x) % 2**32 + y * 100 ^ 1] * 2 for y in range(2) for x in range(16)]


def test_another_schedule_shows_a_race(cpu):
    ticket = (
        "atom.global.add.u32 %r1, [%out+256], 1; st.global.u32 [%mine], %r1; st.global.u32 [%out+260], %t;"
    )
    usual, backwards, shuffled = (
        run(cpu, kernel(ticket), 64, words=66, schedule=s).tolist() for s in range(3)
    )
    assert usual == [*range(64), 64, 32] and backwards == [*range(63, -1, -1), 64, 31]
    assert sorted(shuffled[:64]) == usual[:64] and shuffled not in (usual, backwards)


@pytest.mark.parametrize("space", ["shared", "global"])
def test_warps_leave_a_barrier_together_unless_another_schedule_is_asked_for(cpu, space):
    racy = f"""mov.u64 %rd1, cell; st.{space}.u32 [%rd1], 7; bar.sync 0;
    ld.{space}.u32 %r1, [%rd1]; st.global.u32 [%mine], %r1; st.{space}.u32 [%rd1], 8;"""
    text = kernel(racy, before=f".{space} .u32 cell;")
    assert set(run(cpu, text, 128)) == {7}
    assert set(run(cpu, text, 128, schedule=1)) == {7, 8}


@pytest.mark.parametrize("schedule", [0, 1, 2, 3])
def test_every_schedule_runs_each_block_once(cpu, schedule):
    body = """mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ctaid.y; mov.u32 %r3, %ctaid.z;
    mad.lo.u32 %r2, %r3, 5, %r2; mad.lo.u32 %r1, %r2, 12, %r1;
    mad.wide.u32 %rd1, %r1, 4, %out; red.add.u32 [%rd1], 1;"""
    assert set(run(cpu, kernel(body), 33, grid=(12, 5, 6), words=360, schedule=schedule)) == {33}


def test_a_kernel_can_wait_for_another_thread_s_launch(cpu):
    waiter = """st.volatile.u32 [%out+4], 1;
    again: ld.volatile.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra again;"""
    flags = cpu.map(8)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(launch, cpu.load(Program(kernel(waiter))), flags, grid=8)
        while cpu.read(flags + 4, 1) == b"\0" and not waiting.done():
            pass
        assert not waiting.done()
        launch(cpu.load(Program(kernel("st.u32 [%out], 1;"))), flags)
        assert waiting.result().written == [Span(flags, 8)]


def test_the_caller_s_addresses_for_variables_and_functions_are_used(cpu):
    before = ".global .u32 given; .global .u64 own = given; .func f() { ret; }"
    body = "ld.global.u64 %rd1, [own]; ld.u32 %r1, [%rd1]; mov.u64 %rd2, f; cvt.u32.u64 %r2, %rd2;"
    given, out = cpu.map(4), cpu.map(8)
    cpu.write(given, struct.pack("<I", 77))
    text = kernel(body + "st.v2.u32 [%out], {%r1, %r2};", before=before)
    module = cpu.load(Program(text, variables={"given": given}, functions={"f": 0x88}))
    launch(module, out)
    assert cpu.read(out, 8) == struct.pack("<2I", 77, 0x88)
    own = module.variable("own")
    assert module.variable("given") == Span(given, 4) and module.variable("absent") is None
    module.unload()
    with pytest.raises(DeviceError):
        cpu.read(*own)


def test_hot_code_is_optimised_in_mid_launch_and_cached(monkeypatch, tmp_path):
    cpu = open_device(DeviceChoice("cpu"))
    tiers, compile_object = [], codegen.compile_object
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(codegen, "compile_object", lambda *a: tiers.append(a[2]) or compile_object(*a))
    monkeypatch.setattr(kernels, "_SECONDS_TO_OPTIMISE", (0.001, 0))
    text = kernel("red.add.u32 [%mine], 1;")
    for _ in range(2):
        assert set(run(cpu, text, grid=100_000)) == {100_000}
        assert tiers == [False, True]


GRID_GROUPS = """
.extern .func (.param .b64 r) cudaCGGetIntrinsicHandle(.param .b32 a);
.extern .func (.param .b32 r) NAME(.param .b64 a, .param .b32 b);
"""


@pytest.mark.parametrize("name", ["cudaCGSynchronize", "cudaCGSynchronizeGrid"])
def test_the_device_runtimes_grid_sync(cpu, name):
    """Three times, each thread takes the value of its like in the next block."""
    sync = f"""{{ .param .b64 h; .param .b32 f, s; st.param.b64 [h], %rd0; st.param.b32 [f], 0;
        call.uni (s), {name}, (h, f); }}"""
    body = f"""{{ .param .b64 h; .param .b32 a; st.param.b32 [a], 1;
        call.uni (h), cudaCGGetIntrinsicHandle, (a); ld.param.b64 %rd0, [h]; }}
        mov.u32 %r0, %ctaid.x; mad.lo.u32 %r1, %r0, 40, %t; mad.wide.u32 %rd1, %r1, 4, %out;
        add.u32 %r2, %r1, 40; rem.u32 %r2, %r2, 280; mad.wide.u32 %rd2, %r2, 4, %out;
        {f"st.global.u32 [%rd1], %r1; {sync} ld.global.u32 %r1, [%rd2]; {sync}" * 3}
        st.global.u32 [%rd1], %r1; ret;"""
    text = kernel(body, before=GRID_GROUPS.replace("NAME", name))
    out = run(cpu, text, 40, grid=7, words=280, cooperative=True)
    assert out.tolist() == [(n + 120) % 280 for n in range(280)]
    with pytest.raises(KernelFault, match="trap"):
        run(cpu, text, 40, grid=7, words=280)


def test_code_loads_into_an_address_space_that_is_full_of_holes(cpu):
    """A kernel's code and its constants must not be placed more than 2 GiB apart."""
    libc, page, step = ctypes.CDLL(None), mmap.PAGESIZE, 4 << 30
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

    def reserve(size):
        return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0), size

    plan = prepare(
        ptx.index(kernel("cvt.rn.f32.u32 %f0, %t; sin.approx.f32 %f0, %f0; st.f32 [%mine], %f0;")), "k"
    )
    image = codegen.compile_object(lower(CpuTarget(plan, cpu.machine, (32, 1, 1))), cpu.machine, True)
    Code(image, cpu.machine)
    start, _ = reserve(4 * step)
    fillers = [reserve(page)]
    while fillers[-1][0] > start and len(fillers) < 1 << 20:  # Linux takes the highest hole first.
        fillers.append(reserve(page))
    ours = [*fillers]
    for first in range(start, start + 4 * step, step):
        libc.munmap(first + page, page)
        ours += [(first, page), (first + 2 * page, step - 2 * page)]
    assert Code(image, cpu.machine).entry
    for address, size in ours:
        libc.munmap(address, size)
