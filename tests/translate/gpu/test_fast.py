"""Code that is not exact: the hardware's matrix units, approximations and flushing, within what PTX
allows."""

import os
import re
from contextlib import closing
from fnmatch import fnmatchcase
from unittest.mock import patch

import numpy as np
import pytest

from tests.conformance import forms, recording, runner
from tests.translate.gpu import random_products
from tests.translate.gpu.conftest import built
from tests.translate.gpu.test_devices import Bench
from tests.translate.gpu.waves import on_the_host
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.targets.amdgpu import target
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel, make_target

SIDE, DEPTH = 32, 64
FAMILIES = ("gfx1100", "gfx1201", "gfx942")
REAL = [
    pytest.param(DeviceChoice("cuda", translate=True, exact=False), marks=pytest.mark.cuda, id="nvptx"),
    pytest.param(DeviceChoice("hip", exact=False), marks=pytest.mark.hip, id="hip"),
]
ONE_OF_EACH = [
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
    "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16",
    "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32",
    "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32",
    "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32",
    "mma.sync.aligned.m8n8k16.row.col.satfinite.s32.s8.s8.s32",
    "wmma.mma.sync.aligned.row.col.m8n32k16.f32.bf16.bf16.f32",
]
SLOW_KERNELS = ("wmma_plain", "wmma_tall", "wmma_wide", "mma_halves", "mma_touched")
HEAD = ".version 8.0 .target sm_80 .address_size 64"


@pytest.fixture(scope="module")
def matrices(nvcc, tmp_path_factory):
    return built(nvcc, "matrices.cu", tmp_path_factory).read_text()


def opened(choice):
    return on_the_host(choice, exact=False) if isinstance(choice, str) else closing(open_device(choice))


@pytest.fixture(scope="module", params=[*REAL, *FAMILIES])
def device(request):
    with opened(request.param) as found:
        yield found


def assembly_of(text, kernel, arch):
    stages = {}
    with patch.multiple(target, link=lambda code, arch: code, read_figures=lambda code: {}):
        compile_kernel(Source(text).module, kernel, arch, stages, exact=False)
    return (stages.get(".s") or stages[".out.ptx"]).decode()


def assert_conforms(device, family, globs, cases=64):
    chosen = [f for f in forms.family(family) if any(fnmatchcase(f.name, glob) for glob in globs)]
    judgements = list(
        runner.check(device, chosen, recording.load(recording.FOLDER / f"{family}.xz")[1], cases)
    )
    assert len(judgements) == len(chosen) >= len(globs)
    assert [str(each) for each in judgements if each.verdict != "match"] == []


def test_products_give_what_nvidias_hardware_gave(device):
    assert_conforms(device, "matrix", ONE_OF_EACH)


@pytest.mark.parametrize("device", ["gfx90a"], indirect=True)
def test_the_small_mfma_of_tf32_does_too(device):
    assert_conforms(device, "matrix", ["mma.sync.aligned.m16n8k4.*.tf32.*"])


def test_the_bound_on_sums_refuses_one_that_is_off_by_a_thousandth():
    (form,) = (each for each in forms.family("matrix") if each.name == ONE_OF_EACH[0])
    entry = recording.load(recording.FOLDER / "matrix.xz")[1][form.name]
    for factor, verdict in ((1 + 2**-23, "match"), (1.001, "mismatch")):
        results = [(column[:32].view("f4") * np.float32(factor)).view("u4") for column in entry.results]
        assert runner.judge(form, results, entry, exact=False, fast=True).verdict == verdict


@pytest.mark.parametrize("device", [*REAL, "gfx1201"], indirect=True)
def test_approximations_keep_their_bounds(device):
    assert_conforms(device, "approximate", ["sin.*", "cos.*", "*.f64"], cases=512)


