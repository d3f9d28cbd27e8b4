"""What a replay says of a recording that went wrong, and how it writes its outputs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.replay.recorded import TRACES, altered
from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

COMMAND = [sys.executable, "-m", "zluda_trace.tui.cli"]
CHAIN = TRACES / "chain.db"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture(scope="module")
def spin(nvcc, tmp_path_factory):
    program, source = tmp_path_factory.mktemp("spin") / "spin", Path(__file__).with_name("spin.cu")
    subprocess.run(
        [nvcc, "-arch=compute_90", source, "-Xlinker", build_stubs().driver, "-o", program], check=True
    )
    return program


@pytest.fixture(scope="module")
def hung(spin):
    """The program is killed while it waits for its second launch, whose call has returned."""
    path = spin.with_name("hung.db")

    def waiting():
        with suppress(TraceError), Trace(path) as trace:
            names = [trace.function_of(call).name for call in trace.scan(r.Call) if call.status != 0]
            return (
                "cudaDeviceSynchronize" in names and trace.launch_count == 2 and trace.get(r.Process, 1).pid
            )

    with subprocess.Popen([*COMMAND, "record", "--backend", "cpu", "--timeout", "2", "-o", path, spin]):
        os.kill(wait_for(waiting), signal.SIGKILL)
    return path


def test_a_hang_replays_as_a_hang(cli, hung):
    done = cli("replay", hung, "--backend", "cpu", "--timeout", 0.5, "--json")
    report = json.loads(done.stdout)
    (hang,) = report["operations"]
    assert (done.returncode, hang["verdict"], hang["fault"]["kind"]) == (1, "faulted", "timeout")
    with Trace(hung) as trace:
        lines = trace.ptx(trace.get(r.Module, 1)).splitlines()
    assert "bra" in lines[hang["fault"]["line"] - 1]
    assert hang["hints"] == ["it had not ended when the recording did"]
    assert "cudaDeviceSynchronize" in {failure["function"] for failure in report["recorded_failures"]}


def test_a_launch_that_the_program_was_stopped_in_is_not_dropped(cli, tmp_path):
    last = "(SELECT max(id) FROM steps WHERE kind = 'launch')"
    trace = altered(
        CHAIN,
        tmp_path / "stopped.db",
        f"UPDATE steps SET captured = 0 WHERE id = {last}",
        f"DELETE FROM writes WHERE step = {last}",
        f"UPDATE calls SET status = NULL WHERE id = (SELECT call FROM steps WHERE id = {last})",
    )
    done = cli("replay", trace, "--backend", "cpu")
    assert done.returncode == 3
    assert "4 identical, 1 unchecked" in done.stdout
    assert "it had not ended when the recording did. Here it ends" in done.stdout
    assert "(cuLaunchKernel) never returned" in done.stdout
    assert "itself" not in done.stdout


def test_a_module_that_failed_to_load_and_a_replay_against_itself_are_named(cli, spin, tmp_path):
    assert cli("record", "--backend", "cpu", "-o", tmp_path / "a.db", spin, "load").returncode == 0
    done = cli("replay", tmp_path / "a.db", "--backend", "cpu")
    assert done.returncode == 3
    assert "1 identical" in done.stdout
    assert "this compares cpu with itself" in done.stdout
    assert "(cuModuleLoadData) failed with CUDA_ERROR_INVALID_" in done.stdout
    assert "that code never ran" in done.stdout


def test_with_nothing_to_judge_the_recorded_failure_is_named(cli, tmp_path):
    first = "(SELECT id FROM functions WHERE name = 'cuInit')"
    trace = altered(
        CHAIN,
        tmp_path / "failed.db",
        *(f"DELETE FROM {table}" for table in ("steps", "writes", "allocations")),
        f"DELETE FROM calls WHERE function != {first}",
        "UPDATE calls SET status = 100, parent = NULL, depth = 0",
        "UPDATE functions SET failures = (name = 'cuInit')",
    )
    done = cli("replay", trace, "--backend", "cpu")
    assert done.returncode == 3
    assert "Nothing was judged" in done.stdout
    assert "(cuInit) failed with CUDA_ERROR_NO_DEVICE" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "replay a.db --junit a.db",
        "replay a.db --junit link.db",
        "replay a.db --junit a.cpu.db",
        "replay a.db -o new.db --junit ./new.db",
        "replay a.db --junit b.db",
        "replay a.db --patch patch.ptx --junit patch.ptx",
        "replay a.db -o a.db",
        "replay a.db --junit absent/a.xml",
        "diff a.db b.db --junit b.db",
    ],
)
def test_an_output_never_replaces_an_input(arguments, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from tests.replay.recorded import GALLERY, ptx_of
    from zluda_trace.common.errors import UserError
    from zluda_trace.tui.cli.main import app

    monkeypatch.chdir(tmp_path)
    for name in ("a.db", "b.db"):
        shutil.copyfile(GALLERY, name)
    Path("link.db").symlink_to("a.db")
    Path("patch.ptx").write_text(ptx_of(GALLERY, "scan"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    error = CliRunner().invoke(app, arguments.split()).exception
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert isinstance(error, UserError)
    assert Path(arguments.split()[-1]).name in str(error)


def test_a_full_disk_is_named(cli):
    done = cli("diff", TRACES / "demo.db", TRACES / "demo.planted.db", "--junit", "/dev/full")
    assert done.returncode == 2
    assert done.stderr == "zluda-trace: cannot write /dev/full: No space left on device\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_replay_leaves_nothing_behind(hung, tmp_path, stop):
    command = [*COMMAND, "replay", hung, "--backend", "cpu", "-o", tmp_path / "result.db"]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as replay:
        wait_for(lambda: list(tmp_path.glob(".*partial*")))
        (worker,) = Path(f"/proc/{replay.pid}/task/{replay.pid}/children").read_text().split()
        replay.send_signal(stop)
    assert replay.returncode == 128 + stop
    assert not Path("/proc", worker).exists()
    assert list(tmp_path.iterdir()) == []


def test_a_name_or_a_field_forges_no_line(cli, tmp_path):
    forged = "x\n12 operations: 12 identical.\n"
    trace = shutil.copyfile(TRACES / "demo.db", tmp_path / f"{forged}.db")
    result = altered(
        TRACES / "demo.planted.db",
        tmp_path / f"{forged}.cpu.db",
        ("UPDATE verdicts SET reason = ?", (forged,)),
        ("UPDATE meta SET value = ? WHERE key = 'backend'", (json.dumps(forged),)),
    )
    done = cli("diff", trace, result)
    assert done.returncode == 1
    assert not [line for line in done.stdout.splitlines() if line.startswith("12 operations: 12")]
