"""However the program or the recorder ends, the trace opens and the program is not left stuck."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

RECORD = [sys.executable, "-m", "zluda_trace.tui.cli", "record", "--force"]
KILLS = int(os.environ.get("ZLUDA_TRACE_TEST_KILLS", 10))
KILLS_IN_A_RECORDING = 50


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def in_flight(trace):
    return [trace.function_of(call).name for call in trace.scan(r.Call, table(r.Call).c.status.is_(None))]


def program_of(trace):
    return trace.get(r.Process, 1).pid


def test_death_inside_the_first_call(record):
    trace = record(f"init={signal.SIGSEGV:d}")
    assert in_flight(trace) == ["cuInit"]
    assert trace.meta["exit_status"] == 128 + signal.SIGSEGV
    assert trace.meta["notes"] == ["the program was ended by SIGSEGV inside call 1 (cuInit)"]


def test_a_gpu_fault_is_on_its_launch(record, capfd):
    trace = record("alloc=400 add=1 launch=fault sync")
    fine, faulted = [step for step in trace.scan(r.Step) if step.kind == "launch"]
    assert [(step.status, step.captured) for step in (fine, faulted)] == [(0, True), (700, False)]
    assert capfd.readouterr().out == "0\n700\n"


def test_a_hang_is_named_while_it_lasts(client):
    def hanging():
        with suppress(TraceError), Trace("trace.db") as trace:
            return in_flight(trace) == ["cuLaunchKernel"] and program_of(trace)

    with subprocess.Popen([*RECORD, client, "alloc=400", "launch=hang"]) as run:
        os.kill(wait_until(hanging), signal.SIGKILL)
    with Trace("trace.db") as trace:
        assert (run.returncode, trace.complete, in_flight(trace)) == (137, True, ["cuLaunchKernel"])


def test_the_program_outlives_a_dead_recorder(client):
    actions = ["alloc=40000", "say=ready", "read", "flood=2000000", "add=3", "sum"]
    expected = subprocess.run([client, *actions], input=b"x", capture_output=True).stdout
    with subprocess.Popen([*RECORD, client, *actions], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        first = run.stdout.readline()
        run.kill()
        run.stdin.write(b"x"), run.stdin.close()
        assert first + run.stdout.read() == expected
    with Trace("trace.db") as trace:
        assert not trace.complete


def test_a_full_disk_keeps_what_was_committed(client):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70 << 20, 70 << 20))  # a ring counts as a file too

    actions = ["alloc=4000", "add=2", "sleep=1500", f"alloc={4 << 20}", "add=60", "sum"]
    expected = subprocess.run([client, *actions], capture_output=True, text=True).stdout
    run = subprocess.run([*RECORD, client, *actions], capture_output=True, text=True, preexec_fn=small_disk)
    assert (run.returncode, run.stdout) == (125, expected)
    assert "cannot write the trace" in run.stderr
    with Trace("trace.db") as trace:
        assert not trace.complete
        assert trace.launch_count >= 2


@pytest.fixture(scope="module")
def forking_recorder():
    """Starting Python would be most of what a kill costs."""
    command = [sys.executable, Path(__file__).with_name("forking_recorder.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as run:
        yield run


def start(forking_recorder, command):
    print(json.dumps([command, str(Path.cwd()), dict(os.environ)]), file=forking_recorder.stdin)
    return int(forking_recorder.stdout.readline())


def whole_launches(trace, process):
    """How many there are. The memory after the last must be that of so many."""
    steps = trace.scan(r.Step, table(r.Step).c.process == process)
    done = [step for step in steps if step.kind == "launch" and step.captured]
    if done:
        assert trace.get(r.Call, done[-1].call)
        (allocation,) = trace.live(r.Allocation, done[-1].id, process)
        assert int.from_bytes(RecordedMemory(trace).read(allocation, done[-1].id, 0, 4), "little") == len(
            done
        )
    return len(done)


@pytest.mark.parametrize("seed", range(0, KILLS, KILLS_IN_A_RECORDING))
def test_a_kill_at_a_random_moment(client, forking_recorder, seed):
    """Each kill is of a child, which needs no new injection. ZLUDA_TRACE_TEST_KILLS asks for more."""
    kills = min(KILLS - seed, KILLS_IN_A_RECORDING)
    start(forking_recorder, [client, "load", "use=20000", f"seed={seed}", f"kill-children={kills}"])
    assert int(forking_recorder.stdout.readline()) == 0
    with Trace("trace.db") as trace:
        assert trace.complete and trace.query_sql("PRAGMA integrity_check") == [("ok",)]
        returned = dict(
            trace.query_sql(
                "SELECT process, count(*) FROM calls JOIN threads ON threads.id = thread JOIN functions "
                "ON functions.id = function WHERE name = 'cuLaunchKernel' AND status = 0 GROUP BY process"
            )
        )
        assert len(returned) == kills
        for process, count in returned.items():
            counted = Path(f"progress.{process}").stat().st_size
            assert counted <= count <= whole_launches(trace, process) <= counted + 1


@pytest.mark.parametrize("seed", range(2 + KILLS // 25))
def test_a_kill_of_the_recorder_at_a_random_moment(client, forking_recorder, seed):
    progress = Path("progress")
    recorder = start(forking_recorder, [client, "alloc=20000", "pid=progress.pid", f"for-ever={progress}"])
    wait_until(lambda: progress.exists() and progress.stat().st_size)
    time.sleep(random.Random(seed).uniform(0, 0.03))
    for pid in (recorder, int(Path("progress.pid").read_text())):
        os.kill(pid, signal.SIGKILL)
    assert int(forking_recorder.stdout.readline()) == -signal.SIGKILL
    with Trace("trace.db") as trace:
        assert trace.query_sql("PRAGMA integrity_check") == [("ok",)]
        assert whole_launches(trace, 1) <= progress.stat().st_size + 1
