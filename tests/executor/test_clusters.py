import json

import pytest

INVALID_SIZE, NOT_PERMITTED = -912, -800
MANUAL = {
    "launched(open_shape, 8)": 1,
    "launched(open_shape, 8, 8)": 8,
    "launched(open_shape, 9, 2)": INVALID_SIZE,
    "largest(open_shape)": 8,
    "any_resident(open_shape)": INVALID_SIZE,
    "any_resident(open_shape, 2)": 1,
    "width(pairs)": 2,
    "largest(pairs)": 2,
    "any_resident(pairs)": 1,
    "any_resident(pairs, 4)": INVALID_SIZE,
    "launched(pairs, 8)": 2,
    "launched(pairs, 8, 4)": INVALID_SIZE,
    "fix(pairs, 4)": NOT_PERMITTED,
    "largest(bounded)": 4,
    "launched(bounded, 8, 8)": INVALID_SIZE,
    "fix(open_shape, 4)": 0,
    "width(open_shape)": 4,
    "launched(open_shape, 12)": 4,
}
"""The manual has one error for a cluster that is misconfigured. These were not recorded on a GPU."""


@pytest.fixture(scope="module")
def recorded(cli, build, tmp_path_factory):
    path = tmp_path_factory.mktemp("clusters") / "trace.db"
    return cli("record", "--backend", "cpu", "-o", path, "--", build("clusters")), path


def test_a_cluster_has_the_shape_that_the_source_an_attribute_or_the_launch_gives(recorded):
    done, _ = recorded
    assert done.stdout.splitlines() == [f"{question} = {answer}" for question, answer in MANUAL.items()]


def test_a_shape_that_only_an_attribute_gives_is_in_the_trace(cli, recorded):
    report = json.loads(cli("replay", recorded[1], "--backend", "cpu", "--json").stdout)
    assert {verdict: count for verdict, count in report["verdicts"].items() if count} == {"identical": 4}
    assert report["call_divergences"] == 0


def test_a_grid_that_counts_clusters_is_refused(cli, tmp_path):
    (path := tmp_path / "kernel.ptx").write_text(
        ".version 9.0\n.target sm_90\n.address_size 64\n"
        ".entry k() .blocksareclusters .reqntid 32 .reqnctapercluster 2 { ret; }\n"
    )
    done = cli("check", path, "--backend", "cpu")
    assert done.returncode == 3
    assert ".blocksareclusters" in done.stdout
