"""`record --last N`: which launches the trace holds, that they replay, and that nothing piles up."""

import gc
import json
import signal
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.tracer.recorder.test_capture import after_adding, contents, launches
from tests.tracer.recorder.test_crashes import RECORD, in_flight, wait_until
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.occasions import occasions_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.recorder import session
from zluda_trace.tracer.recorder.flight import calls, window
from zluda_trace.tracer.recorder.options import Options
from zluda_trace.tui.models.sections import sections
from zluda_trace.tui.models.summary import summarize

TWO, MINUS_INFINITY = 0x40000000, 0xFF800000


def kernels(trace):
    return [trace.kernel_of(step).name for step in launches(trace)]


def occasions(trace):
    return [(each.cause, each.name, each.launches) for each in occasions_of(trace.meta)]


def test_the_newest_launches_have_their_inputs(record, monkeypatch):
    monkeypatch.setattr(window, "_MOST_IN_MEMORY", 0)
    trace = record("alloc=40 upload=0 free push=outer alloc=10001 add=30 sum", last=3)
    steps = launches(trace)
    assert contents(trace, steps[0]._replace(id=steps[0].id - 1), 2)[:10000] == after_adding(2500, 27)
    assert contents(trace, steps[-1], 2)[:10000] == after_adding(2500, 30)
    assert [allocation.id for allocation in trace.scan(r.Allocation)] == [2]
    assert (trace.launch_count, trace.call_count, occasions(trace)) == (3, 7, [("exit", "", 3)])
    assert {trace.get(r.Range, call.range).name for call in trace.scan(r.Call)} == {"outer"}
    assert all(trace.find_by(r.Caller, "id", step.call) for step in steps)


def test_a_short_program_is_kept_whole(record):
    trace = record("init alloc=4000 add=2 free", last=2)
    assert (trace.call_count, trace.launch_count, "excerpt" in trace.meta) == (8, 2, False)


def test_the_first_infinity_and_nan_and_a_later_fault_each_have_their_launches(record, verdicts):
    """Squaring 2 seven times overflows. A mask of -inf, or a fill with INT_MAX, makes nothing."""
    innocent = f"alloc=4000 fill={MINUS_INFINITY} fill=0x7FFFFFFF fill={TWO}"
    trace = record(
        f"{innocent}{' launch=square' * 11} launch=cancel free alloc=4000 add=9 launch=fault", last=2
    )
    assert kernels(trace) == ["square", "square", "square", "cancel", "add", "fault"]
    assert occasions(trace)[:3] == [("infinity", "square", 2), ("nan", "cancel", 2), ("fault", "fault", 2)]
    nan = occasions_of(trace.meta)[1]
    assert (nan.call, nan.address) == (launches(trace)[3].call, trace.get(r.Allocation, 1).address)
    assert trace.get(r.Allocation, 1).died
    said = sections(summarize(trace))[0].rows[1][1]
    assert (
        said == f"when call {nan.call} (cancel) made the first NaN, at {nan.address:#x}, called from launch"
    )
    assert verdicts() == {"identical": 4, "close": 1, "faulted": 1}  # the CPU's NaN has another payload


def test_a_library_call_is_kept_whole_with_its_handle(record, verdicts):
    trace = record("alloc=4096 fill=1 product=0 flood=40000 add=2 product=0 add=1", last=2)
    assert kernels(trace) == ["fill", "fill", "add"]
    assert trace.function_of(next(trace.scan(r.Call))).name == "cublasCreate_v2"
    assert verdicts() == {"identical": 2}


def test_polling_does_not_push_the_launches_out(record, monkeypatch):
    monkeypatch.setattr(calls, "MOST_CALLS", 20000)
    trace = record("alloc=4000 add=3 flood=60000", last=2)
    assert [trace.function_of(trace.get(r.Call, step.call)).name for step in launches(trace)] == [
        "cuLaunchKernel"
    ] * 2
    assert trace.call_count <= 20002


def test_the_budget_bounds_the_window(record):
    trace = record("alloc=40960 add=9", last=8, budget=100_000)
    assert trace.launch_count == 2
    assert "only 2 launches were kept, since more would not fit in --budget" in trace.meta["notes"]


