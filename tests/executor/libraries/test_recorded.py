"""The traces that hold library calls, as an H100 ran them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from zluda_trace.replay.preflight.check import check
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

TRACE = Path(__file__).parents[3] / "traces/library.db"


def test_the_call_is_replayed_as_one_operation_without_the_librarys_kernels(cli, tmp_path):
    done = cli("replay", TRACE, "--backend", "cpu", "-o", tmp_path / "result.db", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdicts"]["identical"]) == (0, 3)
    with Trace(tmp_path / "result.db") as result:
        _, product, _ = result.find(r.Verdict)
    assert (product.name, product.detail["implementation"]) == ("cublasSgemm_v2", "numpy")


def test_the_kernels_under_a_translated_call_block_nothing():
    report = check(TRACE, "hip")
    assert (report.blockers, report.translated_calls, report.launches) == ([], 1, 2)


def test_a_gpt_on_cublas_replays_with_its_products_within_their_tolerance(cli, tmp_path):
    done = cli("replay", TRACE.with_name("gpt.db"), "--backend", "cpu", "-o", tmp_path / "result.db")
    assert done.returncode == 0, done.stdout
    with Trace(tmp_path / "result.db") as result:
        verdicts = result.find(r.Verdict)
    products = [verdict for verdict in verdicts if verdict.name.startswith("cublas")]
    assert {product.detail["implementation"] for product in products} == {"numpy"}
    assert {product.name for product in products} == {
        "cublasIsamax_v2",
        "cublasSasum_v2",
        "cublasGemmEx",
        "cublasLtMatmul",
        "cublasSgemm_v2",
        "cublasSgemmStridedBatched",
    }
    assert {verdict.verdict for verdict in verdicts if verdict not in products} == {"identical"}


def test_a_product_within_its_bounds_is_close_though_its_workspace_is_not_known(cli, tmp_path):
    trace = shutil.copy(TRACE.with_name("gpt.db"), tmp_path)
    with closing(sqlite3.connect(trace)) as database, database:
        database.execute(
            "DELETE FROM writes WHERE allocation IN (SELECT id FROM allocations WHERE size = 131072)"
        )
    done = cli("replay", trace, "--backend", "cpu", "--calls", "1984:1984", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdicts"]["close"]) == (0, 1)
