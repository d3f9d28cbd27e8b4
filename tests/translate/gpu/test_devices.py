"""The same behaviour on every GPU device that this machine has."""

import mmap
import multiprocessing
import struct
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from tests.translate.gpu.waves import on_the_host
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import ArrayShape, Launch, Program, Texture
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.gpu import batches
from zluda_trace.translate.errors import DeviceError, KernelFault

BASE = 0x7A12_3400_0000
POOL = 0x3_0200_0000
"""Where NVIDIA's driver starts its memory pools."""
MIB = 1 << 20
RESERVE = ((BASE, 64 * MIB), (POOL, MIB))
CHOICES = [
    pytest.param(DeviceChoice("cuda", reserve=RESERVE), marks=pytest.mark.cuda, id="cuda"),
    pytest.param(DeviceChoice("cuda", translate=True, reserve=RESERVE), marks=pytest.mark.cuda, id="nvptx"),
    pytest.param(DeviceChoice("hip", reserve=RESERVE), marks=pytest.mark.hip, id="hip"),
    pytest.param(DeviceChoice("intel", reserve=RESERVE), marks=pytest.mark.intel, id="intel"),
]


class Bench:
    """A device with kernels.cu loaded, which unmaps what a test has mapped."""

    def __init__(self, device, ptx, **program):
        self.device = device
        self.ptx = ptx
        self.module = device.load(Program(ptx, **program))
        self.mapped = []

    def put(self, values, dtype=np.int32, address=None):
        data = np.asarray(values, dtype).tobytes()
        self.mapped.append(self.device.map(len(data), address))
        self.device.write(self.mapped[-1], data)
        return self.mapped[-1]

    def get(self, address, count, dtype=np.int32):
        return np.frombuffer(self.device.read(address, count * np.dtype(dtype).itemsize), dtype).tolist()

    def run(self, kernel, layout, *arguments, grid=1, block=1, timeout=120, **options):
        shapes = [shape if isinstance(shape, tuple) else (shape, 1, 1) for shape in (grid, block)]
        launch = Launch(*shapes, struct.pack(layout, *arguments), timeout=timeout, **options)
        return self.module.launch(kernel, launch)

    def close(self):
        self.module.unload()
        for address in self.mapped:
            self.device.unmap(address)


@pytest.fixture(scope="module", params=[*CHOICES, "gfx1100", "gfx942"])
def device(request):
    """For the name of an AMD GPU, that target's IR runs on the host."""
    choice = request.param
    with on_the_host(choice) if isinstance(choice, str) else closing(open_device(choice)) as device:
        yield device


@pytest.fixture
def bench(device, kernels_ptx):
    bench = Bench(device, kernels_ptx.read_text())
    yield bench
    bench.close()


def test_saxpy(bench):
    x, y = bench.put(range(1000), np.float32), bench.put([1] * 1001, np.float32)
    outcome = bench.run("saxpy", "QQfi", y, x, 0.5, 1000, grid=4, block=256)
    assert bench.get(y, 1001, np.float32) == [1 + i / 2 for i in range(1000)] + [1]
    assert outcome.seconds > 0


def test_pointers_in_memory_keep_their_recorded_addresses(bench):
    places = [BASE, BASE + 512, BASE + 40 * MIB, POOL]
    for place, following, value in zip(places, [*places[1:], 0], [1, 20, 300, 4000], strict=True):
        bench.put([following, value], np.uint64, place)
    total = bench.put([0])
    bench.run("walk", "QQ", total, BASE)
    assert bench.get(total, 1) == [4321]


def test_a_reused_address_reads_as_zeros_and_spares_its_neighbour(bench):
    neighbour = bench.put([5] * 128, address=BASE)
    device = bench.device
    for size in (512, 5 * MIB, 512):
        assert device.map(size, BASE + 512) == BASE + 512
        assert device.read(BASE + 512, size) == bytes(size)
        device.fill(BASE + 512, b"\xff", size)
        device.unmap(BASE + 512)
    assert bench.get(neighbour, 128) == [5] * 128


def test_one_access_crosses_mappings_that_touch(bench):
    edge = BASE + 2 * MIB
    bench.put([1] * 64, np.float32, edge - 256)
    bench.put([2] * 64, np.float32, edge)
    bench.run("saxpy", "QQfi", edge - 256, edge - 256, 1.0, 128, block=128)
    assert bench.get(edge - 8, 4, np.float32) == [2, 2, 4, 4]
    bench.device.copy(edge - 4, edge - 8, 12)
    assert bench.get(edge - 8, 4, np.float32) == [2, 2, 2, 4]


