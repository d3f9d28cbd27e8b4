"""`check` on what a program leaves when its code does not load."""

import sys
from pathlib import Path

import pytest

from zluda_trace.replay.preflight.check import check

MIXED = Path(__file__).with_name("mixed.ptx")
INIT = "cuInit(Flags: 0) -> CUDA_SUCCESS\n"
LOAD = "cuModuleLoadData(module: 0x10, image: 0x1) -> "


@pytest.mark.parametrize(
    "log",
    [INIT, INIT + LOAD + "CUDA_SUCCESS\n", INIT + LOAD + "CUDA_ERROR_NOT_SUPPORTED\n"],
    ids=["died in the load", "never launched", "refused"],
)
def test_every_module_of_a_log_is_checked(tmp_path, log):
    (tmp_path / "log.txt").write_text(log)
    (tmp_path / "module_0001_01.ptx").write_bytes(MIXED.read_bytes())
    report = check(tmp_path, "cpu")
    assert (report.kernels, report.blocked_kernels) == (4, 2)
    assert [each for each in report.blockers if each.kernels] == check(MIXED, "cpu").blockers
    assert sum("CUDA_ERROR_NOT_SUPPORTED" in each.what for each in report.blockers) == ("ERROR" in log)


@pytest.mark.parametrize("log", [INIT + LOAD + "CUDA_SUCCESS\n", INIT.replace("SUCCESS", "ERROR_NO_DEVICE")])
def test_a_log_that_shows_no_code_does_not_pass(tmp_path, log):
    (tmp_path / "log.txt").write_text(log)
    assert [each.kind for each in check(tmp_path, "cpu").blockers] == ["unchecked"]


def test_a_log_that_is_cut_short_is_not_called_complete(tmp_path):
    (tmp_path / "log.txt").write_text(INIT + "cuInit(Fla")
    assert not check(tmp_path, "cpu").complete


def test_a_recording_whose_module_did_not_load(cli, tmp_path):
    program = (
        "import ctypes as c; d = c.CDLL('libcuda.so.1'); h = c.c_void_p()\n"
        "d.cuInit(0); d.cuDevicePrimaryCtxRetain(c.byref(h), 0); d.cuCtxSetCurrent(h)\n"
        "d.cuModuleLoadData(c.byref(h), b'.version 8.0 and no more')"
    )
    recorded = cli("record", "--backend", "cpu", "-o", tmp_path / "t.db", "--", sys.executable, "-c", program)
    assert recorded.returncode == 0, recorded.stderr
    (blocker,) = check(tmp_path / "t.db", "cpu").blockers
    assert blocker.kind == "module"
    assert "cuModuleLoadData failed with CUDA_ERROR_INVALID_PTX" in blocker.what