@pytest.mark.parametrize(
    "kernel",
    [
        *("wmma_turned", "wmma_apart", "mma_bytes"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_KERNELS),
    ],
)
def test_whole_products(device, matrices, kernel):
    """With three warps, the second wave of 64 is half empty."""
    a, b = np.random.default_rng(0).integers(-5, 6, (2, SIDE, DEPTH))
    with closing(Bench(device, matrices)) as bench:
        for warps in (2, 3):
            depths = [DEPTH - 16 * warp * (kernel == "wmma_apart") for warp in range(warps)]
            expected = np.stack([a[:, :k] @ b[:, :k].T + warp for warp, k in enumerate(depths)])
            if kernel == "mma_touched":
                expected += np.arange(SIDE)[:, None] % 16 * (DEPTH // 16)
            out = bench.put(np.zeros_like(expected))
            bench.run(kernel, "3Qi", bench.put(a), bench.put(b), out, DEPTH, block=(16 * warps, 2, 1))
            assert bench.get(out, expected.size) == expected.ravel().tolist()


def test_random_programs(device):
    """`RANDOM_PROGRAMS=0:200` picks more."""
    for seed in range(*map(int, os.environ.get("RANDOM_PROGRAMS", "0:2").split(":"))):
        program = random_products.Program(seed)
        expected = program.expected()
        with closing(Bench(device, program.text)) as bench:
            out = bench.put([0] * len(expected))
            bench.run("k", "QI", out, random_products.TURNS, block=random_products.THREADS)
            assert bench.get(out, len(expected)) == expected, f"seed {seed}"


def hot_block(assembly):
    return max(
        re.split(r"\n\.LBB|s_cbranch", assembly), key=lambda block: len(re.findall("v_wmma|v_mfma", block))
    )


@pytest.mark.parametrize(
    ("kernel", "arch", "instruction", "count", "exchanges"),
    [
        ("wmma_plain", "gfx1100", "v_wmma_f32_16x16x16_f16", 4, 0),
        ("wmma_plain", "gfx942", "v_mfma_f32_16x16x16_f16", 8, 0),
        ("mma_halves", "gfx1201", "v_wmma_f32_16x16x16_f16", 4, 1),  # That one is B's address.
    ],
)
def test_a_loop_of_products_exchanges_no_elements(matrices, kernel, arch, instruction, count, exchanges):
    block = hot_block(assembly_of(matrices, kernel, arch))
    assert (block.count(instruction), block.count("ds_bpermute")) == (count, exchanges)
    assert "saveexec" not in block


def test_an_mfma_that_one_warp_may_run_alone_spares_the_others_registers(matrices):
    block = hot_block(assembly_of(matrices, "wmma_apart", "gfx942"))
    whole_wave = "".join(re.findall(r"s_or_saveexec_b64 \S+, -1(.*?)s_mov_b64 exec", block, re.S))
    assert whole_wave.count("v_mfma") == block.count("v_mfma") == 32
    assert "ds_read" not in whole_wave


def test_nvidias_matrix_instructions_stay_as_they_are(matrices):
    for kernel, names in (("wmma_plain", r"wmma\.\w+"), ("mma_halves", r"ldmatrix|mma\.sync")):
        original = re.search(rf"entry {kernel}\(.*?\n}}\n", matrices, re.S)[0]
        assert re.findall(names, assembly_of(matrices, kernel, "sm_90")) == re.findall(names, original) != []


def test_an_older_nvidia_gpu_gets_no_instruction_that_it_may_lack(matrices):
    assert not re.search(r"ldmatrix|mma\.sync", assembly_of(matrices, "mma_bytes", "sm_75"))


def arithmetic(body):
    return f"""{HEAD} .entry k(.param .u64 p) {{
        .reg .b64 %at; .reg .f32 %x, %y, %c, %s; .reg .b32 %t; ld.param.u64 %at, [p];
        mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at; ld.global.f32 %x, [%at];
        {body} st.global.f32 [%at], %y; ret;
    }}"""


@pytest.mark.parametrize(
    ("other", "flushes"),
    [
        ("", True),
        ("cvt.rn.f32.s32 %c, %t; add.ftz.f32 %y, %y, %c;", True),
        ("add.rn.f32 %y, %y, %x;", False),
        ("add.rz.ftz.f32 %y, %y, %x;", False),
        ("cvt.rpi.f32.f32 %y, %y;", False),
    ],
)
def test_the_hardware_flushes_only_if_no_instruction_needs_subnormals(other, flushes):
    assembly = assembly_of(arithmetic(f"mul.ftz.f32 %y, %x, %x; {other}"), "k", "gfx1100")
    assert f".amdhsa_float_denorm_mode_32 {0 if flushes else 3}" in assembly
    assert ("v_cndmask" in assembly) != flushes


@pytest.mark.parametrize("device", [*REAL, "gfx1100"], indirect=True)
def test_the_rounding_in_expf_is_exact_without_doubles(device):
    text = arithmetic("cvt.sat.f32.f32 %s, %x; mov.f32 %c, 0f4B400001; fma.rm.f32 %y, %s, 0f437C0000, %c;")
    steps = np.arange(-2, 254, dtype=np.float32) / np.float32(252)
    x = np.concatenate([np.nextafter(steps, np.float32(side)) for side in (-9, 9)] + [steps, [np.nan, 1e-45]])
    x = x.astype(np.float32)
    with closing(Bench(device, text)) as bench:
        bench.run("k", "Q", at := bench.put(x, np.float32), block=len(x))
        expected = 12582913 + np.floor(np.nan_to_num(x).clip(0, 1).astype(np.float64) * 252)
        assert bench.get(at, len(x), np.float32) == expected.tolist()
    assert "f64" not in assembly_of(text, "k", "gfx1100")


def test_the_bits_of_a_saturated_integer_are_not_taken_for_a_fraction():
    text = arithmetic(".reg .b32 %i; cvt.rzi.sat.s32.f32 %i, %x; fma.rm.f32 %y, %i, 0f437C0000, 0f4B400001;")
    plan = make_target(Source(text).module, "k", "gfx1100", exact=False).plan
    assert "fma.rm.f32" in [instruction.name for instruction in plan.routines["k"].instructions]
