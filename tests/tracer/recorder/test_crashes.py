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
KILLS = int(os.environ.get("ZLUDA_TRACE_TEST_KILLS", 4))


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


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_at_a_random_moment(client, forking_recorder, seed):
    """Even seeds kill the program, odd ones the recorder too. ZLUDA_TRACE_TEST_KILLS asks for more."""
    progress = Path("progress")
    command = [client, "alloc=20000", "pid=progress.pid", f"for-ever={progress}"]
    print(json.dumps([command, str(Path.cwd()), dict(os.environ)]), file=forking_recorder.stdin)
    recorder = int(forking_recorder.stdout.readline())
    wait_until(lambda: progress.exists() and progress.stat().st_size)
    program = int(Path("progress.pid").read_text())
    time.sleep(random.Random(seed).uniform(0, 0.03))
    if seed % 2:
        os.kill(recorder, signal.SIGKILL)
    os.kill(program, signal.SIGKILL)
    assert int(forking_recorder.stdout.readline()) in (0, -signal.SIGKILL * (seed % 2))
    with Trace("trace.db") as trace:
        assert trace.query_sql("PRAGMA integrity_check") == [("ok",)]
        done = [step for step in trace.scan(r.Step) if step.kind == "launch" and step.captured]
        if seed % 2 == 0:
            assert trace.complete
            assert done
            assert len(done) - progress.stat().st_size in (0, 1)
        if done:
            assert trace.get(r.Call, done[-1].call)
            first_word = RecordedMemory(trace).read(trace.get(r.Allocation, 1), done[-1].id, 0, 4)
            assert int.from_bytes(first_word, "little") == len(done)
