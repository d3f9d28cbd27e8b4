"""`record`, `replay --backend cpu` and `explain`, over a layer that gets instructions wrong."""

import json
import re

import pytest

from tests.replay.recorded import with_ptx
from zluda_trace.replay.engine.options import Options, choose_device
from zluda_trace.replay.explain import layered
from zluda_trace.replay.explain.explain import explain
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

FAULTS = {
    "shr.s32": "shr.u32",  # in quantise
    "shfl.sync.down": "shfl.sync.up",  # five times in row_sums
    ", 800;": ", 12345;",  # in architecture
    "0xC2B2AE3D27D4EB4F": "0xC2B2AE3D27D4EB4D",  # in the recorder's hash kernel
}
PLANTED = "|".join(f"{right}={wrong}" for right, wrong in FAULTS.items())


@pytest.fixture(scope="module")
def trace(record):
    with Trace(record("large", "kernels", "library_graph", faults=PLANTED)) as found:
        yield found


def last_launch(trace, name):
    return [s for s in trace.find(r.Step) if s.kind == "launch" and trace.kernel_of(s).name == name][-1]


def inferred(trace, name):
    return layered.search_layer(trace.file, last_launch(trace, name).id, Options(), ())


def line_of(trace, text):
    lines = trace.ptx(trace.get(r.Module, 1)).splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_the_instruction_is_named_from_the_outputs_alone(trace, cli):
    replayed = cli("replay", trace.path, "--backend", "cpu", "--json")
    report = json.loads(replayed.stdout)
    assert (replayed.returncode, report["verdicts"]["different"]) == (1, 4)
    assert report["operations"][1]["outputs"][0]["pattern"] == "all 12345"  # The suspect's, not the CPU's.
    done = cli("explain", trace.path, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["kernel"], found["line"]) == (0, "quantise", line_of(trace, "shr.s32"))
    assert (found["layer"], found["reference"], found["fault"]) == ("ZLUDA", "cpu", "it acts as shr.u32")
    value, shift = (operand["bits"] for operand in found["operands"])
    assert (shift, value >> 31) == (1, 1)
    assert [(each["reference_bits"], each["suspect_bits"]) for each in found["results"]] == [
        (value >> 1 | 1 << 31, value >> 1)
    ]


def test_a_hash_kernel_that_the_layer_gets_wrong_is_not_used(trace):
    assert any("gets our hash kernel wrong" in note for note in trace.meta["notes"])


def test_a_graph_with_a_library_call_runs_whole_and_is_a_gap(trace):
    assert trace.meta["gaps"] == ["the driver would not describe a node of a graph, so its work has no step"]


def test_a_fault_of_a_whole_form_is_found_in_one_block_of_many(trace, monkeypatch):
    monkeypatch.setattr(layered, "MANY_THREADS", 32)
    found = inferred(trace, "row_sums")
    assert (found.line, found.fault) == (line_of(trace, "shfl.sync.down"), "it acts as shfl.sync.up.b32")
    assert "each shfl.sync.down.b32" in found.reason


def test_nothing_is_named_where_no_fault_fits_and_the_driver_then_tells(trace, layer, monkeypatch):
    found, line = inferred(trace, "architecture"), line_of(trace, ", 800;")
    assert (found.line, found.fault) == (None, None)
    assert line in [candidate.line for candidate in found.candidates]
    monkeypatch.setenv("FAULTS", PLANTED)
    found = explain(trace, Options(choose_device("auto", driver=layer)), found.call)
    assert (found.line, found.backend, found.reference) == (line, "ZLUDA", "cpu")
    assert [(each.reference_bits, each.suspect_bits) for each in found.results] == [(800, 12345)]


def test_nothing_is_named_where_the_outputs_fit_two_instructions(trace, tmp_path):
    """The kernel is made to compute one less than was recorded, in two steps."""
    register = re.search(r"(%r\d+), 800;", trace.ptx(trace.get(r.Module, 1)))[1]
    two_steps = f", 12340;\nadd.s32 {register}, {register}, 4;"
    with Trace(with_ptx(trace.path, tmp_path / "tied.db", "architecture", ", 800;", two_steps)) as tied:
        found = inferred(tied, "architecture")
    assert found.line is None
    assert [each.instruction.split()[-1] for each in found.candidates if each.fault] == ["12340;", "4;"]


def test_a_driver_that_has_been_mended_is_not_blamed(trace, layer):
    found = explain(trace, Options(choose_device("auto", driver=layer)))
    assert (found.kernel, found.line) == ("quantise", None)
    assert "gets the launch right" in found.reason
