import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.preflight.pool import Result, Task, run_all
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.lowering.kernel import lower
from zluda_trace.translate.targets.amdgpu.link import linker
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel, make_target

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
GOOD = ".entry good(.param .u64 p) { .reg .b64 %a; ld.param.u64 %a, [p]; st.global.u32 [%a], 1; ret; }\n"
BAD = ".entry bad() { .reg .b32 %r;\nfrobnicate.b32 %r;\nret; }\n"


@pytest.fixture
def compile_(cli, tmp_path):
    def run(path, arch, *arguments):
        if arch.startswith("gfx"):
            try:
                linker()
            except DeviceUnavailable as error:
                pytest.skip(str(error))
        done = cli("compile", path, "--arch", arch, "-o", tmp_path / "out", "--json", *arguments)
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr

    return run


@pytest.mark.parametrize(
    ("arch", "code", "magic"),
    [("gfx1100", ".hsaco", b"\x7fELF"), ("spirv", ".spv", b"\x03\x02\x23\x07"), ("cpu", ".o", b"\x7fELF")],
)
def test_every_stage_is_left(compile_, kernels_ptx, tmp_path, arch, code, magic):
    status, report = compile_(kernels_ptx, arch, "--kernel", "leave_*")
    (kernel,) = report["kernels"]
    assert (status, kernel["kernel"]) == (0, "leave_early")
    assert kernel["shared_bytes"] >= 96 * 4
    source, before, after, assembly, binary = map(Path, kernel["files"])
    assert source.read_text() == kernels_ptx.read_text()
    assert before.read_text().count("alloca") > after.read_text().count("alloca")
    assert assembly.stat().st_size
    assert binary == tmp_path / "out" / f"leave_early{code}"
    assert binary.read_bytes().startswith(magic)


