import json
import re

import pytest

from tests.replay.recorded import GALLERY, HAZARDS, TRACES, altered, patch_file, planted, ptx_of, step_of
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.explain import instrument
from zluda_trace.replay.explain.search import search_launch
from zluda_trace.translate.devices import DeviceChoice


def explained(kernel, patch=None, *, trace=GALLERY, exact=False, backend="cpu"):
    options = Options(DeviceChoice(backend), Criteria(exact), patch=patch, timeout=30)
    return search_launch(trace, step_of(trace, kernel).id, options, ["cpu"])


def test_the_command_finds_the_launch_and_shows_the_values(cli, tmp_path):
    patch = patch_file(tmp_path, GALLERY, "mix", "shr.s32", "shr.u32")
    done = cli("explain", GALLERY, "--backend", "cpu", "--patch", patch, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["call"], found["kernel"]) == (0, step_of(GALLERY, "mix").call, "mix")
    assert found["instruction"].startswith("shr.s32")
    assert patch.read_text().splitlines()[found["line"] - 1].split() == found["patch_instruction"].split()
    assert (found["block"], found["thread"]) == ([0, 0, 0], [3, 0, 0])
    source = (GALLERY.parent / "gallery.cu").read_text().splitlines()
    assert "(int)x >> 11" in source[found["source"]["line"] - 1]
    operand, result = found["operands"][0]["bits"], found["results"][0]
    assert (result["reference_bits"], result["suspect_bits"]) == (
        (operand - 2**32 >> 11) % 2**32,
        operand >> 11,
    )


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("scan", "shfl.sync.up", "shfl.sync.down"),
        ("block_sum", "st.shared", "// st.shared"),
        ("matmul", "st.shared.f32", "// st.shared.f32"),
        ("stencil", "st.global", "// st.global"),
        ("bitonic", "setp.gt.s32", "setp.gt.u32"),
        ("histogram", "atom.shared.add", "atom.shared.max"),
        ("collatz", "shr.u32", "shl.b32"),
        ("softmax", "max.f32", "add.f32"),
        ("quantise", "cvt.rni", "cvt.rzi"),
        ("mix", "mul.wide.s32", "mad.wide.s32 %rd5, %r1, 4, 64; //"),
    ],
)
def test_the_planted_instruction_is_blamed(kernel, old, new):
    patch, line = planted(GALLERY, kernel, old, new)
    found = explained(kernel, patch, exact=kernel == "softmax")
    assert found.line == line, found


@pytest.mark.parametrize(("old", "new"), [("{4, 14}", "{4, 13}"), ("{12, -1}", "{8, -1}")])
def test_a_copy_through_a_tensor_map_is_blamed(old, new):
    trace, kernel = TRACES / "tensor-maps.db", "_Z7add_box14CUtensorMap_stii"
    patch, line = planted(trace, kernel, old, new)
    assert explained(kernel, patch, trace=trace).line == line


def test_a_rounding_fault_needs_exact_and_is_found_past_approximate_instructions():
    patch, line = planted(GALLERY, "softmax", "div.rn", "div.rz")
    assert "close" in explained("softmax", patch).reason
    assert explained("softmax", patch, exact=True).line == line


def test_values_are_compared_and_not_text():
    patch, line = planted(GALLERY, "mix", "popc.b32", "clz.b32")
    commuted = re.sub(r"(xor\.b32\s+%r\d+), (%r\d+), (%r\d+);", r"\1, \3, \2;", patch)
    moved = commuted.replace(".visible", "// two\n// more lines\n.visible")
    renamed = re.sub(r"%r(?=[\d<])", "%word", moved)
    assert len({patch, commuted, moved, renamed}) == 4
    for text in (moved, renamed):
        found = explained("mix", text)
        assert (found.line, found.patch_line) == (line, line + 2)


def test_an_added_instruction_is_blamed_at_its_place():
    old = re.search(r"popc\.b32\s+(%r\d+), %r\d+;", ptx_of(GALLERY, "mix"))
    patch, line = planted(GALLERY, "mix", old[0], f"{old[0]}\nneg.s32 {old[1]}, {old[1]};")
    found = explained("mix", patch)
    assert (found.line, found.patch_line) == (line, line + 1)


def test_a_programs_own_bad_access_is_named():
    found = explained("smooth", trace=HAZARDS)
    assert (found.instruction.split()[0], found.block, found.thread) == (
        "ld.global.f32",
        (7, 0, 0),
        (103, 0, 0),
    )


def test_no_reference_is_trusted_that_does_not_reproduce_the_recording(tmp_path):
    launch = step_of(GALLERY, "scale").launch
    trace = altered(GALLERY, tmp_path / "t.db", f"UPDATE launches SET grid_x = 4 WHERE id = {launch}")
    found = explained("scale", trace=trace)
    assert found.line is None
    assert "none can be trusted" in found.reason


def test_a_fault_that_instrumenting_removes_is_said_to_vanish():
    """As a miscompilation may: here the instrumented text is mended on its way to the device."""
    patch, _ = planted(GALLERY, "scale", "0f3F800000", "0f40000000")
    with_logs = instrument.with_logs
    with pytest.MonkeyPatch.context() as patching:
        patching.setattr(
            instrument, "with_logs", lambda *a, **k: with_logs(*a, **k).replace("0f40000000", "0f3F800000")
        )
        found = explained("scale", patch)
    assert found.line is None
    assert "makes the fault vanish" in found.reason


def test_a_healthy_trace_has_nothing_to_explain(cli):
    done = cli("explain", GALLERY, "--backend", "cpu")
    assert (done.returncode, "no launch diverges" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("hip", "cuda")]
)
def test_another_device_may_keep_shared_memory_elsewhere(cli, tmp_path, backend):
    fault = "bitonic", "setp.gt.s32", "setp.gt.u32"
    done = cli(
        "explain", GALLERY, "--backend", backend, "--patch", patch_file(tmp_path, GALLERY, *fault), "--json"
    )
    assert json.loads(done.stdout)["line"] == planted(GALLERY, *fault)[1]
