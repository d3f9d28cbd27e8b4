"""`run`: how a program finds our libraries, and how its processes and threads are served."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from zluda_trace.common.cache import native_folder
from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Call

SUM = "999000\n"
"""Twice the sum of 0 to 999."""


@pytest.fixture(scope="module")
def built(nvcc, tmp_path_factory):
    """The scenes, linked in each way. Beside them, a file named as the runtime is, which cannot be loaded."""
    folder = tmp_path_factory.mktemp("scenes")
    runtime = build_stubs().runtimes[13]
    for step in (
        [nvcc, "-Xcompiler", "-fPIC", "-c", Path(__file__).with_name("scenes.cu")],
        [nvcc, "scenes.o", "-o", "static"],
        [nvcc, "-shared", "scenes.o", "-o", "libscenes.so"],
        ["strip", "static", "-o", "stripped"],
        [
            "c++",
            "scenes.o",
            runtime,
            "-o",
            "shared",
            "-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,$ORIGIN",
        ],
    ):
        subprocess.run(step, cwd=folder, check=True, capture_output=True)
    (folder / runtime.name).write_text("the program's own copy")
    return folder


@pytest.fixture
def run(cli, built):
    return partial(cli, "run", "--backend", "cpu", cwd=built, timeout=60)


def outcome(done):
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ("threads", "0\n499500\n999000\n1498500\n"),
        ("forks", f"{SUM}{SUM}-3\n{SUM}"),
        ("registered", "3003\n3003\n3003\n7 cudaSuccess\n"),
        ("registered_while_written", "0 lost, cudaSuccess\n"),
        ("callbacks", "got x\ncudaSuccess\n"),
        ("values", "8 16 0 32 2\n---\ninvalid argument\ncudaErrorInvalidValue\n"),
        (
            "entry_points",
            "cuMemAlloc_v2 0\ncuMemcpyHtoD_v2_ptds 0\ncuCtxCreate_v3 0\ncuCtxCreate_v4 0\n"
            "none 2\nnone 1\n1\n",
        ),
    ],
)
def test_scene(run, scene, expected):
    assert outcome(run("./shared", scene)) == (0, expected, "")


def test_a_static_runtime_in_a_child_process(run):
    done = run("sh", "-c", "PLACE=Oslo ./static managed; exit 7")
    assert outcome(done) == (7, "device says 41\nhost says 41.0 in Oslo\n", "")


def test_libraries_loaded_late_by_absolute_path(run, built):
    script = f"""
