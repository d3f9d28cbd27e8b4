import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def kernels_ptx(nvcc, tmp_path_factory):
    """kernels.cu, as PTX."""
    path = tmp_path_factory.mktemp("kernels") / "kernels.ptx"
    command = [nvcc, "-arch=sm_90", "-ptx", Path(__file__).with_name("kernels.cu"), "-o", path]
    subprocess.run(
        command, check=True, env={**os.environ, "LD_PRELOAD": ""}
    )  # nvcc dies under a GPU emulator.
    return path
