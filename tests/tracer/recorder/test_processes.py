"""The program behaves as it does untraced, and its descendants are traced."""

import os
import pty
import signal
import stat
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tui.models.wording import size_text

RECORD = [sys.executable, "-m", "zluda_trace.tui.cli", "record"]


def calls_by_process(trace):
    found = {process.id: [] for process in trace.scan(r.Process)}
    for call in trace.scan(r.Call):
        found[trace.get(r.Thread, call.thread).process].append(trace.function_of(call).name)
    return list(found.values())


def test_streams_and_status_are_the_programs(cli, client):
    actions = ["alloc=4000", "add=2", "sum", "read", "exit=42"]
    plain = subprocess.run([client, *actions], input="x", capture_output=True, text=True)
    recorded = cli("record", client, *actions, input="x")
    assert (recorded.returncode, recorded.stdout) == (42, plain.stdout)
    assert recorded.stderr.splitlines() == [
        f"zluda-trace: wrote trace.db: 7 calls, 2 launches, {size_text(Path('trace.db').stat().st_size)}",
        "zluda-trace: captured the inputs and outputs of 2 operations",
        "zluda-trace: next: `zluda-trace replay trace.db` runs each launch again, and compares its outputs",
    ]
    assert [path.name for path in Path().iterdir()] == ["trace.db"]
    assert stat.S_IMODE(Path("trace.db").stat().st_mode) == 0o600


def test_our_own_failures_are_125_and_run_nothing(cli, client):
    Path("kept.db").write_text("precious")
    refused = cli("record", "-o", "kept.db", client, "say=ran")
    assert (refused.returncode, refused.stdout, Path("kept.db").read_text()) == (125, "", "precious")
    assert "--force" in refused.stderr
    missing = cli("record", "--force", "-o", "kept.db", "./absent")
    assert (missing.returncode, missing.stderr) == (
        125,
        "zluda-trace: cannot run ./absent: No such file or directory\n",
    )
    assert Path("kept.db").read_text() == "precious"
    assert cli("record", "--window", "9:3", client).returncode == 2


def test_a_program_with_no_cuda_call_is_told_so(record):
    assert record("say=hello").meta["notes"] == ["the program made no CUDA call"]


@pytest.mark.skipif(bool(find_library("cuda")), reason="this machine has a CUDA driver")
def test_a_program_that_finds_no_driver_is_told_of_the_cpu(record, nvcc):
    Path("ask.cu").write_text("int main() { int count; return cudaGetDeviceCount(&count); }")
    subprocess.run([nvcc, "ask.cu", "-o", "ask"], check=True)
    (note,) = record(command=["./ask"]).meta["notes"]
    assert "--backend cpu" in note


def test_a_static_program_is_told_that_it_cannot_be_traced(record):
    Path("static.S").write_text(".globl _start\n_start: mov $60, %eax\nmov $3, %edi\nsyscall\n")
    subprocess.run(["cc", "-static", "-nostdlib", "static.S", "-o", "static"], check=True)
    trace = record(command=["./static"])
    assert trace.meta["exit_status"] == 3
    assert "linked statically" in trace.meta["notes"][0]


def test_a_shell_wrapper_and_a_python_subprocess(record, client):
    script = f"import subprocess; subprocess.run(['{client}', 'sync'])"
    trace = record(command=["sh", "-c", f'{client} init; ls; {sys.executable} -S -c "{script}"'])
    assert calls_by_process(trace) == [["cuInit"], ["cuCtxSynchronize"]]


def test_a_fork_and_an_exec_are_processes_of_their_own(record):
    trace = record("init fork alloc=8 exec unheard")
    assert calls_by_process(trace) == [["cuInit", "cuCtxSynchronize"], ["cuMemAlloc_v2"], ["cuUnheardOf"]]
    assert [process.parent for process in trace.scan(r.Process)] == [None, 1, 2]


def test_a_library_that_only_a_forked_child_loads_is_hooked(record):
    trace = record("init unload fork alloc=40 add=1")
    assert calls_by_process(trace)[0] == ["cuInit", "cuCtxSynchronize"]
    assert trace.launch_count == 1


def test_a_child_that_outlives_the_program_is_waited_for(record):
    assert calls_by_process(record("detach init sleep=700 sync")) == [
        ["cuInit"],
        ["cuInit", "cuCtxSynchronize"],
    ]


def test_a_program_may_close_every_descriptor(record):
    assert record("init close alloc=40 add=1").launch_count == 1


def test_a_signal_sent_to_us_reaches_the_program(client):
    with subprocess.Popen(
        [*RECORD, client, "init", "say=ready", "sleep=60000"], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.terminate()
    assert run.returncode == 128 + signal.SIGTERM
    with Trace("trace.db") as trace:
        assert (trace.complete, trace.meta["signal"], trace.call_count) == (True, signal.SIGTERM, 1)


def test_ctrl_c_reaches_the_program_once(client):
    script = f"n=0; trap 'n=$((n+1))' INT; {client} init say=ready sleep=60000; sleep 0.5; exit $((10+n))"
    master, terminal = pty.openpty()
    with subprocess.Popen(
        ["setsid", "-cw", *RECORD, "sh", "-c", script],
        stdin=terminal,
        stdout=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as run:
        assert os.read(master, 100).startswith(b"ready")
        os.write(master, b"\x03")
    os.close(master), os.close(terminal)
    assert run.returncode == 11


def test_where_ptrace_is_denied_the_error_says_how_to_allow_it(client):
    subprocess.run(["cc", Path(__file__).with_name("no_ptrace.c"), "-o", "no_ptrace"], check=True)
    run = subprocess.run(["./no_ptrace", *RECORD, client, "init", "say=ran"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (125, "")
    assert "--cap-add=SYS_PTRACE" in run.stderr
    assert not Path("trace.db").exists()
