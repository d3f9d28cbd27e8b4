"""The hipBLAS binding, on a stand-in: the H100's GEMM cases must come out the same through it."""

import subprocess
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from tests.executor.libraries.bench import load_expected
from tests.executor.libraries.cases import all_cases
from tests.executor.libraries.ours import Memory, ReplayBench
from zluda_trace.translate.devices.gpu.memory import GpuDevice
from zluda_trace.translate.library import address_of
from zluda_trace.translate.mathlib import hipblas

CASES, EXPECTED = all_cases(), load_expected()
SINGLE = [
    f"cublas/{function}/{variant}"
    for function in ("cublasSgemm_v2", "cublasSgemmBatched", "cublasSgemmStridedBatched")
    for variant in (
        "plain",
        "transposed",
        "backwards",
        "second-conjugated",
        "beta-0-over-nan",
        "device-scalars",
    )
]


@GpuDevice.register
class HostGpu(Memory):
    info = replace(Memory.info, backend="hip", details={"device": "1"})
    working = nullcontext

    def native_address(self, address, size):
        return address_of(self.bytes_at(address, size))


@pytest.fixture(params=[("3", []), ("2", ["-DROCM6"])], ids=["rocm7", "rocm6"])
def rocm(request, tmp_path, monkeypatch):
    major, flags = request.param
    (tmp_path / "lib").mkdir()
    source, target = Path(__file__).with_name("hipblas.c"), tmp_path / f"lib/libhipblas.so.{major}"
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", target], check=True)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))


def implementation_of(name, device):
    bench = ReplayBench(name, EXPECTED[name], device)
    CASES[name](bench)
    bench.compare_memory()
    return bench.implementation


def test_gemms_go_to_hipblas_and_what_it_declines_to_the_host(rocm, monkeypatch):
    assert implementation_of(SINGLE[0], HostGpu(views=False)) == "hipblas"
    monkeypatch.setattr(hipblas, "call_in_worker", lambda work, ordinal, timeout: work(ordinal))
    assert {implementation_of(name, HostGpu(views=False)) for name in SINGLE} == {"hipblas"}
    assert implementation_of("cublas/cublasDgemm_v2/plain", HostGpu(views=False)) == "numpy"
    monkeypatch.setenv("ZLUDA_TRACE_HIPBLAS", "off")
    assert implementation_of(SINGLE[0], HostGpu(views=False)) == "numpy"


@pytest.mark.parametrize("rocm", [("3", [])], ids=["rocm7"], indirect=True)
@pytest.mark.parametrize(
    ("fault", "words"),
    [("create", "Cannot read TensileLibrary"), ("other types", "Aborted"), ("wrong", "came out wrong")],
)
def test_a_hipblas_that_aborts_or_errs_is_not_used(rocm, monkeypatch, fault, words):
    monkeypatch.setenv("FAULT", fault)
    device = HostGpu(views=False)
    assert implementation_of(SINGLE[0], device) == "numpy"
    assert words in hipblas.open_hipblas(device)


def test_without_hipblas_the_host_does_them(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert implementation_of(SINGLE[0], HostGpu(views=False)) == "numpy"
