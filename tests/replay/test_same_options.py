"""Every command, and the Python API, see the same operations, results and options."""

import json
import zipfile

import pytest

from tests.replay.recorded import GALLERY, TRACES, not_matching, planted, step_of
from zluda_trace.replay import api

FAULTS = ("mix", "shr.s32", "shr.u32"), ("matmul", "+-8]", "+-4]")


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    for fault in FAULTS:
        (folder / f"{fault[0]}.ptx").write_text(planted(GALLERY, *fault)[0])
    return [folder / f"{fault[0]}.ptx" for fault in FAULTS]


@pytest.fixture(scope="module")
def bundle(cli, patches, tmp_path_factory):
    """Its first result is clean, and its second has both patches."""
    folder = tmp_path_factory.mktemp("bundle")
    clean = api.replay(GALLERY, "cpu", output=folder / "clean.db").result
    repeated = [word for patch in patches for word in ("--patch", patch)]
    assert cli("replay", GALLERY, "--backend", "cpu", *repeated, "-o", folder / "r.db").returncode == 1
    done = cli("bundle", GALLERY, clean, "r.db", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "report.zip"


def test_patches_add_up(bundle, patches, tmp_path):
    both = {"mix": "different", "matmul": "different"}
    assert not_matching(api.diff(bundle)) == both
    packed = zipfile.ZipFile(bundle).extract("patch.ptx", tmp_path)
    for patch in (patches, packed):
        assert not_matching(api.replay(GALLERY, "cpu", output=tmp_path / "r.db", patch=patch)) == both


def test_two_patches_of_one_kernel_are_refused(cli, patches):
    done = cli("explain", GALLERY, "--patch", patches[0], "--patch", patches[0])
    assert (done.returncode, "both replace mix" in done.stderr) == (2, True)


def test_explain_takes_a_bundles_result_and_its_patch(cli, bundle):
    first = min(FAULTS, key=lambda fault: step_of(GALLERY, fault[0]).call)
    found = json.loads(cli("explain", bundle, "--json").stdout)
    assert (found["kernel"], found["line"]) == (first[0], planted(GALLERY, *first)[1])
    alone = cli("explain", bundle, "--ignore-result", "--backend", "cpu")
    assert (alone.returncode, "no launch diverges" in alone.stdout) == (3, True)


def test_a_replay_says_that_it_lacks_the_bundled_results_patch(cli, bundle, patches, tmp_path):
    replay = "replay", bundle, "--backend", "cpu", "--kernel", "mix", "-o", tmp_path / "r.db"
    assert "was made with --patch" in cli(*replay).stderr
    assert cli(*replay, "--patch", patches[0]).stderr == ""


def test_a_bundle_of_a_bundle_keeps_its_results(cli, bundle, tmp_path):
    assert cli("bundle", bundle, "--no-data", cwd=tmp_path).returncode == 0
    assert api.diff(tmp_path / "report.zip").verdicts == api.diff(bundle).verdicts


@pytest.mark.parametrize("name", ["gpt", "library", "hazards"])
def test_operations_are_those_that_a_replay_judges(tmp_path, name):
    judged = api.replay(TRACES / f"{name}.db", "cpu", output=tmp_path / "r.db").operations
    with api.open(TRACES / f"{name}.db") as trace:
        assert [(op.call, op.name) for op in trace.operations()] == [
            (op["call"], op["kernel"]) for op in judged
        ]
