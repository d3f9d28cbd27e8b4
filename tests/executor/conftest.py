"""Builds the programs in programs/, against our own stubs."""

import functools
import subprocess
from pathlib import Path

import pytest

from zluda_trace.executor.serve.build import build_stubs

PROGRAMS = Path(__file__).with_name("programs")
FLAGS = {
    "gemms": ["-lcublas", "-lcublasLt"],
    "refusals": ["-Xfatbin", "-compress=false"],
    "threads": ["-rdc=true", "--default-stream=per-thread", "-code=sm_90"],
}


@pytest.fixture(scope="session")
def build(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("executor")
    stubs = build_stubs()
    (folder / "libcudart.so").symlink_to(stubs.runtimes[13])
    (folder / "libcublas.so").symlink_to(stubs.paths["cublas"][13])
    (folder / "libcublasLt.so").symlink_to(stubs.paths["cublaslt"][13])
    (folder / "libcuda.so").symlink_to(stubs.driver)
    linking = ["-cudart", "shared", f"-L{folder}", f"-L{Path(nvcc).resolve().parents[1] / 'lib'}", "-lcuda"]

    @functools.cache
    def build(name, code="compute_90"):
        source, program = next(PROGRAMS.glob(f"{name}.c*")), folder / f"{name}-{code}"
        flags = ["-w", "-arch=compute_90", f"-code={code}", *FLAGS.get(name, ())]
        subprocess.run([nvcc, *flags, source, *linking, "-o", program], check=True)
        return program

    return build
