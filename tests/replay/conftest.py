import subprocess
from pathlib import Path

import pytest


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
