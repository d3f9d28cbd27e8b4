"""A footprint holds every byte that a run writes, and little more."""

import random
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from zluda_trace.common import ptx
from zluda_trace.tracer.api.description import constant, function
from zluda_trace.tracer.footprints.intervals import OPERATIONS, OPPOSITES, TYPES, compared, wrapped
from zluda_trace.tracer.footprints.kernels import KernelFootprint
from zluda_trace.tracer.footprints.libraries import ProductFootprint
from zluda_trace.tracer.footprints.slices import Unbounded
from zluda_trace.tracer.format.records import Kernel
from zluda_trace.tracer.recorder.footprints import Footprints
from zluda_trace.tracer.recorder.protocol import Answer
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device

GRID, BLOCK, SIZE = (3, 1, 1), (64, 1, 1), 1 << 18
BOUNDED = ("guarded", "grid_stride", "long_loop", "rows", "backwards", "transposed", "vectors", "atomics")
BOUNDED += ("wrapping", "loaded_byte", "through_shared")


@pytest.fixture(scope="module")
def module(nvcc, tmp_path_factory):
    built = tmp_path_factory.mktemp("stores") / "stores.ptx"
    subprocess.run(
        [nvcc, "-ptx", "-arch=compute_90", Path(__file__).with_name("stores.cu"), "-o", built], check=True
    )
    return ptx.index(built.read_text())


@pytest.fixture(scope="module")
def device():
    device = open_device(DeviceChoice("cpu"))
    yield device
    device.close()


