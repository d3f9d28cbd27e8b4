"""A trace comes from a stranger. Whatever is in it, a command refuses it clearly or gives verdicts."""

import random
import sqlite3
import zipfile
from contextlib import closing

import pytest
import zstandard

from tests.replay.recorded import GALLERY, HASHES, altered, patch_file
from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.replay import api
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.compare.report import report
from zluda_trace.replay.diff.pair import open_pair
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.session import Plan, replay_process
from zluda_trace.replay.share.bundle import write_bundle
from zluda_trace.replay.share.confirm import CopyChecks
from zluda_trace.tracer.errors import TraceError, TracerError
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.tui.cli.verdicts import print_report

REFUSALS = TracerError, TranslateError, api.ReplayError
NASTY = [
    *(0, 1, -1, 2, 7, 4097, 2**31, 2**37, 2**47, 2**63 - 1, -(2**63), 0.5, None),
    *(
        b"",
        b"\xff" * 8,
        b"\xff" * 9,
        "",
        "\x1b[2J",
        "launch",
        "library",
        "copy",
        "array",
        "[]",
        "{}",
        "[[1]]",
        "[9999]",
    ),
    '{"extent": [1, 1e9, 1e9], "to": [0, 0, 0], "overlapped": 1, "cluster": "x", "outputs": [1], "hints": 3}',
]


def spoiled(source, path, seed):
    """A few cells are overwritten with awkward values, or with another row's."""
    chance, statements = random.Random(seed), []
    with closing(sqlite3.connect(f"file:{source}?mode=ro", uri=True)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {
            name: rows
            for name in names
            if (rows := database.execute(f"SELECT rowid, * FROM {name}").fetchall())
        }
        for _ in range(chance.randint(1, 3)):
            name = chance.choice(sorted(tables))
            position, column = chance.choice(
                [row[:2] for row in database.execute(f"PRAGMA table_info({name})")]
            )
            value = chance.choice([chance.choice(NASTY), chance.choice(tables[name])[position + 1]])
            where = chance.choice([f"rowid = {chance.choice(tables[name])[0]}", "1"])
            if column != "id":
                statements.append((f'UPDATE OR IGNORE {name} SET "{column}" = ? WHERE {where}', [value]))
    return altered(source, path, *statements)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    patch = patch_file(folder, GALLERY, "mix", "shr.s32", "shr.u32")
    return api.replay(GALLERY, "cpu", output=folder / "result.db", patch=patch).result


def outcomes(attempt, seeds):
    seen = set()
    for seed in range(seeds):
        try:
            attempt(seed)
            seen.add("done")
        except REFUSALS:
            seen.add("refused")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


def test_replaying_spoiled_traces(tmp_path):
    def attempt(seed):
        options = Options(DeviceChoice("cpu"), chained=seed % 3 == 0, timeout=1)
        list(
            replay_process(
                Plan(spoiled(HASHES if seed % 2 else GALLERY, tmp_path / "t.db", seed), 1, options)
            )
        )

    assert outcomes(attempt, 40) == {"done", "refused"}


def test_comparing_and_bundling_spoiled_traces(tmp_path, result, capsys, monkeypatch):
    monkeypatch.setattr(CopyChecks, "run", lambda *_: [])  # Replays have the test above, with no workers.

    def attempt(seed):
        trace = spoiled(GALLERY, tmp_path / "t.db", seed) if seed % 3 else GALLERY
        other = [spoiled(result, tmp_path / "r.db", seed), result, GALLERY][seed % 3]
        with open_pair(trace, other, Criteria(exact=True) if seed % 2 else None) as (recording, judged):
            print_report(found := report(recording, judged), None, everything=True)
            found.to_json()
            write_bundle(recording, [judged], tmp_path / "b.zip", no_data=seed % 5 == 0)

    assert outcomes(attempt, 45) == {"done", "refused"}
    escaped = altered(result, tmp_path / "escape.db", ("UPDATE verdicts SET reason = ?", ["\x1b[2J"]))
    with open_pair(GALLERY, escaped, None) as (recording, judged):
        print_report(report(recording, judged), None, everything=True)
    printed = capsys.readouterr().out
    assert (r"\x1b" in printed, "\x1b" in printed) == (True, False)


@pytest.mark.parametrize(
    "statement",
    [
        ("UPDATE images SET data = ?", [zstandard.compress(bytes(200 << 20))]),
        "UPDATE images SET size = 1 << 40",
        ("UPDATE packs SET data = ?, size = 200 << 20", [zstandard.compress(bytes(200 << 20))]),
        "UPDATE pages SET size = size - 1",
        "UPDATE pages SET pack = 99",
        "UPDATE writes SET page_count = 1 << 40",
        "UPDATE allocations SET size = 1 << 50",
        "UPDATE launches SET block_x = 1 << 30",
    ],
    ids=range(8),
)
def test_lengths_and_references_are_checked(tmp_path, statement):
    with pytest.raises(TraceError, match="damaged"):
        list(
            replay_process(
                Plan(altered(GALLERY, tmp_path / "t.db", statement), 1, Options(DeviceChoice("cpu")))
            )
        )


def test_escape_codes_in_names_are_shown_and_not_obeyed(cli, tmp_path, result):
    trace = altered(GALLERY, tmp_path / "t.db", ("UPDATE kernels SET demangled = ?", ["\x1b]0;owned\x07"]))
    for arguments in (("diff", trace, result), ("info", trace), ("dump", trace)):
        shown = cli(*arguments).stdout
        assert ("\x1b" in shown, "owned" in shown) == (False, True)


def test_a_bundles_paths_are_never_used(tmp_path, result):
    (folder := tmp_path / "inside").mkdir()
    with zipfile.ZipFile(bundle := folder / "b.zip", "w") as archive:
        archive.write(GALLERY, "trace.db")
        archive.writestr("results/../../escaped.db", result.read_bytes())
    with open_pair(bundle, None) as (trace, judged):
        assert report(trace, judged).verdicts["different"] == 1
    assert sorted(tmp_path.rglob("*")) == [folder, bundle]


def test_damaged_bundles_are_refused(tmp_path):
    with zipfile.ZipFile(bundle := tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(GALLERY, "trace.db")
    whole = bundle.read_bytes()

    def attempt(seed):
        at = random.Random(seed).choice([seed, len(whole) - 1 - seed, seed * 97])
        bundle.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        Trace(bundle).close()

    assert "refused" in outcomes(attempt, 80)
