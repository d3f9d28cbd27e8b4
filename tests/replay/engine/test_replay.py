import json
import re
import shutil
from xml.etree import ElementTree

import pytest

from tests.replay.recorded import (
    GALLERY,
    HASHES,
    HAZARDS,
    READERS_OF_MIX,
    TRACES,
    altered,
    by_kernel,
    not_matching,
    patch_file,
    planted,
    ptx_of,
    step_of,
    with_ptx,
)
from zluda_trace.replay import api
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.records import VERDICTS

LOGICAL_SHIFT = "mix", "shr.s32", "shr.u32"
TRANSLATING = ["cpu", *(pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("hip", "intel"))]
BACKENDS = [*TRANSLATING, pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def replay(tmp_path):
    def run(trace, fault=None, **options):
        patch = patch_file(tmp_path, trace, *fault) if fault else options.pop("patch", None)
        return api.replay(
            trace, options.pop("backend", "cpu"), output=tmp_path / "result.db", patch=patch, **options
        )

    return run


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["gallery", "gallery-hashes", "pointers", "tensor-maps"])
def test_healthy_traces_replay_bit_for_bit(replay, name, backend):
    found = replay(TRACES / f"{name}.db", backend=backend)
    inexact = {op["kernel"] for op in found.operations if op["verdict"] != "identical"}
    assert inexact <= ({"softmax"} if backend == "hip" else set())
    assert (found.call_divergences, found.first_divergence) == (0, None)
    assert found.verdicts["identical"] > 0


def test_one_wrong_instruction_is_one_different_launch(cli, tmp_path):
    shutil.copy(GALLERY, trace := tmp_path / "trace.db")
    patch = patch_file(tmp_path, GALLERY, *LOGICAL_SHIFT)
    done = cli(
        "replay", trace, "--backend", "cpu", "--patch", patch, "--json", "--junit", tmp_path / "junit.xml"
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["backend"], report["call_divergences"]) == (1, "cpu", 0)
    assert report["verdicts"] == dict.fromkeys(VERDICTS, 0) | {"identical": 11, "different": 1}
    first = report["first_divergence"]
    assert (first["call"], first["kernel"], first["buffer"]) == (
        step_of(GALLERY, "mix").call,
        "mix",
        "argument 1",
    )
    assert first["index"] == first_negative_after_mixing()
    assert trace.read_bytes() == GALLERY.read_bytes()

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("12", "1")
    again = cli("diff", trace, tmp_path / "trace.cpu.db", "--json")
    assert (again.returncode, json.loads(again.stdout)) == (1, report)


def first_negative_after_mixing():
    """gallery.cu's arithmetic, up to the shift that is planted."""
    state = 12345
    for index in range(1024):
        x = state = (state * 1664525 + 1013904223) % 2**32
        x = (x ^ x >> 15) * 0x2C1B3C6D % 2**32
        if (x ^ x << 7) & 1 << 31:
            return index
    raise AssertionError


def test_chained_errors_flow_to_the_readers_through_copies_and_end_at_an_upload(replay):
    assert set(not_matching(replay(GALLERY, LOGICAL_SHIFT, chained=True))) == {"mix", *READERS_OF_MIX}
    found = replay(GALLERY, ("matmul", "+-8]", "+-4]"), chained=True)
    assert not_matching(found) == {"matmul": "different", "stencil": "different"}


def test_with_hashes_only_an_operation_is_judged_while_its_inputs_match(replay):
    assert not_matching(replay(HASHES, LOGICAL_SHIFT)) == {
        "mix": "different",
        **dict.fromkeys(READERS_OF_MIX, "unchecked"),
    }
    assert not_matching(replay(HASHES, ("scale", "mul.rn", "mul.rz"))) == {"scale": "unchecked"}
    assert replay(HASHES, kernel="stencil").verdicts["identical"] == 1


def test_a_reordered_sum_is_close_and_a_sign_error_is_not(replay, tmp_path):
    text = ptx_of(GALLERY, "row_sums")
    (_, a, b), (_, _, c), (_, _, d) = re.findall(r"add\.f32\s+(%f\d+), (%f\d+), (%f\d+);", text)
    assert len({a, b, c, d}) == 4
    reordered = re.sub(
        r"(st\.global\.f32\s+\S+ )(%f\d+)",
        rf"add.f32 \2, {d}, {c}; add.f32 \2, \2, {b}; add.f32 \2, \2, {a}; \1\2",
        text,
    )
    (patch := tmp_path / "reordered.ptx").write_text(reordered)
    found = replay(GALLERY, patch=patch, kernel="row_sums")
    assert (found.verdicts["close"], found.exit_status) == (1, 0)
    assert api.diff(GALLERY, found.result, exact=True).verdicts["different"] == 1
    assert replay(GALLERY, ("row_sums", "add.f32", "sub.f32"), kernel="row*").verdicts["different"] == 1


