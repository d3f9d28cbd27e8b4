"""The source beside the PTX, and the stepping pane, on the demo and its planted fault."""

import shutil

import pytest

from tests.replay.explain.test_step import HANDOVER, HISTOGRAM
from tests.replay.recorded import TRACES
from tests.tui.driver import LARGE, run_async, viewing
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.source_files import SourceFiles

DEMO, PLANTED = TRACES / "demo.db", TRACES / "demo.planted.db"


def line_with(user, text):
    return next(line for line in user.screen.splitlines() if text in line)


@run_async
async def test_the_source_follows_the_ptx_through_inlined_frames():
    async with viewing(DEMO, size=LARGE) as user:
        await user.press("z", "3")
        await user.answer("/", "%ctaid.x")
        assert "[demo.cu:14] inlined at demo.cu:19" in user.screen
        assert "return make_int2(" in line_with(user, "14▶")
        await user.press("i")
        assert "int2 at = pixel_of_thread();" in line_with(user, "19▶")
        await user.answer("/", "st.global")
        assert "image[at.y * WIDTH + at.x] = count;" in line_with(user, "26▶")
        await user.press("s")
        assert "demo.cu:26" not in user.screen


@run_async
async def test_from_a_mismatch_back_through_memory_to_the_launch_that_wrote_it():
    async with viewing(DEMO, PLANTED, size=LARGE) as user:
        await user.press("z")
        await user.answer("S", "--call 607 --block 1 --thread 25 --reference cpu")
        assert "≠" in user.cursor_line
        assert "ld.shared.f32 %f8, [%r44];" in user.cursor_line
        assert "sum += weights[y]" in line_with(user, "41▶")
        assert "%f7=0.125" in line_with(user, "registers")
        await user.press("k")
        assert "0.125 ×32" in line_with(user, "warp %f7")
        await user.press("n")
        assert "out[at.y * WIDTH + at.x] = sum;" in line_with(user, "42▶")
        await user.press("g")
        await user.answer(":", "demo.cu:38")
        assert "bar.sync" in user.cursor_line
        await user.press("m", "w", "enter")
        assert "thread (27, 0, 0) on" in user.screen
        assert "st.shared.f32" in user.cursor_line
        await user.press("u")
        assert "ld.shared.f32 %f8" in user.cursor_line
        await user.press("w", "j", "enter")
        assert "add.s32 %r44" in user.cursor_line
        await user.press("g")
        await user.answer(":", "214")
        await user.press("w", "enter")
        assert user.call == "600"


@run_async
async def test_where_from_goes_to_the_store_of_another_block(tmp_path):
    (tmp_path / "patch.ptx").write_text(HANDOVER)
    async with viewing(DEMO, size=LARGE) as user:
        await user.press("z")
        await user.answer("S", f"--call {HISTOGRAM} --block 2 --backend cpu --patch {tmp_path}/patch.ptx")
        await user.answer(":", "19")
        await user.press("w", "enter")
        assert "Block (1, 0, 0), thread (5, 0, 0) on" in user.screen
        assert "st.global.v2.u32" in user.cursor_line


def test_a_name_in_a_trace_only_chooses_among_files_that_the_user_offers(tmp_path):
    for name in (
        "reports/near.cu",
        "reports/notes.txt",
        "reports/deep/far.cu",
        "own/a/k.cu",
        "own/b/k.cu",
        "secret.cu",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"\ufeff{name}", encoding="utf-8")
    (tmp_path / "reports/link.cu").symlink_to(tmp_path / "secret.cu")
    files = SourceFiles(tmp_path / shutil.copy(PLANTED, tmp_path / "reports"), [tmp_path / "own"])
    for name in (f"{tmp_path}/secret.cu", "../secret.cu", "link.cu", "notes.txt", "deep/far.cu", "", "/"):
        assert files.text(name) is None
    assert files.text("/home/me/near.cu") == "reports/near.cu"
    assert files.text(r"C:\work\b\k.cu") == "own/b/k.cu"
    with pytest.raises(ReplayError, match="could be"):
        files.text("/work/k.cu")
    (tmp_path / "own/a/k.cu").write_text("int k;", encoding="utf-16")
    with pytest.raises(ReplayError, match="UTF-16"):
        files.text("/work/a/k.cu")
