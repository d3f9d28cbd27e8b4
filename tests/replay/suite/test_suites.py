"""Folders of traces, as a regression suite and for `triage`."""

import json
import shutil
import struct
from xml.etree import ElementTree

import pytest

from tests.replay.recorded import TRACES, altered, step_of, with_ptx
from zluda_trace.replay import api
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.suite.expectations import read_expectations
from zluda_trace.replay.suite.inputs import Shard, find_inputs, is_one_input
from zluda_trace.replay.suite.regression import replay_one
from zluda_trace.replay.suite.triage import triage
from zluda_trace.translate.devices import DeviceChoice

DEMO, PLANTED, CHAIN = (TRACES / f"{name}.db" for name in ("demo", "demo.planted", "chain"))
BLUR = "_Z4blurPfPKf"
CPU = Options(DeviceChoice("cpu"))
LOG = "cuInit(Flags: 0) -> CUDA_SUCCESS\n{}(hGraphExec: 0x1, hStream: 0x0) -> CUDA_ERROR_NOT_SUPPORTED\n"


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("ZLUDA_TRACE_CACHE", str(tmp_path / ".cache"))
    (tmp_path / "run").mkdir()
    (tmp_path / "run/log.txt").write_text(LOG.format("cuGraphUpload"))
    (tmp_path / "stderr.txt").write_text("\ufeff" + LOG.format("cuGraphUpload_ptsz"), newline="\r\n")
    (tmp_path / "other.log").write_text(LOG.format("cuGraphLaunch"))
    (tmp_path / "README.md").write_text("Reports of this week.")
    (tmp_path / "cut.db").write_bytes(CHAIN.read_bytes()[:5000])
    return tmp_path


def test_a_folder_gives_one_junit_file_and_a_bad_trace_stops_no_other(cli, tmp_path):
    shutil.copy(CHAIN, tmp_path)
    (tmp_path / "sub").mkdir()
    with_ptx(DEMO, tmp_path / "sub/wrong.db", BLUR, "[%r44+4]", "[%r44]")
    (tmp_path / "a.db").write_text("no trace")
    (known := tmp_path / "known.txt").write_text("\ufeff# known\r\nwrong.db blur\r\nchain.db\r\n")
    options = "--backend", "cpu", "--junit", tmp_path / "all.xml", "--expected-failures", known, "--json"
    done = cli("replay", tmp_path, *options)
    traces = {each["trace"]: each for each in json.loads(done.stdout)["traces"]}
    assert {name: each["exit_status"] for name, each in traces.items()} == {
        "a.db": 2,
        "chain.db": 1,
        "sub/wrong.db": 0,
    }
    assert (done.returncode, traces["sub/wrong.db"]["expected_failures"]) == (2, 2)
    assert traces["chain.db"]["unexpected_passes"] == [f"{known}:3 expects a failure that did not happen"]
    suites = ElementTree.parse(tmp_path / "all.xml").getroot()
    counts = [[suite.get(key) for key in ("errors", "failures", "skipped")] for suite in suites]
    assert counts == [["1", "0", "0"], ["0", "1", "0"], ["0", "0", "2"]]
    assert [*find_inputs([tmp_path])] == [*traces]

    known.write_text("wrong.db 607")
    outcome = replay_one(tmp_path / "sub/wrong.db", CPU, read_expectations(known), False, lambda *_: None)
    assert (outcome.exit_status, outcome.expected_failures) == (1, 1)


def test_shards_share_the_files_and_a_log_folder_is_one_input(logs):
    shards = [[*find_inputs([logs], Shard(number, 3))] for number in (1, 2, 3)]
    assert shards == [["cut.db", "stderr.txt"], ["other.log"], ["run"]]
    assert is_one_input(logs / "run")
    assert not is_one_input(logs)


def test_triage_groups_logs_by_their_missing_call_and_resumes(logs):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        triage(find_inputs([logs]), CPU, interrupt)
    found = triage(find_inputs([logs]), CPU, lambda *_: None)
    assert [(group.cause, group.reports) for group in found.groups] == [
        ("missing call: cuGraphUpload", ["run", "stderr.txt"]),
        ("missing call: cuGraphLaunch", ["other.log"]),
    ]
    assert (found.resumed, [*found.unreadable]) == (2, ["cut.db"])
    assert triage(find_inputs([logs]), CPU, lambda *_: None).resumed == 0