def test_what_is_not_mapped_is_refused(bench):
    address = bench.put([0], address=BASE)
    with pytest.raises(DeviceError, match="not mapped"):
        bench.device.read(address, 5)
    with pytest.raises(DeviceError, match="overlap"):
        bench.device.map(16, address - 14)


@pytest.mark.parametrize("place", ["anywhere", "recorded", "its own"])
def test_kernels_work_on_host_memory(bench, place):
    host = memoryview(mmap.mmap(-1, 4096))
    values = np.frombuffer(host, np.float32)
    wanted = {"anywhere": None, "recorded": BASE, "its own": values.ctypes.data}[place]
    address = bench.device.map(4096, wanted, host=host)
    bench.mapped.append(address)
    for start in (1, 5):
        values[:] = start
        bench.run("saxpy", "QQfi", address, address, 2.0, 2, block=32)
        assert values[:3].tolist() == [3 * start, 3 * start, start]


def test_variables_that_the_module_maps(bench):
    out = bench.put([0])
    bench.run("count", "Q", out)
    assert bench.get(bench.module.variable("counter").address, 1) == bench.get(out, 1) == [12]
    bench.device.write(bench.module.variable("factors").address + 8, struct.pack("i", 100))
    bench.run("count", "Q", out)
    bench.run("follow", "Q", out)
    assert bench.get(out, 1) == [112]
    assert bench.module.variable("absent") is None


def test_variables_at_recorded_addresses(bench):
    places = {"counter": bench.put([40], address=BASE), "to_counter": bench.put([BASE], np.uint64, BASE + 8)}
    recorded = Bench(bench.device, bench.ptx, variables=places)
    counted, followed = bench.put([0]), bench.put([0])
    recorded.run("count", "Q", counted)
    recorded.run("follow", "Q", followed)
    assert recorded.module.variable("counter") == (BASE, 4)
    recorded.close()
    assert bench.get(BASE, 1) == bench.get(counted, 1) == bench.get(followed, 1) == [45]


def test_three_dimensions(bench):
    out = bench.put([0] * 12 * 60)
    bench.run("position", "Q", out, grid=(2, 3, 2), block=(5, 4, 3))
    assert bench.get(out, 12 * 60) == [block << 16 | thread for block in range(12) for thread in range(60)]


@pytest.mark.parametrize("beyond", [False, True])
def test_nearly_all_of_shared_memory_or_more(bench, beyond):
    own = bench.device.info.max_shared_bytes
    if beyond and bench.device.info.runs_binaries:
        pytest.skip("only our compiler's code can have more than the device")
    count = (227 << 10 if beyond else min(own, 200 << 10) - 1024) // 4
    data = bench.put(range(count))
    bench.run("reverse", "Qi", data, count, block=256, shared_bytes=count * 4)
    assert bench.get(data, count) == list(reversed(range(count)))


def test_warps_are_32_wide(bench):
    sums, ballots = bench.put([0] * 64), bench.put([0] * 64)
    bench.run("scan_and_ballot", "QQ", sums, ballots, block=64)
    assert bench.get(sums, 64) == [sum(range(t & 32, t + 1)) for t in range(64)]
    assert bench.get(ballots, 64, np.uint32) == [0x49249249] * 32 + [0x92492492] * 32


def test_threads_that_exit_do_not_hold_up_a_barrier(bench):
    out = bench.put([0] * 70)
    bench.run("leave_early", "Q", out, block=96)
    assert bench.get(out, 70) == [35069 - t for t in range(70)]


def test_named_barriers(bench):
    out = bench.put([0] * 96)
    bench.run("hand_over", "Q", out, block=128)
    assert bench.get(out, 96) == [turn * 100 + 31 - lane for turn in range(3) for lane in range(32)]


def test_a_spin_lock_inside_a_warp(bench):
    lock, total = bench.put([0]), bench.put([0])
    bench.run("take_turns", "QQ", lock, total, block=32)
    assert bench.get(total, 1) == [32]


@pytest.mark.parametrize("device", CHOICES, indirect=True)  # It is the hardware's accesses that could tear.
def test_a_vector_between_blocks_is_never_torn(bench):
    torn, pairs = bench.put([0]), bench.put([-1] * 64, np.int64)
    bench.run("whole_vectors", "QQi", torn, pairs, 20_000, grid=4, block=32)
    assert (bench.get(torn, 1), bench.get(pairs, 64, np.int64)) == ([0], [19_999] * 64)


def test_our_code_fits_a_block_of_any_size(bench):
    for threads in [32] if bench.device.info.runs_binaries else [32, 700, 1024, 32]:
        data = bench.put([*range(96), *[0] * threads])
        bench.run("many_values", "Q", data, block=threads)
        assert set(bench.get(data + 384, threads, np.uint32)) == {sum(n * 3**n for n in range(96)) % 2**32}