def test_without_a_linker_there_is_all_but_the_code_object(cli, kernels_ptx, tmp_path):
    arguments = (kernels_ptx, "--arch", "gfx1100", "--kernel", "saxpy", "-o", tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ziglang'] = None")
    done = cli("compile", *arguments, env={"ROCM_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)})
    assert done.returncode == 3
    assert "need a linker" in done.stdout
    assert "v_fmac_f32" in (tmp_path / "saxpy.s").read_text()
    assert not list(tmp_path.glob("*.hsaco"))


def test_nvidias_assembler_takes_all_that_the_nvptx_target_writes(nvcc, kernels_ptx, tmp_path):
    module = Source(kernels_ptx.read_text()).module
    for name in module.kernels:
        (tmp_path / f"{name}.ptx").write_bytes(compile_kernel(module, name, "sm_90").code)
    subprocess.run([nvcc, "-arch=sm_90", "-cubin", *tmp_path.glob("*.ptx")], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("*.cubin"))) == len(module.kernels)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("access", ["volatile.global.u8", "relaxed.sys.global.u32", "relaxed.gpu.global.u32"])
def test_a_polled_word_keeps_its_kind_of_access_through_nvptx(access, exact):
    body = f"ld.param.u64 %a, [p]; ld.{access} %r, [%a]; st.{access} [%a+8], %r;"
    text = f"{HEAD}.entry k(.param .u64 p) {{ .reg .b64 %a; .reg .b32 %r; {body} ret; }}"
    code = compile_kernel(Source(text).module, "k", "sm_90", exact=exact).code.decode()
    assert re.findall(r"(?:ld|st)\.(\S+)\.global", code) == 2 * [access.partition(".global")[0]]


def test_a_bad_kernel_costs_only_itself(compile_, nvcc, tmp_path):
    (tmp_path / "two.ptx").write_text(HEAD + GOOD + BAD)
    status, report = compile_(tmp_path / "two.ptx", "sm_80")
    good, bad = report["kernels"]
    assert (status, good["compiled"], bad["compiled"]) == (3, True, False)
    assert [(blocker["line"], blocker["text"]) for blocker in bad["blockers"]] == [(6, "frobnicate.b32 %r;")]


def test_a_fatbin_without_ptx_is_named(compile_, nvcc, tmp_path):
    (tmp_path / "good.ptx").write_text(HEAD + GOOD)
    command = [nvcc, "-fatbin", "-gencode=arch=compute_80,code=sm_80", "good.ptx", "-o", "good.fatbin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    status, report = compile_(tmp_path / "good.fatbin", "spirv")
    assert status == 3
    assert "only machine code for sm_80" in report["kernels"][0]["blockers"][0]["reason"]


@pytest.mark.parametrize(
    ("arch", "pattern", "words"),
    [("sm_13", "*", "unknown architecture 'sm_13'"), ("sm_90", "absent*", "no kernel that matches")],
)
def test_bad_usage(compile_, kernels_ptx, arch, pattern, words):
    status, complaint = compile_(kernels_ptx, arch, "--kernel", pattern)
    assert (status, complaint.count("\n")) == (2, 1)
    assert words in complaint


@pytest.mark.parametrize(
    ("arch", "body", "words"),
    [
        ("gfx1100", ".shared .b8 a[270000]; st.shared.u8 [a], 1;", "270000 bytes of shared memory"),
        ("gfx942", ".local .b8 a[400000]; st.local.u8 [a], 1;", "400000 bytes of local memory"),
        ("gfx1201", ".reg .b128 %w; atom.global.exch.b128 %w, [0], %w;", "no atomic operations on 128 bits"),
        ("spirv", ".reg .b64 %t; alloca.u64 %t, 16;", "alloca is not supported"),
    ],
)
def test_what_a_target_lacks_is_refused_before_llvm_sees_it(arch, body, words):
    with pytest.raises(Untranslated, match=words):
        compile_kernel(Source(f"{HEAD}.entry k() {{ {body} ret; }}").module, "k", arch)


def assembly(kernel, arch):
    stages = {}
    with suppress(Untranslated):  # The assembly comes before linking.
        compile_kernel(Source(HEAD + kernel).module, "k", arch, stages)
    return (stages.get(".s") or stages[".out.ptx"]).decode()


@pytest.mark.parametrize("how", ["relaxed.gpu", "volatile", "cg"])
@pytest.mark.parametrize(
    ("arch", "load", "store"),
    [
        ("gfx1030", r"global_load_dwordx4 .* glc dlc", "global_store_dwordx4"),
        ("gfx1100", r"global_load_b128 .* glc", "global_store_b128"),
        ("gfx1201", r"global_load_b128 .* scope:SCOPE_SYS", r"global_store_b128 .* scope:SCOPE_SYS"),
        ("gfx942", r"global_load_dwordx4 .* sc1", r"global_store_dwordx4 .* sc1"),
        ("sm_90", r"ld\.volatile\.global\.v4", r"st\.volatile\.global\.v4"),
    ],
)
def test_a_vector_between_blocks_is_one_access_past_the_private_caches(arch, load, store, how):
    body = (
        f".reg .b64 %a, %x, %y; ld.param.u64 %a, [p]; ld.{how}.global.v2.u64 {{%x, %y}}, [%a];"
        f"st.{how}.global.v2.u64 [%a+16], {{%y, %x}}; ret;"
    )
    text = assembly(f".entry k(.param .u64 p) {{ {body} }}", arch)
    assert re.search(load, text)
    assert re.search(store, text)


def test_the_code_does_not_depend_on_what_was_compiled_before():
    body = ".reg .b32 %r; ld.global.cs.L2::64B.s8 %r, [b]; st.global.u32 [a], %r; st.global.wb.s8 [b], %r;"
    module = Source(f"{HEAD}.global .u32 a, b; .entry k() {{ {body} }}").module
    first, again = (make_target(module, "k", "gfx1100") for _ in range(2))
    assert first.plan.symbols == again.plan.symbols
    assert lower(first) == lower(again)


def test_a_matrix_product_costs_a_few_lines_however_often_it_is_used():
    def lines(count):
        step = (
            "ldmatrix.sync.aligned.m8n8.x2.b16 {%r0, %r1}, [%a];"
            "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r2, %r3}, {%r0, %r1}, {%r1}, {%r2, %r3};"
        )
        body = f".reg .b64 %a; .reg .b32 %r<4>; .shared .b32 s[64]; cvta.shared.u64 %a, s; {step * count}"
        module = Source(f"{HEAD}.entry k() {{ {body} st.shared.b32 [s], %r2; ret; }}").module
        return lower(make_target(module, "k", "gfx1100")).count("\n")

    assert (lines(110) - lines(10)) / 100 < 50


def dies_on_one(task, arch):
    if task.kernel == "fatal":
        os.write(2, b"LLVM ERROR: cannot select\n")
        os.kill(os.getpid(), signal.SIGKILL)
    return Result(task)


def test_the_compilers_death_costs_one_kernel():
    tasks = [Task(Path("unused"), name) for name in ("before", "fatal", "after")]
    before, fatal, after = run_all(dies_on_one, tasks, "cpu", lambda done, total: None)
    assert (before.blockers, after.blockers) == ((), ())
    assert "LLVM ERROR: cannot select" in str(fatal.blockers[0])