@pytest.mark.parametrize("name", BOUNDED)
def test_it_holds_what_a_run_writes(module, device, name):
    footprint, loaded = KernelFootprint(module.kernels[name]), device.load(Program(module.text))
    for count, step in ((100, 3), (1000, 7), (20000, 64)):
        memory = device.map(SIZE)
        parameters = struct.pack("<Qii", memory + SIZE // 2, count, step)
        loaded.launch(name, Launch(GRID, BLOCK, parameters))
        written = np.flatnonzero(np.frombuffer(device.read(memory, SIZE), np.uint32))
        inside = np.zeros(SIZE, np.bool_)
        for address, size in footprint.ranges(parameters, GRID + BLOCK):
            assert memory <= address <= memory + SIZE - size
            inside[address - memory :][:size] = True
        assert inside.reshape(-1, 4)[written].all()
        assert inside.sum() <= 4 * (written[-1] - written[0]) + 4096


@pytest.mark.parametrize("name", ["by_a_call", "heap", "tensor_map", "discarding"])
def test_what_is_not_followed_has_no_footprint(module, name):
    with pytest.raises(Unbounded):
        KernelFootprint(module.kernels[name])


@pytest.mark.parametrize("name", ["loaded_pointer", "until_zero"])
def test_an_address_that_memory_decides_has_no_bound(module, name):
    assert (
        KernelFootprint(module.kernels[name]).ranges(struct.pack("<Qii", 1 << 40, 9, 1), GRID + BLOCK) is None
    )


def test_the_mask_has_what_matters(module):
    assert KernelFootprint(module.kernels["guarded"]).mask == b"\xff" * 12 + bytes(4)


def storing(parameters, directives=""):
    """A kernel whose threads each store a byte through its parameter `out`."""
    return ptx.index(
        f""".version 8.0 .target sm_90 .address_size 64
        .entry k({parameters}) {directives} {{
            .reg .b32 %t; .reg .b64 %a, %b;
            ld.param.u64 %a, [out]; mov.u32 %t, %tid.x; cvt.u64.u32 %b, %t; add.u64 %a, %a, %b;
            st.global.u8 [%a], 1; ret;
        }}"""
    ).kernels["k"]


@pytest.mark.parametrize(
    ("offset", "answer"),
    [
        (64, Answer([True, 1], struct.pack("<QQ64x", 1 << 40, 64) + b"\xff" * 8 + bytes(56))),
        (112, Answer()),
    ],
)
def test_there_is_none_if_the_driver_has_moved_an_overaligned_parameter(offset, answer):
    kernel = storing(".param .u32 count, .param .align 64 .b8 out[64]")
    row = Kernel(1, 1, "k", None, [[0, 4], [offset, 64]])
    footprints = Footprints(SimpleNamespace(ptx_that_ran=lambda _: kernel, kernels={1: row}), {})
    assert footprints.answer(bytes(offset) + struct.pack("<Q56x", 1 << 40), False, 1, GRID + BLOCK) == answer


@pytest.mark.parametrize(("threads", "ranges"), [(128, [(1 << 40, 128)]), (1, None)])
def test_there_is_none_if_the_block_is_left_to_the_driver(threads, ranges):
    footprint = KernelFootprint(storing(".param .u64 out", ".reqntid 128"))
    assert footprint.ranges(struct.pack("<Q", 1 << 40), (*GRID, threads, 1, 1)) == ranges


def reference(name, signed, a, b):
    """NumPy's arithmetic on all pairs of bytes. None where the result is not defined."""
    x, y = (side.astype(np.int8 if signed else np.uint8).astype(np.int64) for side in np.meshgrid(a, b))
    count = np.minimum(np.meshgrid(a, b)[1] % (1 << 32), 8)
    if name in ("div", "rem"):
        return (
            None if (y == 0).any() else np.trunc(x / y).astype(np.int64) if name == "div" else np.fmod(x, y)
        )
    comparisons = {"eq": x == y, "ne": x != y, "lt": x < y, "le": x <= y, "gt": x > y, "ge": x >= y}
    return {
        "add": x + y,
        "sub": x - y,
        "mul.lo": x * y,
        "mul.wide": x * y,
        "mul.hi": x * y >> 8,
        "min": np.minimum(x, y),
        "max": np.maximum(x, y),
        "shl": x << count,
        "shr": x >> count,
        "and": x & y,
        "or": x | y,
        "xor": x ^ y,
        **comparisons,
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        *[
            "add",
            "sub",
            "mul.lo",
            "mul.wide",
            "mul.hi",
            "div",
            "rem",
            "min",
            "max",
            "shl",
            "shr",
            "and",
            "or",
            "xor",
        ],
        *OPPOSITES,
    ],
)
def test_an_operation_holds_all_results(name):
    chance, bits = random.Random(name), 16 if name == "mul.wide" else 8

    def interval():
        low = chance.choice(
            [chance.randint(-128, 255), chance.randint(-2, 9), (1 << chance.randrange(8)) - 1, -4]
        )
        return wrapped((low, low + chance.choice([0, 0, 1, 5, 40])), 8)

    for _ in range(200):
        type = TYPES[chance.choice(["u8"] if name in ("and", "or", "xor") else ["u8", "s8"])]
        a, b = interval(), interval()
        results = reference(name, type.signed, *(np.arange(low, high + 1) for low, high in (a, b)))
        ours = (
            compared(name, type, a, b) if name in OPPOSITES else wrapped(OPERATIONS[name](type, a, b), bits)
        )
        assert ours is None or ((results - ours[0]) % (1 << bits) <= ours[1] - ours[0]).all(), (type, a, b)


@pytest.mark.parametrize(
    ("name", "given", "size"),
    [
        ("cublasSgemm_v2", {}, 4 * (2 * 10 + 7)),
        ("cublasZgemmStridedBatched_64", {"strideC": 100, "batchCount": 3}, 16 * (200 + 27)),
        ("cublasGemmEx", {"Ctype": constant("CUDA_R_16BF")}, 2 * 27),
        ("cublasGemmStridedBatchedEx", {"Ctype": constant("CUDA_C_32F"), "batchCount": 1}, 8 * 27),
        ("cublasSgemmStridedBatched", {"strideC": -100, "batchCount": 3}, None),
    ],
)
def test_a_products_result_is_column_major(name, given, size):
    known, given = function(name), {"m": 7, "n": 3, "ldc": 10, "C": 1 << 40} | given
    words = struct.pack(f"<{len(known.params)}q", *(given.get(param.name, 0) for param in known.params))
    assert ProductFootprint.suits(known)
    assert ProductFootprint(known).ranges(words, ()) == (size and [(1 << 40, size)])


@pytest.mark.parametrize(
    "name", ["cublasSgemmBatched", "cublasGemmBatchedEx", "cublasSgemm", "cublasXtSgemm"]
)
def test_other_products_have_none(name):
    assert not ProductFootprint.suits(function(name))
