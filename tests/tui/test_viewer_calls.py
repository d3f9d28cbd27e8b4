"""The viewer's call list, and the app around it."""

import os
import pty
import re
import select
import sqlite3
import subprocess
import sys
import threading

import pytest
from textual import events

from tests.tui import sample
from tests.tui.driver import LARGE, run_async, viewing
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tui.models.calls import CallIndex


@run_async
async def test_the_main_screens_at_80_by_24(pair):
    async with viewing(*pair) as user:
        assert user.call == str(sample.WRONG)
        for key, name in {
            "1": "calls",
            "2": "buffer",
            "m": "map",
            "3": "code",
            "4": "errors",
            "?": "help",
        }.items():
            await user.press(key)
            user.matches_snapshot(f"small-{name}")


@run_async
async def test_a_large_screen_shows_the_buffer_beside_the_calls(pair):
    async with viewing(*pair, size=LARGE) as user:
        user.matches_snapshot("large")
        await user.press("k", "k")
        assert "Buffers of 50, lift" in user.screen
        await user.press("z")
        assert "Buffers of" not in user.screen
        await user.press("z")
        await user.pilot.resize_terminal(80, 24)
        await user.settle()
        assert "Buffers of" not in user.screen
        assert "lift<<<64, 64>>>(alloc2, 0.5)" in user.cursor_line


@run_async
async def test_alone_a_trace_opens_on_its_failure_and_offers_its_result(pair):
    async with viewing(pair[0]) as user:
        assert user.call == str(sample.FAILED)
        user.matches_snapshot("small-alone")
        await user.press("5")
        assert "Failed calls" in user.screen
        await user.press("1", "o")
        assert user.call == str(sample.WRONG)
        assert "✗ 2 different" in user.screen
        await user.press("5")
        assert "Test Radeon" in user.screen.split("Translated machine")[1]


@run_async
async def test_several_results_are_offered_by_name(own_pair):
    own_pair[0].with_suffix(".again.db").write_bytes(own_pair[1].read_bytes())
    own_pair[0].with_suffix(".junk.db").write_text("not a trace")
    async with viewing(own_pair[0]) as user:
        await user.press("o")
        assert "app.again.db  hip: Test Radeon" in user.screen
        assert "junk" not in user.screen
        await user.press("j", "enter")
        assert user.app.browser.result.path == own_pair[1]


@run_async
async def test_divergences_are_visited_in_order_and_backspace_retraces(pair):
    async with viewing(*pair) as user:
        visited = []
        for key in "ddnDN":
            await user.press(key)
            visited.append(user.call)
        assert visited == ["53.2", "56", "52", "56", "53.2"]
        await user.press("backspace")
        assert user.call == "56"
        assert "pi is 64, recorded 32" in user.screen


@run_async
async def test_moving_and_going_to_a_call(pair):
    async with viewing(*pair) as user:
        await user.press("g")
        assert user.call == "41"
        assert "⋯ 40 registration and look-up calls" in user.screen
        await user.press("j", "down")
        assert "→alloc1  0x7f0000000000, in 16 KiB" in user.screen
        await user.press("left")
        assert user.call == "42"
        await user.press("G")
        assert "srcDevice=alloc2+0x100" in user.cursor_line
        await user.answer(":", "53.1")
        assert user.call == "53.1"
        await user.answer(":", "99")
        assert "calls are numbered from 1 to 57" in user.screen
        await user.press("escape")
        await user.answer(":", "7")
        assert "cuGetProcAddress_v2" in user.cursor_line
        await user.press(".")
        assert user.call == "41"


@run_async
async def test_search_and_filters(pair):
    async with viewing(*pair) as user:
        await user.answer("/", "memalloc")
        assert user.call == "43"
        await user.press("n")
        assert user.call == "45"
        await user.answer("/", "nothing like it")
        assert user.said == "There is no match."
        for query, listed in {
            "kernel:lift": ["50", "53", "53.2"],
            "verdict:close,untr": ["50", "54"],
            "stream:2 name:cuLaunch*": ["54"],
            "thread:2": ["55"],
            "errors": ["55"],
            "range:forward depth:0": ["47", "49", "51"],
            "name:absent": [],
        }.items():
            await user.answer("f", query)
            assert user.listed == listed, query
        assert "No call passes" in user.screen
        await user.press("j", "escape", "L")
        assert user.listed == ["46", "48", "50", "52", "53", "53.1", "53.2", "54"]
        await user.answer("f", "colour:red")
        assert "there is no filter colour:" in user.screen


@run_async
async def test_keys_that_arrive_in_a_burst_keep_their_order(pair):
    async with viewing(*pair) as user:
        for key in ["slash", *"qb", "backspace", "backspace", *"cudamalloc", "enter", "2"]:
            user.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await user.settle()
        assert "Buffers of 42, cudaMalloc" in user.screen


