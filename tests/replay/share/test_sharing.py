import json
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
import zstandard

from tests.replay.recorded import GALLERY, TRACES, altered, not_matching, patch_file, step_of
from zluda_trace.replay import api
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device

pytestmark = pytest.mark.slow

FAULT = "mix", "shr.s32", "shr.u32"


@pytest.fixture(scope="module")
def divergent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("divergent")
    return api.replay(
        GALLERY, "cpu", output=folder / "result.db", patch=patch_file(folder, GALLERY, *FAULT)
    ).result


def test_one_launch_is_a_trace_of_its_own(cli, tmp_path):
    step = step_of(GALLERY, "stencil")
    with Trace(GALLERY) as whole:
        runtime_call = whole.get(r.Call, step.call).parent
    assert cli("extract", GALLERY, "--call", runtime_call, "-o", tmp_path / "one.db").returncode == 0
    with Trace(tmp_path / "one.db") as one:
        assert [kernel.name for kernel in one.kernels.values()] == ["stencil"]
        assert (len(one.find(r.Allocation)), one.ptx(one.find(r.Module)[0]).count(".entry")) == (2, 1)
    found = api.replay(tmp_path / "one.db", "cpu")
    assert ([(op["call"], op["verdict"]) for op in found.operations], found.exit_status) == (
        [(step.call, "identical")],
        0,
    )
    again = cli("extract", GALLERY, "--call", step.call, "-o", tmp_path / "one.db")
    assert (again.returncode, "--force" in again.stderr) == (2, True)


def test_a_range_of_calls_replays_chained(cli, tmp_path):
    calls = f"{step_of(GALLERY, 'matmul').call}:{step_of(GALLERY, 'stencil').call}"
    assert cli("extract", GALLERY, "--calls", calls, "-o", tmp_path / "some.db").returncode == 0
    patch = patch_file(tmp_path, GALLERY, "matmul", "+-8]", "+-4]")
    found = api.replay(tmp_path / "some.db", "cpu", chained=True, patch=patch)
    assert (not_matching(found), len(found.operations)) == (
        {"matmul": "different", "stencil": "different"},
        5,
    )


@pytest.mark.parametrize("wrong", [False, True])
def test_a_stand_alone_program_checks_itself(cli, tmp_path, wrong):
    trace = GALLERY if wrong else TRACES / "pointers.db"
    with api.open(trace) as recording:
        call = step_of(GALLERY, "mix").call if wrong else list(recording.operations())[-1].call
    patch = ["--patch", patch_file(tmp_path, GALLERY, *FAULT)] if wrong else []
    assert (
        cli(
            "extract", trace, "--call", call, "--format", "cuda", "-o", tmp_path / "one.cu", *patch
        ).returncode
        == 0
    )
    subprocess.run(["c++", "-x", "c++", "one.cu", "-o", "one", "-ldl"], cwd=tmp_path, check=True)
    done = cli("run", "--backend", "cpu", "--", tmp_path / "one")
    assert (done.returncode, "element 3:" in done.stdout, "PASSED" in done.stdout) == (
        int(wrong),
        wrong,
        not wrong,
    )


def test_the_guilty_instruction_becomes_a_test_that_the_fault_fails(cli, tmp_path):
    arguments = "--call", step_of(GALLERY, "mix").call, "--patch", patch_file(tmp_path, GALLERY, *FAULT)
    done = cli(
        "extract",
        GALLERY,
        *arguments,
        "--backend",
        "cpu",
        "--format",
        "zluda-test",
        "-o",
        tmp_path / "shr.ptx",
    )
    assert done.returncode == 0, done.stderr
    text = (tmp_path / "shr.ptx").read_text()
    assert "ptx/src/test/ll/shr.ll" in text
    given, expected = (
        int(x, 16) for x in re.search(r"test_ptx!\(shr, \[(\w+)u32\], \[(\w+)u32\]\);", text).groups()
    )
    device, results = open_device(DeviceChoice("cpu")), []
    device.write(memory := device.map(8), given.to_bytes(4, "little"))
    for version in (text, text.replace(*FAULT[1:])):
        pointers = memory.to_bytes(8, "little") + (memory + 4).to_bytes(8, "little")
        device.load(Program(version)).launch("shr", Launch((1, 1, 1), (1, 1, 1), pointers))
        results.append(int.from_bytes(device.read(memory + 4, 4), "little"))
    assert results[0] == expected != results[1]


