import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def kernels_ptx(nvcc, tmp_path_factory):
    """kernels.cu, as PTX."""
    path = tmp_path_factory.mktemp("kernels") / "kernels.ptx"
    subprocess.run(
        [nvcc, "-arch=sm_90", "-ptx", Path(__file__).with_name("kernels.cu"), "-o", path], check=True
    )
    return path
