"""A program that is linked against CUDA 11's libraries, by their sonames and symbol versions."""

import subprocess
from pathlib import Path

from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.tracer.recorder.hooking import find_functions


def test_its_signatures_and_structures_are_served(cli, tmp_path):
    folder, program = build_stubs().folder, tmp_path / "program"
    libraries = [folder / name for name in ("libcudart.so.11.0", "libcublas.so.11")]
    source = Path(__file__).with_name("programs") / "cuda11.c"
    subprocess.run(["cc", source, *libraries, "-Wl,--allow-shlib-undefined", "-o", program], check=True)
    done = cli("run", "--backend", "cpu", program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_each_served_runtime_is_recorded_with_its_own_signatures():
    assert [find_functions(build_stubs().runtimes[cuda]).cuda for cuda in (11, 12, 13)] == [11, 12, 13]
