"""Queued work and the ring, also on a GPU's path. test_answers.py runs programs/repeats.cu on `cpu`."""

import subprocess
from pathlib import Path

import pytest

from zluda_trace.common.system.children import Child
from zluda_trace.executor.serve import server
from zluda_trace.translate.devices import DeviceChoice

TESTS = Path(__file__).parents[2]


def answers(name):
    return (TESTS / f"executor/programs/{name}.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm")
    (folder / "lib").mkdir()
    source = TESTS / "translate/gpu/hip.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "lib/libamdhip64.so.7"], check=True)
    return folder


@pytest.fixture
def on_hip(rocm, monkeypatch, capfd):
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    monkeypatch.setattr(
        server, "_start_worker", lambda *given: Child("tests.executor.serve.hip_worker", *given)
    )

    def run(*command, exact=False):
        told = []
        status = server.run_program(
            list(map(str, command)), DeviceChoice("hip", exact=exact), told.append, None
        )
        return status, *capfd.readouterr(), told

    return run


def values(output):
    return [int(line.rpartition(" ")[2]) for line in output.splitlines()]


STOPPED = [0, sum(range(1, 51)), 49]
PROMISED = [5, 7, 5, 7, 600, sum(31**n for n in range(42)) % 2**32, 1, 0, 710]


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ("stopped", STOPPED),
        ("far_ahead", [1]),
        ("promised", PROMISED),
        ("stale", [3, 400, 400, 400]),
        ("killed", [719, 719]),
    ],
)
def test_scene(cli, build, scene, expected):
    done = cli("run", "--backend", "cpu", build("repeats"), scene, timeout=60)
    assert (done.returncode, values(done.stdout)) == (0, expected), done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "expected"), [("stopped", STOPPED), ("registered", [5, 6 * 31 + 7])])
def test_scene_on_hip(on_hip, build, scene, expected):
    status, out, err, told = on_hip(build("repeats"), scene)
    assert (status, values(out), told) == (0, expected, []), out + err


def test_repeated_calls_get_the_h100s_answers_on_hip(on_hip, build):
    status, out, err, told = on_hip(build("repeats"))
    assert (status, out.splitlines(), told) == (0, answers("repeats"), []), err
    assert err.startswith("zluda-trace: insist(int) faulted: ")
    assert "Assertion `number < 10` failed." in err


@pytest.mark.slow
def test_a_gpu_that_moves_host_memory_runs_as_with_exact(on_hip, build, monkeypatch):
    monkeypatch.setenv("HOST_OFFSET", "1")
    status, out, err, told = on_hip(build("graphs"))
    assert (status, out.splitlines()) == (0, answers("graphs")), err
    assert told == ["running as with --exact, since gfx1100 cannot use the host's memory where it lies"]


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["repeats", "graphs", "threads", "arrays"])
def test_the_h100s_answers_through_our_compiler(cli, build, name):
    done = cli("run", "--backend", "cuda", "--translate", build(name))
    assert (done.returncode, done.stdout.splitlines()) == (0, answers(name)), done.stderr
