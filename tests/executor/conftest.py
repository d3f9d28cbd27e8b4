"""Builds the programs in programs/."""

import functools
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
FLAGS = {
    "driver": ["-Xlinker", "--unresolved-symbols=ignore-all", "-Xcompiler", "-fPIC", "-cudart", "none"],
    "threads": ["-rdc=true"],
}


@pytest.fixture(scope="session")
def build(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("executor")

    @functools.cache
    def build(name, architecture="compute_90"):
        source, program = next(PROGRAMS.glob(f"{name}.c*")), folder / f"{name}-{architecture}"
        code = "sm_90,compute_90" if name == "threads" else architecture
        libraries = Path(nvcc).resolve().parents[1] / "lib"
        command = [nvcc, "-w", "-arch=compute_90", f"-code={code}", *FLAGS.get(name, ()), f"-L{libraries}"]
        subprocess.run([*command, source, "-o", program], check=True)
        return program

    return build