def test_the_window_is_of_all_processes(record):
    trace = record("alloc=4000 add=4 exec alloc=8000 add=1", last=3)
    assert [step.process for step in launches(trace)] == [1, 1, 2]
    first = launches(trace)[0]
    assert contents(trace, first._replace(id=first.id - 1)) == after_adding(1000, 2)


def test_a_signal_has_a_hung_launch_written_at_once(client):
    def written():
        with Trace("trace.db") as trace:
            return occasions(trace) and (occasions(trace), kernels(trace), in_flight(trace))

    actions = [f"catch={signal.SIGUSR1:d}", "alloc=400", "add=5", "pid=pid", "launch=hang"]
    with subprocess.Popen([*RECORD, "--last", "2", client, *actions]) as run:
        try:
            wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
            wait_until(lambda: len(Trace("trace.db").kernels) == 2)
            run.send_signal(signal.SIGUSR1)
            assert wait_until(written)[:2] == ([("signal", "SIGUSR1", 2)], ["add", "add"])
        finally:
            subprocess.run(["kill", "-9", Path("pid").read_text()])
    with Trace("trace.db") as trace:
        assert (trace.complete, trace.launch_count, in_flight(trace)) == (True, 2, ["cuLaunchKernel"])


def test_memory_and_disk_do_not_grow(client, monkeypatch):
    monkeypatch.setattr(calls, "_SPARE_LABELS", 64)
    write_at_exit, objects = window.FlightRecorder.write_at_exit, []

    def count_objects(self, status):
        gc.collect()
        objects.append(
            sum(isinstance(each, r.Call | r.Step | r.Range | r.Allocation) for each in gc.get_objects())
        )
        write_at_exit(self, status)

    monkeypatch.setattr(window.FlightRecorder, "write_at_exit", count_objects)
    monkeypatch.setattr("zluda_trace.tracer.recorder.steps._REMEMBERED_WORK", 16)
    monkeypatch.setattr(calls, "MOST_CALLS", 1000)
    command, options = [client, "alloc=32768"], Options(last=4, examine="reachable")
    small, large = (
        session.record([*command, f"churn={count}"], Path(f"{count}.db"), options).progress
        for count in (200, 2000)
    )
    assert large.launches == 4000
    assert large.held_bytes == small.held_bytes and large.file_bytes <= small.file_bytes + 8192
    assert objects[1] < objects[0] + 1000


@pytest.mark.parametrize("other", [{"capture": "hashes"}, {"window": "1:2"}, {"kernel": "add"}])
def test_it_needs_all_memory(other):
    with pytest.raises(TracerError, match=f"--last cannot go with --{next(iter(other))}"):
        Options(last=1, **other)


@pytest.mark.slow
def test_a_served_training_loop_that_makes_a_nan_at_step_500(nvcc, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = Path(__file__).with_name("training.cu")
    subprocess.run([nvcc, "-arch=compute_90", source, "-o", "training", "-ldl"], check=True)
    recorded = cli("record", "--backend", "cpu", "--last", "200", "./training", "500")
    assert "captured the last 200 launches when call" in recorded.stderr
    with Trace("trace.db") as trace:
        (nan,) = occasions_of(trace.meta)
        last = launches(trace)[-1]
        assert (nan.call, nan.name.partition("(")[0]) == (last.call, "log_error")
        assert trace.get(r.Launch, last.launch).params[-4:] == (500).to_bytes(4, "little")
    report = json.loads(cli("replay", "trace.db", "--backend", "cpu", "--json").stdout)
    assert {verdict: count for verdict, count in report["verdicts"].items() if count} == {"identical": 200}
    assert f"When it was recorded, {nan.sentence}." in report["remarks"]


def test_a_stack_that_comes_after_several_writes_is_kept():
    writer = mock.Mock()
    held = calls.CallWindow(writer, {1: r.Function(1, "driver", "cuLaunchKernel", [])})
    for id in (1, 2):
        held.finish(r.Call._make([None] * len(r.Call._fields))._replace(id=id, function=1, status=0))
        held.write(id, id, ())
    held.add_callers(np.array([[1, 7], [2, 8]]))
    assert writer.put.mock_calls == [mock.call(r.Caller(1, 7)), mock.call(r.Caller(2, 8))]
