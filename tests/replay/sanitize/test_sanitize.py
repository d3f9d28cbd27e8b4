"""Each scene of scenes.cu has one planted bug, at a line that a comment marks, and a mended twin."""

import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.sanitize.sanitize import sanitize
from zluda_trace.replay.sanitize.session import sanitize_process
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices.cpu import checking

SOURCE = Path(__file__).with_name("scenes.cu")
TRACES = Path(__file__).parents[3] / "traces"
LINES = SOURCE.read_text().splitlines()
PLANTED = {
    found[1]: (found[2], number)
    for number, line in enumerate(LINES, 1)
    if (found := re.search(r"// (\w+): ([a-z-]+)$", line))
}


def sides(finding):
    return [side for side in (finding, finding["other"]) if side]


def is_of(finding, scene):
    line = f"scenes.cu:{PLANTED[scene][1]}"
    return any(
        side["source"] == line or re.search(rf"\b{scene}\b", side["function"]) for side in sides(finding)
    )


@pytest.fixture(scope="module")
def program(nvcc, tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "scenes"
    subprocess.run([nvcc, "-w", "-g", "-arch=compute_90", "-lineinfo", SOURCE, "-o", path], check=True)
    return path


@pytest.fixture(scope="module")
def findings(program, cli):
    live = cli("sanitize", "--json", "--", program, "bug")
    assert live.returncode == 1, live.stderr
    assert live.stderr.count(": cudaSuccess\n") == len(PLANTED)
    report = json.loads(live.stdout)
    assert report["unexamined"] == []
    return report["findings"]


@pytest.mark.parametrize("scene", PLANTED)
def test_finds_the_planted_bug_at_its_line(scene, findings):
    kind, line = PLANTED[scene]
    own = [finding for finding in findings if is_of(finding, scene)]
    assert {finding["kind"] for finding in own} == {kind}, own
    assert f"scenes.cu:{line}" in [side["source"] for finding in own for side in sides(finding)], own


def test_finds_nothing_else(findings):
    assert len(PLANTED) >= 60
    assert [finding for finding in findings if not any(is_of(finding, scene) for scene in PLANTED)] == []


def test_finds_nothing_in_the_mended_twins(program, cli):
    live = cli("sanitize", "--", program, "mended")
    assert live.returncode == 0, live.stdout + live.stderr
    assert live.stdout.count(": cudaSuccess\n") == len(PLANTED)
    assert re.search(r"\n(\d\d) of \1 operations examined. Findings: none.\n$", live.stdout)


def test_a_race_names_both_threads_and_equal_ones_are_folded(findings):
    (race,) = [finding for finding in findings if is_of(finding, "no_barrier")]
    store, load = sorted(sides(race), key=lambda side: side["line"])
    assert (store["access"], load["access"]) == ("write", "read")
    assert store["source"] == f"scenes.cu:{PLANTED['no_barrier'][1] - 2}"
    assert store["instruction"].startswith("st.shared")
    assert abs(store["thread"][0] - load["thread"][0]) == 32
    assert race["count"] == 64


def test_a_race_between_streams_names_the_threads_that_share_the_bytes(findings):
    (race,) = [finding for finding in findings if is_of(finding, "interleaved")]
    assert (race["thread"], race["other"]["thread"]) == ([0, 0, 0], [1, 0, 0])
    assert race["other"]["call"] < race["call"]


def test_reports_on_a_recording_from_an_nvidia_gpu(cli):
    shown = cli("sanitize", TRACES / "hazards.db")
    assert shown.returncode == 1
    assert "just past the end of allocation 4 (4,000 bytes)" in shown.stdout
    assert "smooth, block (7, 0, 0), thread (103, 0, 0)\n    hazards.cu:33, PTX line 208" in shown.stdout
    assert re.search(r"^uninitialised: .*\n.*accumulate.*\n    hazards.cu:22,", shown.stdout, re.MULTILINE)
    assert shown.stdout.endswith("Findings: 1 uninitialised, 1 out-of-bounds.\n")
    assert "note: the program frees none of its 8 allocations" in shown.stdout


def test_a_librarys_own_copies_are_no_finding():
    """cuBLAS copies the result of `amax` to the host from a workspace that our `amax` does not write."""
    with Trace(TRACES / "gpt.db") as trace:
        report = sanitize(trace, Options(first_call=2428, last_call=2457))
    assert (report.examined, report.findings, report.left_out) == (1, [], {})


def test_a_library_call_with_an_operand_out_of_bounds(tmp_path):
    path = shutil.copy(TRACES / "library.db", tmp_path / "library.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE allocations SET address = address - 256 WHERE id = 1")
    with Trace(path) as trace:
        (finding,) = sanitize(trace, Options(kernel="cublas*")).findings
    assert (finding.kind, finding.side.function) == ("out-of-bounds", "cublasSgemm_v2")


def test_what_cannot_be_examined_gives_status_3(cli, tmp_path):
    path = shutil.copy(TRACES / "demo.db", tmp_path / "demo.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE modules SET ptx = NULL")
    shown = cli("sanitize", path, "--json")
    report = json.loads(shown.stdout)
    assert (shown.returncode, report["findings"], report["examined"]) == (3, [], 0)
    assert sum(each["count"] for each in report["unexamined"] if "no PTX" in each["reason"]) == 12


def test_a_launch_too_large_for_its_shadow_is_not_passed(monkeypatch):
    monkeypatch.setattr(checking, "_SHADOW_SHARE", 0)
    examined = list(sanitize_process(TRACES / "chain.db", 1, Options(kernel="reverse")))
    assert ["too much" in reason for each in examined for reason in each.left_out] == [True]


def test_a_program_goes_after_two_dashes(cli):
    shown = cli("sanitize", "app", "input")
    assert shown.returncode == 2
    assert "go after --" in shown.stderr


def test_a_replay_says_when_the_program_is_at_fault(program, cli, tmp_path):
    """The recording is made to hold another outcome of the race, as a GPU's might."""
    path = tmp_path / "race.db"
    cli("record", "-o", path, "--backend", "cpu", program, "bug", "no_barrier")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM writes WHERE step IN (SELECT id FROM steps WHERE kind = 'launch')")
    (operation,) = json.loads(cli("replay", path, "--backend", "cpu", "--json").stdout)["operations"]
    assert [finding["kind"] for finding in operation["findings"]] == ["race"]
    hints = [hint for hint in operation["hints"] if hint.startswith("the program is at fault: race")]
    assert f"scenes.cu:{PLANTED['no_barrier'][1]}" in hints[0]