def test_a_result_doubled_from_one_index_on_shows_the_range_and_the_ratio(replay):
    found = replay(GALLERY, ("scale", "0f3F800000", "0f40000000"), kernel="scale")
    output = found.first_divergence["outputs"][0]
    assert (output["dtype"], output["ranges"], output["pattern"]) == (
        "float32",
        [[0, 699]],
        "constant ratio 2",
    )


def test_each_range_of_one_allocation_has_its_own_type():
    with api.open(GALLERY) as trace:
        outputs = trace.outputs(step_of(GALLERY, "quantise").call)
    assert [(b.name, b.dtype, b.size) for b in outputs] == [
        ("argument 1", "int8", 1024),
        ("argument 2", "float16", 2048),
        ("argument 3", "float64", 8192),
    ]


def test_the_programs_own_hazards(cli, tmp_path):
    done = cli("replay", HAZARDS, "--backend", "cpu", "--poison", "--json", "-o", tmp_path / "r.db")
    found = {operation["kernel"]: operation for operation in json.loads(done.stdout)["operations"]}
    assert found.pop("atomic_sum", {"verdict": "close"})["verdict"] in ("close", "unstable")
    assert {name: op["verdict"] for name, op in found.items()} == {
        "compact": "unstable",
        "accumulate": "different",
        "smooth": "faulted",
    }
    assert found["accumulate"]["uninitialized"]
    fault = found["smooth"]["fault"]
    assert (fault["kind"], fault["block"], fault["thread"]) == ("out-of-bounds", [7, 0, 0], [103, 0, 0])
    assert "past the end of the 4000-byte allocation" in found["smooth"]["reason"]


@pytest.mark.parametrize("backend", TRANSLATING)
def test_a_kernel_that_varies_is_excused_but_a_fault_in_it_is_not(replay, backend):
    found = by_kernel(replay(HAZARDS, kernel="compact", backend=backend))["compact"]
    assert found["verdict"] == "unstable"
    assert found["reason"].startswith("4 thread schedules on the CPU give")
    times_three = re.search(r"mul\.lo\.s32\s+%r\d+, %r\d+, 3;", ptx_of(HAZARDS, "compact"))[0]
    fault = "compact", times_three, times_three.replace("3;", "5;")
    assert not_matching(replay(HAZARDS, fault, kernel="compact", backend=backend)) == {"compact": "different"}


@pytest.mark.parametrize("backend", TRANSLATING[1:])
def test_a_fault_on_another_device_is_said_not_to_be_the_kernels(replay, backend):
    found = by_kernel(replay(GALLERY, LOGICAL_SHIFT, kernel="mix", backend=backend))["mix"]
    assert found["verdict"] == "different"
    assert found["hints"] == ["on the CPU the recorded kernel gives what was recorded, under each schedule"]


@pytest.mark.parametrize("backend", TRANSLATING)
@pytest.mark.parametrize(("addend", "blamed"), [("%left2", True), ("0f40000000", False)])
def test_a_register_that_is_read_before_it_is_written_is_named(replay, tmp_path, backend, addend, blamed):
    """As if the GPU had happened to hold 1.0 in it. The other unwritten registers make no difference."""
    addition = re.search(r"add\.f32\s+(%f\d+), (%f\d+), 0f3F800000;", ptx_of(HAZARDS, "add_one"))
    code = (
        ".reg .f32 %left<4>, %idle; .reg .pred %unset; add.f32 %idle, %left0, %left1;"
        f"@%unset add.f32 %idle, %idle, %left3; add.f32 {addition[1]}, {addition[2]}, {addend};"
    )
    trace = with_ptx(HAZARDS, tmp_path / "trace.db", "add_one", addition[0], code)
    found = by_kernel(replay(trace, kernel="add_one", backend=backend))["add_one"]
    assert found["verdict"] == "different"
    named = [re.findall(r"%\w+|line \d+", hint) for hint in found.get("hints", ())]
    line = planted(HAZARDS, "add_one", addition[0], "")[1]
    assert named == [["%left2", f"line {line}"]] * blamed


def test_repeated_runs_tell_a_later_diff_what_is_unstable(replay, tmp_path):
    shutil.copy(HAZARDS, trace := tmp_path / "trace.db")
    repeated = replay(trace, repeat=3, calls=(1, step_of(HAZARDS, "add_one").call))
    assert not_matching(repeated) == {"atomic_sum": "unstable", "compact": "unstable"}
    other = altered(
        repeated.result,
        tmp_path / "other.db",
        "UPDATE verdicts SET verdict = 'different' WHERE name = 'compact'",
    )
    assert by_kernel(api.diff(trace, other))["compact"]["verdict"] == "different"
    repeated.result.rename(tmp_path / "trace.cuda.db")
    assert by_kernel(api.diff(trace, other))["compact"]["verdict"] == "unstable"