@run_async
async def test_the_mouse(pair):
    async with viewing(*pair) as user:
        await user.click("lift<<<")
        assert user.call == "50"
        await user.click("3 Code")
        assert ".entry lift(" in user.screen
        await user.click("1 Calls")
        await user.pilot.click("OverviewStrip", offset=(77, 0))
        await user.settle()
        assert user.call == "56"
        await user.pilot._post_mouse_events([events.MouseScrollUp], "CallList", offset=(5, 3))
        await user.settle()
        assert user.call == "54"
        await user.click("fast<<<", times=2)
        assert "Buffers of 54, fast" in user.screen


@run_async
async def test_the_command_palette_and_the_themes(pair):
    async with viewing(*pair) as user:
        await user.press("T")
        assert not user.app.current_theme.dark
        await user.press("ctrl+p")
        user.app.focused.value = "next divergence or"
        await user.wait_for("Go to the next divergence")
        await user.press("enter")
        assert user.call == "53.2"


@run_async
async def test_text_from_a_trace_is_neither_markup_nor_escape_codes(own_pair):
    with sqlite3.connect(own_pair[0]) as database:
        database.execute("UPDATE kernels SET demangled = ?", [sample.HOSTILE])
    with sqlite3.connect(own_pair[1]) as database:
        database.execute("UPDATE verdicts SET reason = ?", [sample.HOSTILE])
    async with viewing(*own_pair, size=LARGE) as user:
        for key in "2345":
            await user.press(key)
            assert "\x1b" not in user.screen
            assert r"[bold red]x[/] \x1b[2J" in user.screen[user.screen.index("5 Summary") :]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE calls SET arguments = x'ff' WHERE id = 52",
        "UPDATE calls SET depth = 1e15, parent = 999, range = 999 WHERE id = 52",
        "UPDATE packs SET data = x'00'; UPDATE allocations SET size = -1 WHERE id = 2",
        "UPDATE images SET data = x'00'; UPDATE kernels SET params = '[[], [-5, 1000000]]'",
        """UPDATE verdicts SET detail = '{"outputs": [{"offset": "x"}, 3]}'""",
    ],
)
@run_async
async def test_damage_is_reported_and_the_viewer_lives(own_pair, damage):
    for path in own_pair:
        with sqlite3.connect(path) as database:
            database.executescript(damage)
    async with viewing(*own_pair, size=LARGE) as user:
        await user.press(*"2345")
        assert "the trace is damaged" in " ".join(user.app.messages)
        assert "Translated machine" in user.screen


@run_async
async def test_a_trace_with_no_calls_says_so(tmp_path):
    TraceWriter(tmp_path / "none.db").close(complete=True)
    async with viewing(tmp_path / "none.db") as user:
        assert "The program made no CUDA call." in user.screen
        await user.press(*"jGde2nts3a4l")
        assert "There is no replay yet" in user.screen


@run_async
async def test_a_long_list_is_held_a_window_at_a_time(tmp_path):
    async with viewing(sample.write_long(tmp_path / "long.db", 20_000), size=(80, 60)) as user:
        assert user.call == "10001"
        height = user.app.calls.rows_in_sight - 1
        await user.press(*["pagedown"] * 8)
        assert user.call == str(10001 + 8 * height)
        assert len(user.listed) <= 300
        await user.press("G")
        assert "20000" in user.cursor_line


@run_async
async def test_keys_work_during_a_search_and_escape_stops_it(pair, monkeypatch):
    started, take = threading.Event(), CallIndex.take

    def endless(index, wanted, start, count, progress=None):
        while wanted.text:
            started.set()
            progress(0, 1)
            threading.Event().wait(0.01)
        return take(index, wanted, start, count)

    async with viewing(*pair) as user:
        monkeypatch.setattr(CallIndex, "take", endless)
        await user.answer("/", "rare", wait=False)
        while not started.is_set():
            await user.pilot.pause(0.01)
        await user.pilot.press("k")
        await user.wait_for("Call 51,")
        await user.wait_for("searching, 0%")
        await user.press("escape")
        assert user.said == "Search stopped."


def test_without_a_terminal_it_names_the_other_commands(cli, pair):
    finished = cli("view", *pair)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "use diff or dump" in finished.stderr


def test_in_a_terminal_with_no_color_it_draws_in_grey_and_quits(pair):
    ours, theirs = pty.openpty()
    environment = {
        **os.environ,
        "NO_COLOR": "1",
        "TERM": "xterm",
        "COLORTERM": "truecolor",
        "COLUMNS": "80",
        "LINES": "24",
    }
    command = [sys.executable, "-m", "zluda_trace.tui.cli", "view", *pair]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        drawn = b""
        while b"constant ratio 2" not in drawn and select.select([ours], [], [], 60)[0]:
            drawn += os.read(ours, 1 << 16)
        os.write(ours, b"q")
        while process.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    colours = set(re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)", drawn))
    assert b"constant ratio 2" in drawn
    assert {red == green == blue for red, green, blue in colours} == {True}
