"""In an array of structures each field has its own type: floats may round, and integers may not."""

import re
import struct
import subprocess
from pathlib import Path

import pytest

from tests.replay.recorded import altered, by_kernel
from zluda_trace.replay import api
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("structures.cu")
KERNELS = re.findall(r"^KERNEL\((\w+)", SOURCE.read_text(), re.MULTILINE)
CHANGES = pytest.mark.parametrize(
    ("factor", "addend", "verdict", "kind"),
    [(1.000001, 0, "close", "float"), (1.000001, 1, "different", "int"), (1.01, 0, "different", "float")],
)


@pytest.fixture(scope="module")
def trace(record_on_cpu):
    return record_on_cpu(SOURCE, "structures", 1, 0)


def with_arguments(trace, path, factor, addend):
    """A copy whose launches seem to have been given these."""
    with Trace(trace) as opened:
        given = struct.pack("<fi", factor, addend)
        updates = [
            ("UPDATE launches SET params = ? WHERE id = ?", (given + launch.params[8:], launch.id))
            for launch in opened.scan(r.Launch)
        ]
    return altered(trace, path, *updates)


def judged(comparison):
    """By kernel: the verdict, and the kind of the field that decides it."""
    found = by_kernel(comparison).items()
    return {name: (op["verdict"], re.search("float|int", op["outputs"][0]["dtype"])[0]) for name, op in found}


@CHANGES
def test_in_a_replay(trace, tmp_path, factor, addend, verdict, kind):
    found = api.replay(with_arguments(trace, tmp_path / "other.db", factor, addend), "cpu")
    assert judged(found) == dict.fromkeys(KERNELS, (verdict, kind))


@CHANGES
def test_in_two_recordings(trace, record_on_cpu, factor, addend, verdict, kind):
    found = api.diff(trace, record_on_cpu(SOURCE, f"structures-{factor}-{addend}", factor, addend))
    assert judged(found) == dict.fromkeys(KERNELS, (verdict, kind))


def test_where_debug_code_hides_the_types_rounding_is_not_blamed(nvcc, cli, tmp_path):
    program, trace = tmp_path / "debug", tmp_path / "debug.db"
    subprocess.run([nvcc, "-G", "-arch=compute_90", SOURCE, "-o", program], check=True)
    assert cli("record", "--backend", "cpu", "-o", trace, program, 1, 0).returncode == 0
    rounded, wrong = (
        api.replay(with_arguments(trace, tmp_path / f"{factor}.db", factor, 0), "cpu").verdicts
        for factor in (1.000001, 1.01)
    )
    assert (rounded["close"] + rounded["unchecked"], wrong["different"]) == (len(KERNELS), len(KERNELS))
    assert rounded["unchecked"]


def test_the_report_names_the_structure_and_the_byte(trace, record_on_cpu):
    found = api.diff(trace, record_on_cpu(SOURCE, "structures-1.000001-1", 1.000001, 1))
    assert "(byte 12 of structure 0, of 16 bytes)" in by_kernel(found)["vector"]["reason"]


@pytest.mark.parametrize(("factor", "addend", "status"), [(1.000001, 0, 0), (1, 1, 1)])
def test_in_a_stand_alone_program(trace, tmp_path, stand_alone, factor, addend, status):
    other = with_arguments(trace, tmp_path / "other.db", factor, addend)
    assert stand_alone(other, "nested").returncode == status
