"""What `extract` and `bundle` write replays as the whole trace does."""

import json
import re
import shlex
import subprocess
import zipfile
import zlib
from pathlib import Path

import pytest

from tests.replay.recorded import GALLERY, TRACES, altered, patch_file, step_of
from zluda_trace.replay import api
from zluda_trace.replay.share.confirm import CopyChecks
from zluda_trace.replay.share.extract import select_steps, write_excerpt
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

pytestmark = pytest.mark.slow

INDIRECT = Path(__file__).with_name("indirect.cu")


def verdicts(comparison):
    return {
        operation["call"]: (operation["verdict"], operation["reason"]) for operation in comparison.operations
    }


def commands_in(bundle):
    readme = zipfile.ZipFile(bundle).read("README.md").decode()
    return [shlex.split(line) for line in re.search(r"```\n(.*)```", readme, re.S)[1].splitlines()]


@pytest.mark.parametrize("kernel", ["from_end", "from_afar", "encoded"])
def test_an_excerpt_keeps_memory_that_no_argument_points_into(cli, record_on_cpu, tmp_path, kernel):
    trace = record_on_cpu(INDIRECT, "indirect")
    call = step_of(trace, kernel).call
    done = cli("extract", trace, "--call", call, "-o", tmp_path / "one.db", "--json")
    assert verdicts(api.replay(tmp_path / "one.db", "cpu")) == {call: ("identical", "")}
    said = json.loads(done.stdout)
    assert (said["confirmed"], len(said["replays"])) == (True, 1)


@pytest.mark.parametrize("kernel", ["from_end", "from_afar"])
def test_a_program_moves_pointers_that_stand_outside_their_buffer(cli, record_on_cpu, tmp_path, kernel):
    trace = record_on_cpu(INDIRECT, "indirect")
    done = cli(
        "extract", trace, "--call", step_of(trace, kernel).call, "--format", "cuda", "-o", tmp_path / "one.cu"
    )
    assert done.returncode == 0, done.stderr
    subprocess.run(["c++", "-x", "c++", "one.cu", "-o", "one", "-ldl"], cwd=tmp_path, check=True)
    assert "PASSED" in cli("run", "--backend", "cpu", "--", tmp_path / "one").stdout


def test_no_program_is_written_that_would_fault_where_the_trace_does_not(cli, record_on_cpu, tmp_path):
    trace = record_on_cpu(INDIRECT, "indirect")
    done = cli(
        "extract",
        trace,
        "--call",
        step_of(trace, "encoded").call,
        "--format",
        "cuda",
        "-o",
        tmp_path / "one.cu",
    )
    assert (done.returncode, "only at its recorded addresses" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_an_excerpt_that_cannot_be_replayed_is_not_called_confirmed(cli, tmp_path):
    trace = altered(GALLERY, tmp_path / "t.db", "UPDATE modules SET ptx = NULL")
    done = cli("extract", trace, "--call", step_of(trace, "mix").call, "-o", tmp_path / "one.db", "--json")
    said = json.loads(done.stdout)
    assert (said["confirmed"], "untranslated in the trace too" in said["replays"][0]) == (False, True)


@pytest.mark.parametrize("spare_bytes", [0, 1 << 20])
def test_an_end_pointer_is_followed_with_no_replay_to_tell(record_on_cpu, tmp_path, spare_bytes):
    path = altered(record_on_cpu(INDIRECT, "indirect"), tmp_path / "t.db", "UPDATE modules SET ptx = NULL")
    with Trace(path) as trace:
        selection = select_steps(trace, [step_of(path, "from_end")])
        write_excerpt(trace, selection, tmp_path / "one.db", Privacy(), CopyChecks(trace, []), spare_bytes)
    with Trace(tmp_path / "one.db") as one:
        assert len(one.find(r.Allocation)) == 2


def test_a_shrunk_bundle_keeps_its_library_calls_inputs_and_its_options(cli, tmp_path):
    whole = api.replay(gpt := TRACES / "gpt.db", "cpu", output=tmp_path / "r.db", exact=True)
    limit = len(zlib.compress(gpt.read_bytes()))
    done = cli("bundle", gpt, whole.result, "--max-size", limit, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (replay,) = (words for words in commands_in(tmp_path / "report.zip") if words[1] == "replay")
    assert cli(*replay[1:], cwd=tmp_path).returncode == 1
    kept = api.diff(tmp_path / "report.zip", tmp_path / "report.cpu.db")
    assert sum(operation["kernel"].startswith("cublas") for operation in kept.operations) > 2
    assert verdicts(kept).items() <= verdicts(whole).items()
    said = json.loads(done.stdout)
    assert (said["whole"], said["confirmed"]) == (False, True)


def test_a_bundles_commands_hold_every_option(cli, tmp_path):
    patch_file(tmp_path, GALLERY, "mix", "shr.s32", "shr.u32").rename(tmp_path / "mine.ptx")
    options = shlex.split(
        "--tolerance 0.001 --dtype int32 --timeout 50.0 --calls 5: --kernel 'm*' --repeat 2 --poison"
    )
    first = cli(
        "replay",
        GALLERY,
        "--backend",
        "cpu",
        "--patch",
        "mine.ptx",
        *options,
        "-o",
        "r.db",
        "--json",
        cwd=tmp_path,
    )
    assert cli("bundle", GALLERY, "r.db", "-o", "a [1].zip", cwd=tmp_path).returncode == 0
    _, _, unzip, replay, _ = commands_in(tmp_path / "a [1].zip")
    assert replay == [
        "zluda-trace",
        "replay",
        "a [1].zip",
        "--backend",
        "cpu",
        "--patch",
        "patch.ptx",
        *options,
    ]
    zipfile.ZipFile(tmp_path / "a [1].zip").extract(unzip[-1], tmp_path)
    before, after = (json.loads(done.stdout) for done in (first, cli(*replay[1:], "--json", cwd=tmp_path)))
    assert (after["verdicts"], after["first_divergence"]) == (before["verdicts"], before["first_divergence"])
    assert after["verdicts"]["different"] == 1
