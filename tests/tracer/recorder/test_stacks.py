"""Host stacks: the lines are those of the programs' own text."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.replay.recorded import GALLERY, altered
from zluda_trace.replay.callers import calling_frame, place_of, stack_of
from zluda_trace.replay.share.bundle import write_bundle
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.export import as_object
from zluda_trace.tui.models.sections import sections
from zluda_trace.tui.models.summary import summarize

SOURCE = Path(__file__).with_name("callers.cu")
LINES = {line.rpartition("// ")[2]: n for n, line in enumerate(SOURCE.read_text().splitlines(), 1)}
SCRIPT = """\
import ctypes, os, threading
launch = ctypes.CDLL(os.environ["DRIVER"]).cuLaunchKernel
def größe():
    launch(*[0] * 11)
def passes():
    for _ in range(2):
        größe()
        yield größe()
list(passes())
threading.Thread(target=größe).start()
"""


def test_launches_and_failures_keep_their_lines_and_a_bundle_drops_their_folders(cli, nvcc, tmp_path):
    program, path = tmp_path / "callers", tmp_path / "t.db"
    subprocess.run([nvcc, "-arch=sm_90", "-g", "-O2", SOURCE, "-o", program], check=True)
    done = cli("record", "--backend", "cpu", "-o", path, "--", program)
    assert done.returncode == 0, done.stderr
    with Trace(path) as trace:
        entries = Browser(trace).entries(list(trace.scan(r.Call)))
        launches = [entry for entry in entries if entry.launches]
        assert [entry.caller for entry in launches[:2]] == [
            f"called from callers.cu:{LINES['clear']} in main",
            f"called from callers.cu:{LINES['helper']} in helper",
        ]
        stacks = [as_object(entry)["stack"] for entry in launches[1:]]
        in_main = [frame["line"] for stack in stacks for frame in stack if frame["function"] == "main"]
        assert in_main == [LINES["first"], LINES["second"]] * 3
        failed = next(entry for entry in entries if entry.function.name == "cudaSetDevice")
        assert (failed.stack[0].file, failed.stack[0].line) == (str(SOURCE), LINES["failure"])
        assert trace.last_id(r.Stack) == 4
        assert f"called from {SOURCE}:{LINES['failure']}" in str(sections(summarize(trace)))
        write_bundle(trace, [], tmp_path / "report.zip", no_data=True)
    with Trace(tmp_path / "report.zip") as copy:
        assert place_of(calling_frame(copy, failed.call.id)) == f"callers.cu:{LINES['failure']}"
        assert "/" not in json.dumps(list(copy.scan(r.Frame)))


def test_python_frames_are_read_while_the_interpreter_is_unlocked(record, tmp_path):
    (tmp_path / "模型.py").write_text(SCRIPT, encoding="utf-8")
    trace = record(command=[sys.executable, "模型.py"], capture="calls")
    calls = [call.id for call in trace.scan(r.Call) if trace.function_of(call).name == "cuLaunchKernel"]
    stacks = [
        [(f.function, f.line) for f in stack_of(trace, n) if not (f.library or f.installed)] for n in calls
    ]
    passes = [[("größe", 4), ("passes", line), ("<module>", 9)] for line in (7, 8, 7, 8)]
    assert stacks == [*passes, [("größe", 4)]]
    assert {place_of(calling_frame(trace, call)) for call in calls} == {"模型.py:4"}
    assert stack_of(trace, calls[0])[0].library


def test_a_view_does_not_pass_for_a_table_that_an_old_trace_may_lack(tmp_path):
    with pytest.raises(TraceError, match="table callers lacks"):
        Trace(altered(GALLERY, tmp_path / "t.db", "CREATE VIEW Callers AS SELECT 1 AS id, 1 AS stack"))
