"""Makes the screenshots: the real viewer, on the pair with the planted fault in traces/."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from zluda_trace.tui.models.opening import open_browser
from zluda_trace.tui.viewer.app import Viewer

DOCS = Path(__file__).parent
TRACES = DOCS.parent / "traces"
SIZE = 160, 42
KEYS = {
    # Only the launches, and the buffer in rows as wide as the demo's picture.
    "screenshot.svg": ((), ("L", "2", "w", *"128", "enter")),
    # Explain the launch, and step through the thread that is named.
    "stepping.svg": ((), ("z", "e", "enter"), ("S", "enter")),
}
WEB_FONT = re.compile(r"@font-face \{.*?\}", re.DOTALL)


async def screenshot(presses: Sequence[Sequence[str]]) -> str:
    with open_browser(TRACES / "demo.db", TRACES / "demo.planted.db") as browser:
        viewer = Viewer(browser)
        async with viewer.run_test(size=SIZE) as pilot:
            for keys in presses:
                await pilot.press(*keys)
                await pilot.pause(0.5)
                while any(not worker.is_finished for worker in viewer.workers):
                    await pilot.pause(0.5)
            return viewer.export_screenshot(title="zluda-trace view demo.db demo.planted.db", simplify=True)


if __name__ == "__main__":
    for name, presses in KEYS.items():
        (DOCS / name).write_text(WEB_FONT.sub("", asyncio.run(screenshot(presses))), encoding="utf-8")
