"""What nvcc makes of programs.cu, optimised and with -G."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, line_of
from zluda_trace.translate.errors import KernelFault

SOURCE = Path(__file__).with_name("programs.cu")
T = np.arange(128)
LANE = T % 32
FIBONACCI = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144])
COUNTS = np.array([10, 20, 30, 40, 50])


def ballots(predicate, width):
    return np.repeat((predicate.reshape(-1, width) << np.arange(width)).sum(1), width)


def sums(values, width):
    return np.repeat(values.reshape(-1, width).sum(1), width)


EXPECTED = {
    "recursion": FIBONACCI[T % 13],
    "function_pointers": np.choose(T % 3, [2 * T, T * T, -T]),
    "virtual_calls": T * T // (1 + T % 2),
    "generic_pointers": np.choose(T % 3, [2302 + 2 * T, 2201 + 3 * T, 2201 + 5 * T]),
    "globals": np.array([2, 3, 5, 7, 0, 0])[T[:100] % 6] + 5 + 10 * (T[:100] % 3),
    "stack_allocation": T * (T % 7) * (T % 7 + 1) // 2,
    "exit_in_callee": np.where(T % 3, sums(T % 3 != 0, 64), 0),
    "shuffle_on_both_sides": np.where(T % 2, T - 1 + 1000, (T + 1) * 10) + 496 + 8,
    "tiles": np.where(T % 64 // 8 % 3, sums(T, 8), T) + 1000 * ballots(T % 5 == 0, 8),
}


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def text(request, nvcc, tmp_path_factory):
    output = tmp_path_factory.getbasetemp() / f"programs{request.param}.ptx"
    if not output.exists():
        subprocess.run([nvcc, "-arch=sm_90", "-ptx", request.param, SOURCE, "-o", output], check=True)
    return output.read_text()


@pytest.fixture(scope="module")
def run(device, text):
    loaded = Loaded(device, text)

    def launch(name, grid, block, words, *arguments, **options):
        out = np.zeros(words, np.int32)
        loaded(name, grid, block, out, *arguments, **options)
        return out.tolist()

    return launch


@pytest.mark.parametrize("name", EXPECTED)
def test_each_thread(run, name):
    count = len(EXPECTED[name])
    assert run(name, 2, count // 2, count) == EXPECTED[name].tolist()


def test_a_struct_argument_with_a_pointer_in_two_halves(run, device):
    table = device.map(4 * 128)
    device.write(table, (7 * T).astype(np.int32).tobytes())
    packet = struct.pack("<bx5h4xdQ", 3, *COUNTS, 2.0, table)
    assert run("struct_argument", 2, 64, 128, packet) == ((COUNTS[T % 5] + T) * 2 + 3 + 7 * T).tolist()
    assert run("grid_constant", 2, 64, 128, packet) == COUNTS[T % 5].tolist()


def test_a_local_array_indexed_by_lane(run):
    assert run("local_array", 2, 64, 128, 5) == (T % 23 * pow(5, -1, 23) % 23 + T).tolist()


def test_scan_and_ballot_in_two_warps(run):
    out = np.array(run("scan_and_ballot", 2, 64, 256))
    assert out[::2].tolist() == T.reshape(4, 32).cumsum(1).ravel().tolist()
    assert (out[1::2] % (1 << 32)).tolist() == ballots(T % 3 == 0, 32).tolist()


@pytest.mark.parametrize("schedule", [0, 1])
def test_a_lock_that_lanes_of_one_warp_contend_for(run, schedule):
    assert run("spin_lock", 3, 64, 3, schedule=schedule) == [0, sum(range(192)), 16 * 192]


def test_lanes_that_wait_for_later_lanes(run):
    assert run("lanes_in_turn", 1, 40, 41) == [*range(39, -1, -1), 40]


@pytest.mark.parametrize("schedule", [0, 1, 2])
def test_blocks_that_wait_for_earlier_blocks(run, schedule):
    assert run("blocks_in_turn", 100, 32, 100, 1, schedule=schedule) == np.arange(1, 101).cumsum().tolist()


def test_blocks_that_wait_for_later_blocks(run):
    assert run("blocks_in_turn", 40, 32, 40, -1) == np.arange(40, 0, -1).cumsum()[::-1].tolist()


@pytest.mark.parametrize("name", ["relaxed_words", "relaxed_longs", "uncached_longs"])
def test_a_vector_between_blocks_is_never_torn(run, name):
    assert run(name, 4, 1, 4, np.zeros(2, np.int64), 1_000_000) == [0] * 4


@pytest.mark.parametrize("schedule", [0, 1, 2])
def test_blocks_of_a_cluster_share_their_memory(run, schedule):
    y, x, t = np.indices((6, 4, 40)).reshape(3, -1)
    neighbour = (y % 3 * 2 + x % 2 + 1) % 6
    expected = 1000 * (y // 3 * 2 + x // 2) + (6 - neighbour) * t + 100000 * neighbour
    assert run("clusters", (4, 6), 40, 960, cluster=(2, 3, 1), schedule=schedule) == expected.tolist()


def test_grid_wide_sync(run, device, text):
    if device.info.runs_binaries and ", debug" in text:
        pytest.skip(
            "as a plain program built by nvcc 13.0 with -G, this kernel gives wrong values on an H100"
        )
    assert run("grid_sync", 20, 48, 960, cooperative=True) == ((np.arange(960) + 300) % 960 + 3).tolist()


@pytest.mark.parametrize("count", [1, 45, 64])
def test_threads_that_exit_before_a_barrier(run, count):
    assert run("early_exit", 1, 100, 100, count) == [*range(count - 1, -1, -1), *[-1] * (100 - count)]


def test_tiles_wider_than_a_warp(run):
    assert run("wide_tiles", 1, 128, 128) == (T // 64 * 64 + 40).tolist()


def test_named_barriers(run):
    expected = np.where(T // 32 == 1, 10 * (31 - LANE), 0)[:96] + 1000
    assert run("producer_and_consumer", 1, 96, 96) == expected.tolist()


@pytest.mark.parametrize("name", ["bulk_copies", "small_copies"])
def test_asynchronous_copies_with_an_mbarrier(run, name):
    source = np.arange(192, dtype=np.int32) ** 2
    assert run(name, 1, 64, 64, source) == source.reshape(3, 64).sum(0)[::-1].tolist()


def test_printf(device, text):
    out = np.zeros(1, np.int32)
    assert Loaded(device, text)("printing", 2, 32, out).printed == b"33  2.50 text -1099511627776|ff  |z%\n"
    assert out[0] == 6


def test_assert(cpu, text):
    with pytest.raises(KernelFault) as caught:
        Loaded(cpu, text)("asserting", 3, 32, 0)
    place = f"{SOURCE}:{line_of(SOURCE.read_text(), 'assert(THREAD')}: void asserting(int *)"
    assert (
        caught.value.message == f"{place}: block: [2,0,0], thread: [6,0,0] Assertion `THREAD != 70` failed."
    )
    assert (caught.value.kind, caught.value.block, caught.value.thread) == ("assert", (2, 0, 0), (6, 0, 0))