def test_a_bundle_shrinks_to_the_pages_that_the_divergent_launch_touches(cli, record_on_cpu, tmp_path):
    trace = record_on_cpu(Path(__file__).parents[1] / "pool.cu", "pool", 8, 1)
    result = api.replay(
        trace,
        "cpu",
        output=tmp_path / "r.db",
        patch=patch_file(tmp_path, trace, "follow", "shr.u32", "shr.s32"),
    )
    done = cli(
        "bundle", trace, result.result, "-o", bundle := tmp_path / "report.zip", "--max-size", "1MB", "--json"
    )
    assert (json.loads(done.stdout)["whole"], bundle.stat().st_size < 100_000) == (False, True)
    patch = zipfile.ZipFile(bundle).extract("patch.ptx", tmp_path / "elsewhere")
    assert (
        api.replay(bundle, "cpu", patch=patch).first_divergence["reason"] == result.first_divergence["reason"]
    )
    assert api.replay(bundle, "cpu").exit_status == 0
    without_paths = result.first_divergence | {
        "caller": result.first_divergence["caller"] | {"library": "pool"}
    }
    assert json.loads(cli("diff", bundle, "--json").stdout)["first_divergence"] == without_paths
    alone = cli("bundle", trace, "-o", tmp_path / "alone.zip", "--max-size", "1MB")
    assert (alone.returncode, "over the limit" in alone.stderr, (tmp_path / "alone.zip").exists()) == (
        2,
        True,
        False,
    )


def everything_in(bundle):
    with zipfile.ZipFile(bundle) as archive, Trace(bundle) as trace:
        images = [trace.image(image.id) for image in trace.find(r.Image)]
        return b"".join([*map(archive.read, archive.namelist()), *images])


def test_a_bundle_drops_home_paths_names_and_library_code(cli, tmp_path):
    with Trace(GALLERY) as trace:
        module = trace.find(r.Module)[0]
        text = (trace.ptx(module) + '.file 9 "/home/someone/secret/k.cu"\n').encode()
    private = altered(
        GALLERY,
        tmp_path / "t.db",
        (
            "UPDATE images SET data = ?, size = ? WHERE id = ?",
            [zstandard.compress(text), len(text), module.ptx],
        ),
        """UPDATE meta SET value = '["/home/someone/app", "--user=someone"]' WHERE key = 'command'""",
        """UPDATE processes SET command = '["/home/someone/app"]'""",
    )
    assert cli("bundle", private, "-o", tmp_path / "a.zip").returncode == 0
    assert b"someone" not in everything_in(tmp_path / "a.zip")
    assert b"~/secret/k.cu" in everything_in(tmp_path / "a.zip")

    library = altered(
        GALLERY, tmp_path / "l.db", """UPDATE modules SET detail = '{"origin": "/lib/libcublasLt.so.13"}'"""
    )
    assert cli("bundle", library, "-o", tmp_path / "b.zip").returncode == 0
    with Trace(tmp_path / "b.zip") as trace:
        assert (trace.find(r.Image), trace.launch_count) == ([], 12)


def test_no_data_leaves_no_value_anywhere(cli, divergent, tmp_path):
    with api.open(GALLERY) as trace:
        call = step_of(GALLERY, "mix").call
        mixed = trace.after(call, trace.outputs(call)[0])
    with Trace(GALLERY) as trace:
        parameters = trace.get(r.Launch, step_of(GALLERY, "scale").launch).params
    secrets = mixed[:2].tobytes(), str(mixed[3]).encode(), parameters
    for name, flags in (("with.zip", []), ("without.zip", ["--no-data"])):
        assert cli("bundle", GALLERY, divergent, "-o", tmp_path / name, *flags).returncode == 0
        assert [secret in everything_in(tmp_path / name) for secret in secrets] == [not flags] * 3
    with Trace(tmp_path / "without.zip") as trace:
        assert {call.arguments for call in trace.scan(r.Call)} == {b""}
    assert cli("diff", tmp_path / "without.zip").returncode == 1
