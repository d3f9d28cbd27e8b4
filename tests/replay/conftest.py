import subprocess
from pathlib import Path

import pytest

from tests.replay.recorded import step_of


@pytest.fixture(scope="session")
def record_on_cpu(tmp_path_factory, nvcc, cli):
    """Builds a program, once, and records it under `run`."""
    folder = tmp_path_factory.mktemp("recordings")

    def record(source: Path, name, *arguments):
        if not (program := folder / source.stem).exists():
            subprocess.run([nvcc, "-arch=sm_90", "-lineinfo", source, "-o", program], check=True)
        if not (trace := folder / f"{name}.db").exists():
            done = cli("record", "--backend", "cpu", "-o", trace, "--", program, *arguments)
            assert done.returncode == 0, done.stderr
        return trace

    return record


@pytest.fixture
def stand_alone(cli, tmp_path):
    """Extracts a kernel's launch as a program, and runs that on the CPU."""

    def run(trace, kernel, *options):
        call, source = step_of(trace, kernel).call, tmp_path / "one.cu"
        done = cli("extract", trace, "--call", call, "--format", "cuda", "-o", source, *options)
        assert done.returncode == 0, done.stderr
        subprocess.run(["c++", "-x", "c++", source, "-o", tmp_path / "one", "-ldl"], check=True)
        return cli("run", "--backend", "cpu", "--", tmp_path / "one")

    return run
