"""program.c over layer.c, a stand-in for ZLUDA that really runs kernels."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.toolkit import toolkit_of
from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.executor.serve.server import served
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.overlay import expand
from zluda_trace.tracer.recorder import session
from zluda_trace.tracer.recorder.options import Options
from zluda_trace.translate.devices import DeviceChoice

HERE = Path(__file__).parent
PASSED_ON = (
    "cu{Init,DriverGetVersion,ThreadExchangeStreamCaptureMode,Array{Create_v2,3DCreate_v2,Destroy}}",
    "cuCtx{{Get,Set}Current,{Push,Pop}Current_v2,Synchronize}",
    "cuEvent{Create,Query,Record}",
    "cuGraph{Destroy,InstantiateWithFlags,Launch}",
    "cuMem{Alloc_v2,Free_v2,HostAlloc,setD{8,32}Async}",
    "cuMemcpy{Async,3D_v2,HtoA_v2,{DtoD,DtoH,HtoD}{,Async}_v2}",
    "cuStream{Create,Query,Synchronize,IsCapturing,BeginCapture_v2,EndCapture,GetCaptureInfo_v2}",
)
"""ZLUDA has each of these, and each function of layer.c."""


def driver_source():
    """All that it lacks have one address, as in an optimised build of ZLUDA."""
    source = (HERE / "layer.c").read_text()
    passed_on = {name for pattern in PASSED_ON for name in expand(pattern)}
    lacking = {*library("driver").exports()} - passed_on - {*re.findall(r"^int (cu\w+)", source, re.M)}
    source += "".join(f"PASSED_ON({name})\n" for name in passed_on)
    return source + "".join(f'int {name}(void) __attribute__((alias("lacking")));\n' for name in lacking)


@pytest.fixture(scope="session")
def layer(tmp_path_factory, nvcc):
    """The folder with its libraries, the program and kernels.fatbin."""
    folder = tmp_path_factory.mktemp("layer")
    (folder / "layer.c").write_text(driver_source())
    (folder / "libcuda.so.1").symlink_to("libnvcuda.so")
    shutil.copy(build_stubs().driver, folder / "inner.so")
    shared, linked = ["cc", "-shared", "-fPIC"], ["-L.", "-lnvcuda", f"-Wl,-rpath,{folder}"]
    targets = [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (75, 80, 90)]
    for command in (
        [*shared, "layer.c", "-o", "libnvcuda.so", "-ldl"],
        [*shared, HERE / "blas.c", "-o", "libcublas.so", *linked],
        ["cc", f"-I{toolkit_of(nvcc)}/include", HERE / "program.c", "-o", "program", "-lcublas", *linked],
        [nvcc, "-fatbin", "--no-compress", *targets, HERE / "kernels.cu"],
    ):
        subprocess.run(command, check=True, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(layer):
    """In which the layer runs."""
    with served(DeviceChoice("cpu"), print, 90) as (injection, _), pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZLUDA_TRACE_SERVER", injection.environment["ZLUDA_TRACE_SERVER"])
        patch.setenv("INNER_DRIVER", str(layer / "inner.so"))
        yield


@pytest.fixture(scope="module")
def record(layer, environment, tmp_path_factory):
    def run(*scenes, faults=None):
        path = tmp_path_factory.mktemp("recorded") / "trace.db"
        fault = [f"FAULTS={faults}"] if faults else []
        command = ["env", *fault, str(layer / "program"), str(layer / "kernels.fatbin"), *scenes]
        assert session.record(command, path, Options()).exit_status == 0
        return path

    return run