def test_triage_names_a_missing_instruction_and_a_guilty_opcode(cli, tmp_path):
    for file in (DEMO, PLANTED, CHAIN):
        shutil.copy(file, tmp_path)
    with_ptx(DEMO, tmp_path / "a.db", BLUR, "bar.sync", "frobnicate.b32 %r1, %r2; bar.sync")
    altered(tmp_path / "a.db", tmp_path / "b.db", "DELETE FROM steps WHERE call > 607")
    before = sorted(tmp_path.iterdir())
    found = json.loads((done := cli("triage", tmp_path, "--backend", "cpu", "--json")).stdout)
    (missing, guilty), status = found["groups"], done.returncode
    assert ("frobnicate" in missing["cause"], missing["reports"]) == (True, ["a.db", "b.db"])
    assert (guilty["cause"], guilty["reports"]) == ("wrong result of ld.shared.f32", ["demo.db"])
    assert (status, found["clean"], sorted(tmp_path.iterdir())) == (1, ["chain.db"], before)


def test_two_results_say_what_was_mended_and_broken(cli, tmp_path):
    mended = altered(
        PLANTED, tmp_path / "new.db", "UPDATE verdicts SET verdict = 'identical' WHERE call = 607"
    )
    changes = api.changes(PLANTED, mended)
    assert ([c.call for c in changes.mended], changes.still_divergent, changes.exit_status) == ([607], 1, 0)
    done = cli("diff", mended, PLANTED)
    assert (done.returncode, done.stdout.split()[:2]) == (1, ["607", "broken"])
    assert (
        api.changes(PLANTED, altered(PLANTED, mended, "DELETE FROM verdicts WHERE call = 607")).exit_status
        == 3
    )
    with pytest.raises(ReplayError, match="results of two recordings"):
        api.changes(PLANTED, altered(PLANTED, mended, "UPDATE meta SET value = '1' WHERE key = 'parent'"))


def test_the_api_reaches_code_parameters_explain_and_extract(tmp_path):
    call = step_of(DEMO, BLUR).call
    found = api.explain(DEMO, result=PLANTED)
    with api.open(DEMO) as trace:
        assert "[%r44+4]" in trace.ptx(call).splitlines()[found.line - 1]
        assert trace.parameters(call)[0] == struct.pack("<Q", trace.outputs(call)[0].address)
        api.extract(DEMO, call, tmp_path / "blur.ptx", "ptx")
        assert (
            (tmp_path / "blur.ptx").read_text().count("ld.shared") == trace.ptx(call).count("ld.shared") == 9
        )


def test_triage_names_all_that_zludas_compiler_refused(tmp_path, monkeypatch):
    """The lines are as ZLUDA's tracer writes them."""
    monkeypatch.setenv("ZLUDA_TRACE_CACHE", str(tmp_path / ".cache"))
    (tmp_path / "log.txt").write_text("cuInit(Flags: 0) -> CUDA_SUCCESS\n")
    (tmp_path / "module_0001_01.ptx").write_text(".version 8.0\n.target sm_90\n")
    (tmp_path / "module_0001_01.log").write_text(
        '(0:0)\nUnrecognized directive ".global .align 8 .u64 chosen = generic(bias)+4;"\n'
        'Unrecognized directive ".global .attribute(.managed) .align 4 .u32 extra = 1;"\n'
        'Unsupported special register "%envreg2"\n\n'
        'Unrecognized statement "@%p1 mapa.u64 %rd6, %rd5, %r10;"\n'
        'Unrecognized statement "call (retval0), \\n%rd5, \\n(\\nparam0\\n)\\n, prototype_0;"\n'
    )
    groups = triage(find_inputs([tmp_path]), CPU, lambda *_: None).groups
    refused = {group.cause.removeprefix("ZLUDA's compiler refuses ") for group in groups}
    assert refused == {".global generic", ".global .attribute .managed", "%envreg2", "mapa.u64", "call"}
