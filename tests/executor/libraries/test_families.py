"""A program that uses each family of library, run, recorded and replayed. An H200 printed these answers."""

import subprocess
from pathlib import Path

import pytest

from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.replay import api
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

ANSWERS = """eigenvalues 1 3
solution 1 3
square 1 8 9
spectrum 4400 4000
products 45 -3 4
mrg32k3a 0.127
sum 5 6
"""
OTHER_SIGNS = """
import numpy
eigh = numpy.linalg.eigh
numpy.linalg.eigh = lambda a: (eigh(a)[0], -eigh(a)[1])
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program, libraries = tmp_path_factory.mktemp("families") / "families", build_stubs().folder
    names = ("cudart", "cusolver", "cusparse", "cufft", "curand", "cublas", "nccl")
    linking = [f"-L{libraries}", f"-Wl,-rpath-link,{libraries}", *(f"-l{name}" for name in names)]
    subprocess.run(["cc", Path(__file__).with_name("families.c"), *linking, "-o", program], check=True)
    return program


def test_each_family_runs_and_replays_and_other_signs_are_close(cli, program, tmp_path, monkeypatch):
    trace, result = tmp_path / "trace.db", tmp_path / "result.db"
    (tmp_path / "sitecustomize.py").write_text(OTHER_SIGNS)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        done = cli("record", "--backend", "cpu", "-o", trace, "--", program)
    assert done.stdout == ANSWERS, done.stderr
    done = cli("replay", trace, "--backend", "cpu", "-o", result)
    assert done.returncode == 0, done.stdout
    with Trace(result) as judged:
        verdicts = {verdict.name: verdict.verdict for verdict in judged.find(r.Verdict)}
    assert verdicts.pop("cusolverDnSsyevd") == "close" and set(verdicts.values()) == {"identical"}
    assert {"cusparseSpGEMM_copy", "cufftXtExec", "cublasZdotu", "curandGenerateUniform"} <= set(verdicts)
    assert cli("replay", trace, "--backend", "cpu", "--exact", "-o", tmp_path / "exact.db").returncode == 1


def test_two_recordings_may_differ_in_signs_and_in_nothing_else(cli, program, tmp_path):
    changes = {"plain": "", "signs": OTHER_SIGNS, "wrong": OTHER_SIGNS.replace("-eigh", "2 * eigh")}
    for name, change in changes.items():
        (folder := tmp_path / name).mkdir()
        (folder / "sitecustomize.py").write_text(change)
        cli("record", "--backend", "cpu", "-o", folder / "t.db", program, env={"PYTHONPATH": str(folder)})
    signs, wrong = (
        api.diff(tmp_path / "plain/t.db", tmp_path / name / "t.db") for name in ("signs", "wrong")
    )
    assert [found.operations[0]["kernel"] for found in (signs, wrong)] == ["cusolverDnSsyevd"] * 2
    assert [found.operations[0]["verdict"] for found in (signs, wrong)] == ["unchecked", "different"]
