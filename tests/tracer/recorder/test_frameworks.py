"""Frameworks on an NVIDIA GPU: the same results, as many launches as CUPTI counts, and an exact replay."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.toolkit import toolkit_of
from zluda_trace.common.native import build_library
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

pytestmark = pytest.mark.cuda

FOLDER = Path(__file__).parent
KERNEL_WITH_PTX = {"cupy_arrays": "cupy_tanh", "triton_softmax": "softmax", "numba_stencil": "smooth"}


def cold_caches(folder):
    return {
        **{name: str(folder / name) for name in ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR")},
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "XLA_FLAGS": "--xla_gpu_autotune_level=0",  # tuning launches whatever the clock suggests
    }


@pytest.mark.parametrize("script", sorted((FOLDER / "frameworks").glob("*.py")), ids=lambda path: path.stem)
def test_framework(script, nvcc, cli, tmp_path):
    if not importlib.util.find_spec(package := script.stem.partition("_")[0]):
        pytest.skip(f"{package} is not installed")
    toolkit = toolkit_of(nvcc)
    folders = [toolkit, toolkit / "extras" / "CUPTI"]
    flags = [flag for f in folders for flag in (f"-I{f}/include", f"-L{f}/lib64", f"-Wl,-rpath,{f}/lib64")]
    counter = build_library("libcount.so", [FOLDER / "count_kernels.c"], flags=[*flags, "-lcupti"])
    counting = {"CUDA_INJECTION64_PATH": str(counter), "KERNEL_COUNT": str(tmp_path / "count")}
    environment = os.environ | cold_caches(tmp_path / "plain") | counting
    plain = subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE, text=True)

    path = tmp_path / "trace.db"
    recording = cli("record", "-o", path, sys.executable, script, env=cold_caches(tmp_path / "recorded"))
    print(recording.stderr)
    assert (recording.stdout, recording.returncode, 0) == (plain.communicate()[0], 0, plain.returncode)
    with Trace(path) as trace:
        assert trace.launch_count == sum(map(int, (tmp_path / "count").read_text().split()))
        assert trace.meta["unhooked"] == []
        if name := KERNEL_WITH_PTX.get(script.stem):
            kernel = next(kernel for kernel in trace.kernels.values() if name in kernel.name)
            assert kernel.name in trace.ptx(trace.get(r.Module, kernel.module))

    report = json.loads(cli("replay", path, "--backend", "cuda", "--json").stdout)
    print(report["verdicts"], report["call_divergences"])
    assert {verdict for verdict, count in report["verdicts"].items() if count} == {"identical"}, report
