"""`replay --driver` on a driver and a cuBLAS of our own, with faults that the tests switch on."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

HERE = Path(__file__).parent
TRACE = HERE / "program.db"
OPERATIONS = ["ramp", "ramp", "cublasSgemm_v2", "cublasSgemmBatched", "cublasSdot_v2"]


def build(folder, without=(), cublas=True):
    """The driver also gets an empty function for each other one that the trace calls, except `without`."""
    written = re.findall(r"^int (cu\w+)\(", (HERE / "driver.c").read_text(), re.MULTILINE)
    with Trace(TRACE) as trace:
        called = {
            function.name
            for function in trace.functions.values()
            if function.library == "driver" and function.calls
        }
    assert set(without) <= called
    virtual_memory = {name for name in called if re.match("cuMem(Address|Create|Map|SetAccess)", name)}
    empty = sorted(called - virtual_memory - {*written, *without})
    (folder / "empty.c").write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in empty))
    cc = ["cc", "-shared", "-fPIC", "-o"]
    subprocess.run([*cc, folder / "libcuda.so", HERE / "driver.c", folder / "empty.c"], check=True)
    if cublas:
        subprocess.run([*cc, folder / "libcublas.so.12", HERE / "cublas.c"], check=True)
    return folder / "libcuda.so"


@pytest.fixture
def replay(cli, tmp_path):
    """Gives the exit status, the report, the verdicts and the call divergences."""

    def run(fault="", **options):
        driver, result = build(tmp_path, **options), tmp_path / "result.db"
        done = cli(
            "replay",
            TRACE,
            "--backend",
            "cuda",
            "--driver",
            driver,
            "-o",
            result,
            "--json",
            env={"FAULT": fault},
        )
        assert done.stdout, done.stderr
        with Trace(result) as trace:
            return done.returncode, json.loads(done.stdout), trace.find(r.Verdict), trace.find(r.Divergence)

    return run


def test_a_sound_driver_with_no_virtual_memory_gives_no_divergence(replay):
    status, report, verdicts, divergences = replay()
    assert (status, divergences) == (0, [])
    assert [(v.name.partition("(")[0], v.verdict) for v in verdicts] == [
        (name, "identical") for name in OPERATIONS
    ]
    assert {v.detail["implementation"] for v in verdicts[2:]} == {"libcublas.so.12"}
    assert "relocated" in json.dumps(report)


def test_a_wrong_answer_and_a_missing_function_are_caught_on_exactly_those_calls(replay):
    status, report, verdicts, (wrong, missing) = replay("answer", without=["cuMemGetInfo_v2"])
    assert (status, report["call_divergences"]) == (1, 2)
    assert (wrong.name, wrong.reason) == ("cuStreamGetFlags", "answered 0 in flags, recorded 1")
    assert (missing.name, missing.reason) == ("cuMemGetInfo_v2", "libcuda.so has no function cuMemGetInfo_v2")
    assert {verdict.verdict for verdict in verdicts} == {"identical"}


def test_each_wrong_result_is_blamed_on_its_own_operation(replay):
    status, _, verdicts, (divergence,) = replay("status kernel transpose refusal dot")
    assert status == 1
    assert (divergence.name, divergence.recorded, divergence.replayed) == ("cuEventSynchronize", 0, 1)
    assert [verdict.verdict for verdict in verdicts] == ["identical", *["different"] * 4]
    assert "CUBLAS_STATUS_NOT_SUPPORTED" in verdicts[3].reason
    assert verdicts[4].reason.startswith("result is")


def test_a_call_that_kills_the_driver_is_one_divergence(replay):
    _, _, verdicts, (divergence,) = replay("crash")
    assert divergence.name == "cuEventSynchronize"
    assert "Aborted" in divergence.reason
    assert [verdict.verdict for verdict in verdicts] == ["identical"] * len(OPERATIONS)


def test_with_no_cublas_beside_the_driver_its_calls_do_not_pass(replay):
    status, _, verdicts, divergences = replay(cublas=False)
    assert (status, divergences) == (3, [])
    assert {verdict.verdict for verdict in verdicts[2:]} == {"untranslated"}
