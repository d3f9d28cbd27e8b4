"""No write is lost, and no launch is blamed for one that may not be its own."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.tracer.recorder.test_capture import after_adding, contents, launches
from zluda_trace.tracer.format import records as r

pytestmark = pytest.mark.slow

BALLAST = f"alloc={160 << 20}"
"""More than is cheap to scan around every launch."""


def last(trace):
    return trace.get(r.Step, trace.last_id(r.Step))


def test_a_write_through_an_encoded_pointer_is_on_its_launch(record, verdicts):
    trace = record(f"{BALLAST} alloc=4000 stray add=1 hide peek")
    stray = launches(trace)[0]
    assert (stray.reach, contents(trace, stray, 2)) == ([2], after_adding(1000, 1))
    assert verdicts() == {"identical": 3}


def test_a_wrong_write_through_an_encoded_pointer_is_blamed(record, verdicts):
    record(f"{BALLAST} alloc=4000 stray")
    wrong = Path(__file__).with_name("kernels.ptx").read_text().replace("add.u32 %x, %x, %v;", "")
    Path("wrong.ptx").write_text(wrong)
    assert verdicts("--patch", "wrong.ptx") == {"different": 1}


def test_where_sweeps_are_skipped_the_write_is_nobodys(record, verdicts):
    trace = record("alloc=4000 upload=0 hide stray peek add=1", examine="reachable")
    (found,) = [step for step in trace.scan(r.Step) if step.detail == {"writer": "unknown"}]
    stray, peek, add = launches(trace)
    assert peek.id < found.id < add.id
    assert (stray.detail, trace.writes_of(stray.id)) == ({"examined": "reach"}, [])
    assert verdicts() == {"unchecked": 2, "identical": 1}


@pytest.mark.parametrize("refused", [["with_all_memory"], ["with_all_memory", "with_its_reach"]])
def test_a_stray_read_blames_nobody_where_the_cpu_has_no_room(record, verdicts, monkeypatch, refused):
    """As beside a GPU that holds more than the host can."""
    record("alloc=4000 upload=0 hide stray peek add=1", examine="reachable")
    lines = ["from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck"]
    lines += [f"CpuCrossCheck.{name} = lambda *_: None" for name in refused]
    Path("sitecustomize.py").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert verdicts() == {"unchecked": 2, "identical": 1}


@pytest.mark.parametrize("ending", ["", "free"])
def test_a_large_program_skips_sweeps_and_loses_nothing(record, verdicts, ending):
    """The options are those of a served program, whose sweeps run out soonest."""
    trace = record(f"alloc=40 stray alloc={1 << 29} alloc=4000 add=12 stray {ending}", backend="cpu")
    steps = launches(trace)
    assert [steps[0].detail, steps[-1].detail] == [None, {"examined": "reach"}]
    (found,) = [step for step in trace.scan(r.Step) if step.detail == {"writer": "unknown"}]
    assert (
        contents(trace, found, 3) == (13 * np.arange(1000, dtype=np.uint32) + 79).tobytes()
    )  # 1 + ... + 12 + 1
    assert verdicts() == {"identical": 13, "unchecked": 1}


def test_a_stray_write_to_host_memory_is_kept_and_blames_nobody(record, verdicts):
    trace = record("pinned=4000 stray")
    assert (last(trace).kind, contents(trace, last(trace))) == ("found", after_adding(1000, 1))
    assert verdicts() == {"unchecked": 1}


def test_a_stray_read_of_host_memory_has_its_input(record, verdicts):
    record("pinned=4000 hide store=7 peek store=8 peek")
    assert verdicts() == {"identical": 2}


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ("pinned=4000 flood-threads=1", "unchecked"),
        ("alloc=4000 export", "unchecked"),
        ("alloc=4000 view", "unchecked"),  # For all that the trace says, it came through the texture's view.
        ("pinned=4000", "different"),  # Nothing but the kernel can have written it.
    ],
)
def test_a_change_that_the_kernels_code_does_not_make(record, verdicts, monkeypatch, actions, expected):
    monkeypatch.setenv("OTHER_WRITER", "1")
    record(f"{actions} use=400 add=1")
    assert verdicts() == {expected: 1}


def test_ordinary_host_memory_blames_nobody(record, verdicts):
    record("alloc=40 host=4000 add=1")
    assert verdicts() == {"unchecked": 1}


def test_a_launch_with_no_step_is_a_gap(record, cli):
    trace = record("alloc=40 add=1 call=cuLaunchGrid")
    assert trace.meta["gaps"] == ["work that cuLaunchGrid started has no step"]
    assert cli("replay", "trace.db", "--backend", "cpu").returncode == 3


def test_a_process_that_loses_the_agent_is_a_gap(record, client):
    trace = record(command=["env", "-u", "LD_PRELOAD", client, "init", "sleep=1200"])
    assert trace.meta["gaps"] == ["client has the CUDA driver and was not traced: it lost LD_PRELOAD"]


def test_the_device_heap_blames_nobody(nvcc, cli, verdicts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("heap.cu").write_text("""
        __global__ void make(int **slot) { *(*slot = (int *)malloc(4)) = 7; }
        __global__ void use(int **slot, int *out) { *out = **slot; }
        int main() {
            int **slot, *out;
            cudaMalloc(&slot, 8), cudaMalloc(&out, 4);
            make<<<1, 1>>>(slot), use<<<1, 1>>>(slot, out);
            return cudaDeviceSynchronize();
        }
    """)
    subprocess.run([nvcc, "-arch=compute_90", "heap.cu", "-o", "heap"], check=True)
    assert cli("record", "--backend", "cpu", "./heap").returncode == 0
    found = verdicts()  # The replay's heap may or may not be where the recording's was.
    assert found.get("identical", 0) + found.get("unchecked", 0) == 2