@pytest.mark.parametrize(
    ("instruction", "verdict", "status"),
    [
        ("frobnicate.u32 %r1, %r1;", "untranslated", 3),
        ("forever: bra forever;", "faulted", 1),
        ("st.global.u32 [0x7ffc00000000], %r1;", "faulted", 1),
    ],
)
def test_one_bad_kernel_costs_one_verdict(cli, tmp_path, instruction, verdict, status):
    patch = patch_file(tmp_path, GALLERY, "scan", "ret;", f"{instruction} ret;")
    done = cli(
        "replay",
        GALLERY,
        "--backend",
        "cpu",
        "--patch",
        patch,
        "--timeout",
        3,
        "--json",
        "-o",
        tmp_path / "r.db",
    )
    assert (done.returncode, json.loads(done.stdout)["verdicts"]) == (
        status,
        dict.fromkeys(VERDICTS, 0) | {"identical": 11, verdict: 1},
    )
    assert cli("diff", GALLERY, tmp_path / "r.db", "--allow-untranslated").returncode == status % 3


DYING_WORKER = """
import os, sys
if "_run(link)" in " ".join(sys.orig_argv):
    from zluda_trace.replay.engine.device.runner import OperationRunner
    launch = OperationRunner._launch
    def dying(self, *arguments):
        if self.trace.kernel_of(self.operation.last).name == "matmul":
            os.abort()
        return launch(self, *arguments)
    OperationRunner._launch = dying
"""


def test_a_dead_worker_is_a_verdict_and_the_replay_goes_on(replay, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(DYING_WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    found = replay(GALLERY)
    assert (not_matching(found), found.verdicts["identical"], found.call_divergences) == (
        {"matmul": "faulted"},
        11,
        0,
    )
    assert "Aborted" in found.first_divergence["reason"]


def test_ptx_that_is_not_what_ran_proves_nothing(replay, tmp_path):
    note = json.dumps({"note": "no PTX matches the sm_90 code that ran: this is for sm_120"})
    trace = altered(HAZARDS, tmp_path / "t.db", ("UPDATE modules SET detail = ?", [note]))
    smooth = by_kernel(replay(trace, kernel="smooth"))["smooth"]
    assert smooth["verdict"] == "unchecked"
    assert "sm_120" in smooth["reason"]


@pytest.mark.parametrize(("origin", "remarks"), [("/site/torch/lib/libtorch_cuda.so", 1), ("/bin/app", 0)])
def test_a_pytorch_without_ptx_is_told_which_build_to_record(cli, tmp_path, origin, remarks):
    change = "UPDATE modules SET ptx = NULL, detail = ?", [json.dumps({"origin": origin})]
    trace = altered(HAZARDS, tmp_path / "t.db", change)
    done = cli("replay", trace, "--backend", "cpu", "--kernel", "smooth")
    assert "1 untranslated" in done.stdout
    assert done.stdout.count("Record conda-forge's instead") == remarks


def test_a_call_that_comes_out_otherwise_diverges(replay, tmp_path):
    """A GPU refuses to allocate no bytes, and this trace says that it did not."""
    call = "SELECT max(c.id) FROM calls c JOIN functions f ON f.id = function WHERE name = 'cuMemAlloc_v2'"
    no_bytes = Arguments([8, 0], outputs={"dptr": bytes(8)}).encode(["dptr"])
    change = f"UPDATE calls SET arguments = ? WHERE id = ({call})", [no_bytes]
    found = replay(altered(GALLERY, tmp_path / "t.db", change), kernel="scale")
    assert (found.exit_status, found.call_divergences, found.verdicts["identical"]) == (1, 1, 1)
    assert "returned CUDA_ERROR_INVALID_VALUE, recorded CUDA_SUCCESS" in found.first_divergence["reason"]


def test_an_output_never_replaces_a_recording(tmp_path):
    shutil.copy(GALLERY, trace := tmp_path / "trace.db")
    with pytest.raises(api.ReplayError, match="not a replay's result"):
        api.replay(trace, "cpu", output=trace)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [GALLERY.read_bytes()]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--backend", "metal"], "unknown back end"),
        (["--backend", "cuda", "--driver", "/no/libcuda.so"], "/no/libcuda.so"),
        (["--calls", "9:3"], "ends before it starts"),
        (["--calls", "99999:"], "there is no call 99999"),
        (["--dtype", "float31"], "unknown element type"),
        (["--patch", TRACES / "gallery.cu"], "not PTX"),
    ],
)
def test_bad_usage_names_its_cause(cli, tmp_path, arguments, cause):
    done = cli("replay", GALLERY, "-o", tmp_path / "r.db", *arguments)
    assert (done.returncode, cause in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