def test_generic_pointers_reach_every_space_in_one_access(bench):
    out = bench.put([0] * 32)
    bench.run("any_space", "Q", out, block=32)
    assert bench.get(out, 32) == [(11020, 1120, 1021)[t % 3] for t in range(32)]


def test_recursion(bench):
    out = bench.put([0] * 10)
    if bench.device.info.backend == "intel":
        with pytest.raises(Untranslated, match="no recursion"):
            bench.run("recurse", "Q", out, block=10)
    else:
        bench.run("recurse", "Q", out, block=10)
        assert bench.get(out, 10) == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]


def test_indirect_calls(bench):
    out = bench.put([0] * 6)
    bench.run("dispatch", "Q", out, block=6)
    assert bench.get(out, 6) == [0, -1, 4, -3, 8, -5]


def test_device_malloc(bench):
    out = bench.put([0] * 40)
    bench.run("use_heap", "Q", out, block=40)
    assert bench.get(out, 40) == list(range(9, 49))


def test_printf_is_captured(bench, capfd):
    assert bench.run("greet", "i", 3, block=2).printed == b"thread 3 0.75\n" * 2
    assert bench.run("greet", "i", 4).printed == b"thread 4 1.00\n"
    assert "thread" not in capfd.readouterr().out


def test_grid_wide_sync(bench):
    data = bench.put([0] * 4)
    if bench.device.info.backend == "intel":
        with pytest.raises(Untranslated, match="2 blocks must run at once"):
            bench.run("whole_grid", "Q", data, grid=2, block=32, cooperative=True)
    else:
        bench.run("whole_grid", "Q", data, grid=2, block=32, cooperative=True)
        assert bench.get(data, 4) == [1, 2, 2, 1]


def test_blocks_of_a_cluster_share_their_memory(bench, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_ROWS", 4)
    out = bench.put([0] * 96)
    bench.run("cluster_exchange", "Q", out, grid=(3, 4, 1), block=8, cluster=(1, 2, 1))
    y, x, t = np.indices((4, 3, 8)).reshape(3, -1)
    assert bench.get(out, 96) == (10 * ((y ^ 1) * 3 + x) + t + 1000 * (~y & 1) + 10000 * x).tolist()


def test_textures_and_surfaces_have_the_recorded_handles(bench):
    device, shape = bench.device, ArrayShape(4, 2, 0, format=0x20, channels=1, flags=2)
    array = device.map_array(shape, 32)
    bench.mapped.append(array)
    device.write(array, np.arange(8, dtype=np.float32).tobytes())
    device.bind_texture(5, Texture("array", array, shape, address_modes=(1, 1, 1), filter_mode=1))
    device.bind_texture(2, Texture("array", array, shape, surface=True))
    out = bench.put([0] * 4)
    bench.run("sample", "QQ", out, 5, block=4)
    assert bench.get(out, 4, np.float32) == [4.5, 5.5, 6.5, 7]
    bench.run("paint", "Q", 2, block=2)
    assert bench.get(array, 8, np.float32) == [0, 1, 2, 3, -1, -1, 6, 7]
    device.bind_texture(5, None)
    device.bind_texture(2, None)


def test_a_kernel_that_is_not_there(bench):
    with pytest.raises(Untranslated, match="absent"):
        bench.module.prepare("absent")


def fault_of(choice, ptx, kernel, layout, arguments, timeout):
    bench = Bench(open_device(choice), ptx)
    try:
        bench.run(kernel, layout, *arguments, timeout=timeout)
    except KernelFault as fault:
        bench.device.close()
        return fault.kind, str(fault)
    return None, ""


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize(
    ("kernel", "layout", "arguments", "timeout", "kind", "words"),
    [
        ("insist", "i", [1], 120, "assert", "n == 0"),
        ("give_up", "", [], 120, "trap", ""),
    ],
)
def test_faults(choice, kernels_ptx, kernel, layout, arguments, timeout, kind, words):
    found, message = in_new_process(
        fault_of, choice, kernels_ptx.read_text(), kernel, layout, arguments, timeout
    )
    assert found == kind
    assert words in message


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kernel", "layout", "argument", "timeout", "kind"),
    [
        ("count", "Q", 16, 60, "out-of-bounds"),
        ("dawdle", "q", 500_000_000, 0.02, "timeout"),
    ],
)
def test_faults_that_lose_the_device(kernels_ptx, kernel, layout, argument, timeout, kind):
    arguments = (DeviceChoice("cuda"), kernels_ptx.read_text(), kernel, layout, [argument], timeout)
    assert in_new_process(fault_of, *arguments)[0] == kind


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
