"""A wrong row of small values does not hide among large ones, however it is compared."""

import json
from pathlib import Path

import pytest

from tests.replay.recorded import by_kernel, patch_file
from zluda_trace.replay import api

SOURCE = Path(__file__).with_name("small_rows.cu")
SMALL, DOUBLED = "0f322BCC77", "0f32ABCC77"
"""1e-8 and 2e-8."""


@pytest.fixture(scope="module")
def trace(record_on_cpu):
    return record_on_cpu(SOURCE, "small-rows", 1, 1)


def verdicts(comparison):
    return [operation["verdict"] for operation in comparison.operations]


def assert_the_small_row_is_wrong(product):
    (output,) = product["outputs"]
    assert (product["verdict"], output["first_index"], output["beyond_tolerance"]) == ("different", 5, 64)


def test_in_a_replay_and_in_its_result_judged_anew(trace, tmp_path, cli):
    patch = patch_file(tmp_path, trace, "fill", SMALL, DOUBLED)
    found = api.replay(trace, "cpu", output=tmp_path / "result.db", patch=patch, chained=True)
    assert_the_small_row_is_wrong(by_kernel(found)["cublasSgemm_v2"])
    anew = json.loads(cli("diff", trace, found.result, "--dtype", "float32", "--json").stdout)
    assert_the_small_row_is_wrong(next(op for op in anew["operations"] if op["kernel"] == "cublasSgemm_v2"))


def test_a_kernels_small_row_is_in_doubt_until_a_tolerance_is_given(trace, tmp_path):
    patch = patch_file(tmp_path, trace, "fill", SMALL, DOUBLED)
    found = api.replay(trace, "cpu", output=tmp_path / "result.db", patch=patch, kernel="fill")
    (fill,) = found.operations
    assert (fill["verdict"], fill["index"], found.exit_status) == ("unchecked", 5, 3)
    assert "64 small values are far off" in fill["reason"]
    assert verdicts(api.diff(trace, found.result, exact=True)) == ["different"]
    assert verdicts(api.diff(trace, found.result, tolerance=1e-4)) == ["close"]


def test_in_two_recordings(trace, record_on_cpu):
    found = by_kernel(api.diff(trace, record_on_cpu(SOURCE, "small-rows-wrong", 1, 10_000)))
    assert_the_small_row_is_wrong(found["cublasSgemm_v2"])
    assert found["cublasSasum_v2"]["verdict"] == "different"


def test_rounding_flows_on_but_excuses_nothing_that_it_does_not_reach(trace, record_on_cpu, tmp_path):
    (changed := tmp_path / "small_rows_changed.cu").write_text(SOURCE.read_text().replace("0.3f", "0.3003f"))
    other = record_on_cpu(changed, "small-rows-rounded", 1.000001, 1)
    found = api.diff(trace, other)
    assert (verdicts(found), found.call_divergences) == (["close", "close", "close", "different"], 0)
    assert verdicts(api.diff(trace, other, exact=True)) == ["different"] * 4


def test_a_stand_alone_program_has_the_same_doubt(trace, tmp_path, stand_alone):
    done = stand_alone(trace, "fill", "--patch", patch_file(tmp_path, trace, "fill", SMALL, DOUBLED))
    assert (done.returncode, done.stdout.split(":")[0]) == (3, "UNCHECKED")
