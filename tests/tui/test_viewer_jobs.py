"""The commands that the viewer runs in the background, and the code that it shows."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

from tests.tui import sample
from tests.tui.driver import LARGE, run_async, viewing
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tui.viewer import jobs

ENDLESS = """
import os, time
from zluda_trace.tui.cli.output import progress
with open("pid", "w") as file:
    file.write(str(os.getpid()))
with progress("") as advance:
    advance(3, 4)
    time.sleep(600)
"""


@run_async
async def test_from_a_replay_to_the_guilty_instruction_and_a_bug_report(own_pair):
    Path("wrong.ptx").write_text(sample.PTX.replace("add.rn.f32", "sub.rn.f32"))
    async with viewing(own_pair[0], size=LARGE) as user:
        await user.answer("r", "--backend cpu --patch wrong.ptx --calls :52")
        assert "✓ 2 identical  ✗ 1 different" in user.screen
        assert user.call == "50"
        await user.press("e", "enter")
        marked = next(line for line in user.screen.splitlines() if "51▶" in line)
        assert "add.rn.f32 %f3, %f2, %f1;" in marked
        assert "sub.rn.f32 %f3, %f2, %f1;" in marked
        for fact in (
            "thread (0, 0, 0)",
            "%f2 = 0x40000000 (2.0)",
            "%f3 = 0x40200000 (2.5)",
            "%f3 = 0x3fc00000 (1.5)",
        ):
            assert fact in user.screen
        await user.press("x", "enter")
        assert user.said.startswith("Wrote app-call-50.db")
        await user.press("b", "enter")
    with Trace("app-call-50.db") as extracted:
        assert extracted.launch_count == 1
    with zipfile.ZipFile("app-report.zip") as bundle:
        assert any(name.startswith("results/") for name in bundle.namelist())


@run_async
async def test_assembly_and_ir_beside_the_ptx(pair):
    async with viewing(*pair, size=LARGE) as user:
        await user.press("3", "a")
        assert "assembly for gfx1100" in user.screen
        await user.press("tab")
        await user.answer("/", "v_mul_f32")
        assert "v_mul_f32" in user.screen
        await user.press("a")
        assert "amdgpu_kernel" in user.screen
        await user.answer("A", "sm_90")
        assert "is not an AMD target" in user.screen
        await user.press("escape", "1")
        await user.answer(":", str(sample.NO_PTX))
        assert "This kernel has no PTX: built for sm_90 only" in user.screen


@run_async
async def test_a_job_shows_its_progress_and_can_be_cancelled(own_pair, monkeypatch):
    monkeypatch.setattr(jobs, "COMMAND", (sys.executable, "-c", ENDLESS))
    async with viewing(*own_pair) as user:
        await user.answer("r", "", wait=False)
        await user.wait_for("75%")
        await user.pilot.press("b", "k")
        await user.wait_for("Call 51,")
        assert (user.call, user.said) == ("51", "A job is running: c cancels it.")
        await user.press("c")
        assert "Replaying" not in user.screen
        with pytest.raises(ProcessLookupError):
            os.kill(int(Path("pid").read_text()), 0)


@run_async
async def test_a_job_that_cannot_be_done_says_why(own_pair):
    async with viewing(*own_pair) as user:
        await user.answer("r", "--patch absent.ptx")
        assert user.said == "absent.ptx: No such file or directory"
        await user.press("k", "e")
        assert user.said == "Move to a launch to explain it."