import ctypes
version = ctypes.c_int()
ctypes.CDLL("{built}/libcudart.so.13").cudaRuntimeGetVersion(ctypes.byref(version))
print(version.value // 1000, ctypes.CDLL("{built}/libscenes.so").scaled_sum(2))
ctypes.CDLL("/nowhere/libcudart-0a1b2c3d.so.12.4.127").cudaRuntimeGetVersion(ctypes.byref(version))
print(version.value // 1000)
"""
    assert outcome(run(sys.executable, "-c", script)) == (0, f"13 {SUM}12\n", "")


def test_the_served_libraries_can_be_found_as_files_and_linked_against(run, tmp_path):
    source = tmp_path / "main.c"
    source.write_text("int cuInit(int), cudaFree(void *); int main() { return cuInit(0) || cudaFree(0); }")
    script = f"""
import ctypes.util, os, subprocess
print(any(os.path.isfile(folder + "/libcuda.so.1") for folder in os.environ["LD_LIBRARY_PATH"].split(":")))
print(ctypes.util.find_library("cuda"))
print(subprocess.call("cc {source} -o {tmp_path}/main -lcuda -lcudart && {tmp_path}/main", shell=True))
"""
    assert outcome(run(sys.executable, "-c", script)) == (0, "True\nlibcuda.so.1\n0\n", "")


def test_a_python_without_memfd_create(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; del os.memfd_create")
    done = run("./shared", "registered", env={"PYTHONPATH": str(tmp_path)})
    assert outcome(done) == (0, "3003\n3003\n3003\n7 cudaSuccess\n", "")


def test_nothing_is_left_behind(run, tmp_path):
    assert outcome(run("./static", "sum", env={"TMPDIR": str(tmp_path)})) == (0, SUM, "")
    assert not list(tmp_path.iterdir())


def test_a_stripped_static_runtime_is_told_what_to_do(run):
    done = run("./stripped", "sum")
    assert done.stdout.startswith("-")
    assert done.stderr.count("relink with `-cudart shared`") == 1


def test_an_unsupported_call_is_named_once(run):
    done = run("./shared", "unsupported")
    assert done.stdout == "cudaErrorNotSupported\n" * 2
    assert done.stderr.count("cudaGraphicsUnregisterResource") == 1


def test_a_dead_worker_is_a_sticky_error(run):
    done = run("./shared", "dead_worker")
    assert (done.returncode, done.stdout) == (0, f"{SUM}-719\n-719\n")
    assert done.stderr.count("has died") == 1


def test_exit_from_a_signal_handler_inside_a_call(run):
    assert outcome(run("./shared", "interrupted", timeout=25)) == (9, SUM, "")


def test_standard_input_options_and_signals_are_the_programs(run):
    done = run("sh", "-c", 'cat; echo "$0"; kill -TERM $$', "--backend", input="typed\n")
    assert outcome(done) == (128 + signal.SIGTERM, "typed\n--backend\n", "")


def test_our_own_failures(cli):
    missing = cli("run", "--backend", "cpu", "./no-such-program")
    assert missing.returncode == 125
    assert "no-such-program" in missing.stderr
    unknown = cli("run", "--backend", "abacus", "echo", "ran")
    assert (unknown.returncode, unknown.stdout) == (2, "")
    assert "abacus" in unknown.stderr


def test_nvrtc_gives_ptx_for_a_cubin(run, built):
    cc = ["cc", "-s", "-falign-functions=16", Path(__file__).with_name("compiler.c")]
    subprocess.run([*cc, "-DLIBRARY", "-shared", "-fPIC", "-o", "libnvrtc.so"], cwd=built, check=True)
    subprocess.run([*cc, build_stubs().driver, "./libnvrtc.so", "-o", "compiler"], cwd=built, check=True)
    assert outcome(run("./compiler")) == (0, "4 PTX 0\n", "")


def test_a_cold_compile_shows_on_a_terminal_and_is_erased(built, tmp_path):
    (tmp_path / "native").symlink_to(native_folder())
    command = [sys.executable, "-m", "zluda_trace.tui.cli", "run", "--backend", "cpu", "./shared", "sum"]
    environment = os.environ | {"ZLUDA_TRACE_CACHE": str(tmp_path), "TERM": "xterm"}
    screen, terminal = os.openpty()
    subprocess.run(command, cwd=built, env=environment, stderr=terminal, check=True, timeout=60)
    shown = re.findall(r"\x1b\[K([^\x1b]*)", os.read(screen, 1 << 16).decode())
    os.close(screen)
    os.close(terminal)
    assert shown[0].startswith("zluda-trace: compiling kernel 1 (0 s so far): ")
    assert shown[-1] == ""


def test_a_static_math_library_is_served_and_recorded(cli, tmp_path):
    source = Path(__file__).with_name("static_math.c")
    subprocess.run(["cc", "-DLIBRARY", "-c", source], cwd=tmp_path, check=True)
    link = ["cc", source, "static_math.o", build_stubs().runtimes[13], "-Wl,--allow-shlib-undefined"]
    subprocess.run([*link, "-o", "program"], cwd=tmp_path, check=True)
    subprocess.run([*link, "-shared", "-fPIC", "-o", "library.so"], cwd=tmp_path, check=True)
    both = f"./program && {sys.executable} -c 'import ctypes; ctypes.CDLL(\"./library.so\").main()'"
    done = cli("record", "--backend", "cpu", "-o", "t.db", "sh", "-c", both, cwd=tmp_path, timeout=60)
    assert done.stdout.splitlines()[:2] == ["100 25"] * 2, done.stderr
    with Trace(tmp_path / "t.db") as trace:
        assert [trace.function_of(call).name for call in trace.scan(Call)].count("cublasSdot_v2") == 2
