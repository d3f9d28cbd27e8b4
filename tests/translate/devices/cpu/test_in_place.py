"""Races that an H200 won in 40 runs of 40: the warps of a small grid all load before any stores."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, dim3, kernel, run
from zluda_trace.translate.device import Launch, Program

WIDTH = 576


@pytest.fixture(scope="module")
def text(nvcc, tmp_path_factory):
    output = tmp_path_factory.mktemp("in_place") / "in_place.ptx"
    source = Path(__file__).with_name("in_place.cu")
    subprocess.run([nvcc, "-arch=sm_90", "-ptx", source, "-o", output], check=True)
    return output.read_text()


@pytest.fixture(scope="module")
def launch(device, text):
    module = device.load(Program(text))

    def launch(name, grid, block, data, offsets, size):
        """The pointers are `offsets` into one allocation of `data`, which is returned as it is left."""
        address = device.map(data.nbytes)
        device.write(address, data.tobytes())
        params = struct.pack(f"<{len(offsets)}Qi", *(address + 4 * offset for offset in offsets), size)
        module.launch(name, Launch(dim3(grid), dim3(block), params, timeout=20))
        after = np.frombuffer(device.read(address, data.nbytes), np.int32)
        device.unmap(address)
        return after

    return launch


def numbers(count):
    return np.random.default_rng(count).integers(1, 1000, count, np.int32)


@pytest.mark.parametrize("name", ["plain_product", "restricted_product"])
@pytest.mark.parametrize(("out", "vector"), [(0, 0), (0, 192), (192, 0)])
def test_a_product_overwrites_its_vector(launch, name, out, vector):
    rows, matrix = 256, 1024
    data = numbers(matrix + rows * WIDTH)
    after = launch(name, rows, 160, data, (out, vector, matrix), WIDTH)
    expected = data[matrix:].reshape(rows, WIDTH) @ data[vector : vector + WIDTH]
    assert np.array_equal(after[out : out + rows], expected)


FORMULAS = {
    ("copy", 1): lambda x: x,
    ("copy", 200): lambda x: x,
    ("reverse", 0): lambda x: x[::-1],
    ("subtract_first", 0): lambda x: x - x[0],
    ("smooth", 0): lambda x: np.convolve(np.pad(x, 1, "edge"), [1, 1, 1], "valid"),
    ("read_back", 0): lambda x: 2 * (x + 1)[np.arange(len(x)) ^ 32],
}


@pytest.mark.parametrize(("name", "out"), FORMULAS)
@pytest.mark.parametrize(("grid", "block"), [(1, 256), (8, 128)])
def test_threads_overwrite_what_others_read(launch, name, out, grid, block):
    count = grid * block
    data = numbers(count + out)
    after = launch(name, grid, block, data, (out, 0), count)
    assert np.array_equal(after[out:], FORMULAS[name, out](data[:count]))


def test_another_schedule_shows_the_race(cpu, text):
    data = numbers(1024)
    address = cpu.map(data.nbytes)
    cpu.write(address, data.tobytes())
    params = struct.pack("<QQi", address, address, len(data))
    cpu.load(Program(text)).launch("reverse", Launch((8, 1, 1), (128, 1, 1), params, schedule=1))
    assert cpu.read(address, data.nbytes) != data[::-1].tobytes()


def test_a_threads_stores_to_one_place_keep_their_order_however_many(device):
    body = """ld.global.u32 %r1, [%out+256];
        again: add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1; setp.lt.u32 %p1, %r1, 3000; @%p1 bra again;"""
    assert run(device, kernel(body), 64, words=65).tolist() == [3000] * 64 + [0]


def test_a_wait_that_no_analysis_sees_gets_the_store_in_the_end(cpu):
    """Block 1 polls with plain loads, in a function, for what block 0 has stored."""
    look = """.func (.param .b32 seen) look(.param .b64 at) { .reg .b64 %a; .reg .b32 %v;
        ld.param.b64 %a, [at]; ld.global.u32 %v, [%a]; st.param.b32 [seen], %v; ret; }"""
    body = """mov.u32 %r2, %ctaid.x; setp.eq.u32 %p2, %r2, 0; mad.wide.u32 %rd1, %r2, 4, %out;
        again: { .param .b64 a; .param .b32 v; st.param.b64 [a], %out; call (v), look, (a);
        ld.param.b32 %r1, [v]; } setp.eq.and.u32 %p1, %r1, 0, !%p2; @%p1 bra again;
        add.u32 %r1, %r1, 7; st.global.u32 [%rd1], %r1;"""
    assert run(cpu, kernel(body, before=look), 1, grid=2, words=2).tolist() == [7, 14]


def test_blocks_of_a_tiny_grid_that_normalise_one_row_scale_it_once(device):
    """As PyTorch's `embedding` does with `max_norm`, for an index that comes twice. An H100 scaled it once in
    3,000 runs of 3,000. Each block is slow between its two loads, so that another core has time to start."""
    text = kernel(f"""ld.global.f32 %f0, [%out]; mov.u32 %r0, 0;
    SLOW: {"ld.global.u32 %r1, [%out+4];" * 20}
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100; @%p0 bra SLOW;
    ld.global.f32 %f1, [%out]; div.rn.f32 %f1, %f1, %f0; st.global.f32 [%out], %f1;""")
    normalise, found = Loaded(device, text), set()
    for _ in range(500):
        normalise("k", 8, 32, row := np.array([8, 0], "f4"))
        found.add(row[0])
    assert found == {1}
