"""Keys in the order in which they were typed.

Textual hands each key to whatever has the focus when it arrives. In a burst such as `/softmax`, as a slow
link delivers it, the letters would arrive before `/` has opened its prompt, and be taken for commands. So
each key waits here until the one before it has had its effect.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual import events
from textual.app import App

from zluda_trace.tui.viewer.background import start

_LONGEST_WAIT = 1.0
_POLL = 0.01
_ROUNDS = 2
"""A key goes up from the focused widget to the app, and the message that it causes does the same."""


class Typeahead:
    def __init__(
        self, app: App[Any], deliver: Callable[[events.Key], Awaitable[None]], moving: Callable[[], bool]
    ):
        """`moving` says whether the cursor is on its way somewhere."""
        self._app, self._deliver, self._moving = app, deliver, moving
        self._keys: deque[events.Key] = deque()

    def add(self, key: events.Key) -> None:
        self._keys.append(key)
        if len(self._keys) == 1:
            start(self._app, self._serve)

    async def _serve(self) -> None:
        while self._keys:
            await self._deliver(self._keys[0])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._take_effect(), _LONGEST_WAIT)
            self._keys.popleft()

    async def _take_effect(self) -> None:
        app = self._app
        for _ in range(_ROUNDS):
            for node in (app.focused or app.screen).ancestors_with_self:
                done = asyncio.Event()
                if node.call_later(done.set):
                    while node.is_running and not done.is_set():
                        with suppress(TimeoutError):
                            await asyncio.wait_for(done.wait(), _POLL)
        while len(self._keys) > 1 and self._keys[1].key != "escape" and self._moving():
            await asyncio.sleep(_POLL)
