"""The viewer's buffers and its plot of errors."""

import sqlite3

from tests.tui import sample
from tests.tui.driver import LARGE, run_async, viewing

# Element 1000 of the wrong launch: ((1000 / 4 + 1) * 2 + 0.5) * 3, and twice that.
FIRST_WRONG = ["▌≠", "1000", "251.0", "1507.5", "3015.0", "+1508", "8,388,608"]


@run_async
async def test_jumping_between_differences(pair):
    async with viewing(*pair) as user:
        await user.press("enter")
        assert user.cursor_line.split()[:7] == FIRST_WRONG
        await user.press("n")
        assert user.cursor_line.split()[1] == "3000"
        await user.press("n")
        assert user.said == "No further difference in this buffer."
        await user.press("N")
        assert user.cursor_line.split()[1] == "1199"
        await user.press("G")
        assert user.cursor_line.split()[1:5] == ["4095", "1024.75", "6150.0", "6150.0"]


@run_async
async def test_another_type_and_hexadecimal(pair):
    async with viewing(*pair) as user:
        await user.press("2", "H")
        assert user.cursor_line.split()[3:5] == ["0x44bc7000", "0x453c7000"]
        await user.press("H", "t", "home", "j", "enter", "j")
        assert "int16[8,192]" in user.screen
        assert user.cursor_line.split()[1:6] == ["2001", str(0x437B), str(0x44BC), str(0x453C), "+128"]


@run_async
async def test_a_row_width_shapes_the_heat_map(pair):
    async with viewing(*pair, size=LARGE) as user:
        await user.press("2")
        await user.answer("w", "100")
        await user.press("m")
        assert "Differences in rows of 100" in user.screen
        rows = {
            line[85:].split()[0]: line for line in user.screen.splitlines() if "··" in line or "██" in line
        }
        assert "·" not in rows["10"].split("10 ")[-1][:50]
        assert rows["30"].count("█") == 5
        await user.answer(":", "30, 4")
        assert user.app.focused.cursor == 3004
        await user.click("█" * 40)
        assert user.app.focused.cursor == 1000
        await user.answer(":", "4096")
        assert "only 4,096 elements" in user.screen


@run_async
async def test_from_an_element_to_the_calls_that_wrote_it(pair):
    async with viewing(*pair) as user:
        await user.press("2", "right")
        assert "alloc2  float32[4,096]  16 KiB, unchanged" in user.screen
        await user.answer(":", "12")
        for writer in (sample.CLOSE, sample.FIRST_SCALE, 45):
            await user.press("s")
            assert (user.call, user.app.focused.cursor) == (str(writer), 12)
        await user.press("s")
        assert user.said == "No earlier call wrote this element."
        await user.press("backspace")
        assert user.cursor_line.split()[1:4] == ["12", "0.0", "8.0"]


@run_async
async def test_with_no_result_it_shows_what_a_call_changed(pair):
    async with viewing(pair[0]) as user:
        await user.answer(":", str(sample.CLOSE))
        await user.press("2")
        assert ["index", "before", "after", "change"] in map(str.split, user.screen.splitlines())
        assert user.cursor_line.split()[:5] == ["▌*", "0", "2.0", "2.5", "+0.5"]
        await user.press("K")
        assert "This call touches no memory" in user.screen


@run_async
async def test_contents_that_were_not_captured_are_said_to_be_missing(own_pair):
    with sqlite3.connect(own_pair[0]) as database:
        database.execute("DELETE FROM pages")
    async with viewing(*own_pair) as user:
        await user.press("2", "m")
        assert user.cursor_line.split()[1:7] == ["1000", "no", "data", "no", "data", "3015.0"]
        assert "no data 3,072" in user.screen


@run_async
async def test_the_plot_of_errors_leads_to_each_launch(pair):
    async with viewing(*pair) as user:
        await user.press("4", "left", "m", "m")
        assert "call 50, lift: error in ULPs 1  ≈ close" in user.screen
        await user.click("∞")
        assert "call 53.2, lift: a new NaN or infinity" in user.screen
        await user.press("enter")
        assert user.cursor_line.split()[1:5:3] == ["7", "nan"]
