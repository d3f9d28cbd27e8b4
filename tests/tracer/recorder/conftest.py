"""A recorder over client.c and driver.c, which need no GPU and no CUDA."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.toolkit import toolkit_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.recorder import session
from zluda_trace.tracer.recorder.options import Options

FOLDER = Path(__file__).parent


@pytest.fixture(scope="session")
def cuda_headers(nvcc):
    return toolkit_of(nvcc) / "include"


@pytest.fixture(scope="session")
def built(tmp_path_factory, cuda_headers):
    folder = tmp_path_factory.mktemp("client")
    for command in (
        ["-O1", "-fPIC", "-shared", FOLDER / "driver.c", "-o", folder / "libcuda.so.1"],
        ["-fPIC", "-shared", FOLDER / "blas.c", "-o", folder / "libcublas.so.13", "-ldl"],
        [
            "-D_GNU_SOURCE",
            f"-I{cuda_headers}",
            FOLDER / "client.c",
            "-o",
            folder / "client",
            "-pthread",
            "-ldl",
        ],
    ):
        subprocess.run(["cc", *command], check=True)
    return folder


@pytest.fixture
def client(built, monkeypatch, tmp_path):
    monkeypatch.setenv("DRIVER", str(built / "libcuda.so.1"))
    monkeypatch.setenv("BLAS", str(built / "libcublas.so.13"))
    monkeypatch.setenv("KERNELS", str(FOLDER / "kernels.ptx"))
    monkeypatch.chdir(tmp_path)
    return str(built / "client")


@pytest.fixture
def record(client, request):
    """Records the client doing these things, or another command, and opens the trace."""

    def run(actions="", command=None, **options):
        session.record(
            command or [client, *actions.split()], Path("trace.db"), Options(**options), force=True
        )
        trace = Trace("trace.db")
        request.addfinalizer(trace.close)
        return trace

    return run


@pytest.fixture
def verdicts(cli):
    def replay(*options):
        done = cli("replay", "trace.db", "--backend", "cpu", "--json", *options)
        return {verdict: count for verdict, count in json.loads(done.stdout)["verdicts"].items() if count}

    return replay
