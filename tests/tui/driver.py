"""Driving the viewer as a user does, with Textual's Pilot."""

import asyncio
import difflib
import functools
import inspect
import os
from contextlib import asynccontextmanager
from pathlib import Path

from textual import events
from textual.keys import _character_to_key

from zluda_trace.tui.models.opening import open_browser
from zluda_trace.tui.viewer.app import Viewer

SMALL, LARGE = (80, 24), (200, 50)
SNAPSHOTS = Path(__file__).with_name("snapshots")


def run_async(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


def _named(key):
    return (_character_to_key(key), key) if len(key) == 1 else (key, None)


class HeardViewer(Viewer):
    """Keeps its notifications, which would otherwise expire."""

    CSS_PATH = Path(inspect.getfile(Viewer)).with_name(Viewer.CSS_PATH)
    messages = ()

    def notify(self, message, **options):
        self.messages = (*self.messages, message)


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def settle(self):
        """Wait until all background work, and all that follows from it, is done."""
        quiet = 0
        while quiet < 2:
            await self.pilot.pause(0)
            quiet = 0 if self._is_drawing() else quiet + 1
            while any(not worker.is_finished for worker in self.app.workers):
                quiet = 0
                await asyncio.sleep(0.01)

    def _is_drawing(self):
        """The footer is rebuilt after a refresh, in a batch that holds back layout. Pilot misses both."""
        screen = self.app.screen
        return bool(
            self.app._batch_count or screen._callbacks or screen._next_callbacks or screen._layout_required
        )

    async def wait_for(self, text):
        async with asyncio.timeout(120):
            while text not in self.screen:
                await asyncio.sleep(0.05)

    async def press(self, *keys):
        for key in keys:
            self.app.post_message(events.Key(*_named(key)))
            await self.settle()

    async def answer(self, key, text, wait=True):
        """Open a prompt, and put `text` in place of what it offers."""
        await self.press(key)
        self.app.focused.value = text
        await (self.press if wait else self.pilot.press)("enter")

    async def click(self, text, times=1):
        """Click where `text` first is on the screen."""
        y, line = next((y, line) for y, line in enumerate(self.screen.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), y), times=times)
        await self.settle()

    @property
    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "".join(strip.text.rstrip() + "\n" for strip in strips)

    @property
    def call(self):
        return self.app.calls.row.label

    @property
    def listed(self):
        return [line.row.label for line in self.app.calls._lines if line.row]

    @property
    def cursor_line(self):
        return next(line for line in self.screen.splitlines() if line.startswith("▌"))

    @property
    def said(self):
        return self.app.messages[-1]

    def matches_snapshot(self, name):
        """UPDATE_SNAPSHOTS=1 writes the screen instead; read the difference before committing it."""
        path = SNAPSHOTS / f"{name}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(self.screen, encoding="utf-8")
        changes = difflib.unified_diff(
            path.read_text(encoding="utf-8").splitlines(), self.screen.splitlines()
        )
        assert not (difference := "\n".join(changes)), f"{path.name}:\n{difference}"


@asynccontextmanager
async def viewing(path, other=None, size=SMALL):
    with open_browser(path, other) as browser:
        async with HeardViewer(browser).run_test(size=size) as pilot:
            user = User(pilot)
            await user.settle()
            yield user
