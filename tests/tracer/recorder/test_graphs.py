"""Graphs whose nodes mean something only inside them. tests/programs has those that can also be served."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

FOLDER = Path(__file__).parent
FROM_AN_H200 = FOLDER.parents[2] / "traces" / "conditional.db"
# conditional.cu's loop goes round three times and then twice, and its switch has a body for the last two.
KERNELS = ["count_down", *2 * ["count_down", "affine", "count_down", "affine", "affine"]]


def operations(cli, path, backend):
    done = cli("replay", path, "--backend", backend, "--json")
    assert done.returncode in (0, 3), done.stdout + done.stderr
    with Trace(json.loads(done.stdout)["result"]) as result:
        return [(row.name, row.verdict) for row in result.scan(r.Verdict)]


def check_conditional(cli, path, backend):
    with Trace(path) as trace:
        launches = [step for step in trace.scan(r.Step) if step.kind == "launch"]
        assert [trace.kernel_of(step).demangled.partition("(")[0] for step in launches] == KERNELS
    assert [verdict for _, verdict in operations(cli, path, backend)] == len(KERNELS) * ["identical"]


def test_the_bodies_that_ran_on_an_h200_are_judged(cli, tmp_path):
    check_conditional(cli, shutil.copy(FROM_AN_H200, tmp_path), "cpu")


@pytest.mark.cuda
def test_conditional_nodes_are_recorded(nvcc, cli, tmp_path):
    program, path = tmp_path / "conditional", tmp_path / "trace.db"
    subprocess.run([nvcc, "-w", "-arch=sm_90", FOLDER / "conditional.cu", "-o", program], check=True)
    plain = subprocess.run([program], capture_output=True, text=True, check=True)
    recorded = cli("record", "-o", path, program)
    assert (recorded.returncode, recorded.stdout) == (0, plain.stdout), recorded.stderr
    check_conditional(cli, path, "cuda")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_library_call_in_a_graph_is_judged_as_that_call(nvcc, cli, tmp_path, backend):
    program, path = tmp_path / "library", tmp_path / "trace.db"
    source = FOLDER.parents[1] / "programs" / "graph_library.cu"
    subprocess.run([nvcc, "-w", "-arch=sm_90", source, "-o", program], check=True)
    serving = ["--backend", "cpu"] if backend == "cpu" else []
    assert cli("record", "-o", path, *serving, program).returncode == 0
    assert operations(cli, path, "cpu")[1::3] == 2 * [("cublasSgemm_v2", "identical")]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_graph_that_waits_for_the_host_runs_on_and_blames_nobody(nvcc, cli, tmp_path, backend):
    program, path = tmp_path / "waiting", tmp_path / "trace.db"
    subprocess.run([nvcc, "-w", "-arch=sm_90", FOLDER / "waiting_graph.cu", "-o", program], check=True)
    serving = ["--backend", "cpu"] if backend == "cpu" else []
    for selection, expected in (
        ([], ["identical", "unchecked", "unchecked", "identical", "identical", "identical"]),
        (["--window", "5:"], [*4 * ["unchecked"], "identical", "identical"]),
    ):
        recorded = cli("record", "--force", "-o", path, "--timeout", 4, *serving, *selection, program)
        assert recorded.returncode == 0, recorded.stdout + recorded.stderr
        assert [verdict for _, verdict in operations(cli, path, backend)] == expected
