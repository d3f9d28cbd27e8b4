import os
import subprocess
from pathlib import Path

import pytest


def built(nvcc, name, tmp_path_factory):
    """A file of this folder, as PTX."""
    path = tmp_path_factory.mktemp("kernels") / "kernels.ptx"
    command = [nvcc, "-arch=sm_90", "-ptx", Path(__file__).with_name(name), "-o", path]
    subprocess.run(
        command, check=True, env={**os.environ, "LD_PRELOAD": ""}
    )  # nvcc dies under a GPU emulator.
    return path


@pytest.fixture(scope="session")
def kernels_ptx(nvcc, tmp_path_factory):
    return built(nvcc, "kernels.cu", tmp_path_factory)
