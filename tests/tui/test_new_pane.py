import subprocess
import sys
from pathlib import Path

from tests.replay.recorded import GALLERY

PANE = """
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.theme import plain
from zluda_trace.tui.viewer.widgets.dialogs import Scroller
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraphs

class ThreadPane(Pane):
    TITLE = "Thread"

    def compose(self):
        yield Scroller(Paragraphs())

    def load(self, browser, row):
        self.query_one(Paragraphs).show([plain(f"made by thread {row.entry.call.thread}")] if row else [])
"""
SESSION = """
import asyncio, pathlib, sys
from zluda_trace.tui.viewer import panes
panes.__path__.append(sys.argv[1])
from tests.tui.driver import viewing

async def main():
    async with viewing(pathlib.Path(sys.argv[2]), size=(100, 24)) as user:
        for key in "7?":
            await user.press(key)
            print(user.screen)
asyncio.run(main())
"""


def test_one_new_file_is_a_pane_with_a_tab_a_key_and_its_help(tmp_path):
    (tmp_path / "thread.py").write_text(PANE)
    command = [sys.executable, "-c", SESSION, tmp_path, GALLERY]
    screens = subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8", timeout=60)
    assert "7 Thread" in screens
    assert "made by thread 1" in screens
    assert "1 2 3 4 5 6 7 Calls, Buffer, Code, Errors, Summary, Step, Thread" in screens
