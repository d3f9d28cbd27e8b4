"""Makes screenshot.svg: the real viewer, on the pair with the planted fault in traces/."""

import asyncio
import re
from pathlib import Path

from zluda_trace.tui.models.opening import open_browser
from zluda_trace.tui.viewer.app import Viewer

DOCS = Path(__file__).parent
TRACES = DOCS.parent / "traces"
SIZE = 160, 42
KEYS = ((), ("L", "2", "w", *"128", "enter"))
"""Open it; then show only the launches, and the buffer in rows as wide as the demo's picture."""
WEB_FONT = re.compile(r"@font-face \{.*?\}", re.DOTALL)


async def screenshot() -> str:
    with open_browser(TRACES / "demo.db", TRACES / "demo.planted.db") as browser:
        viewer = Viewer(browser)
        async with viewer.run_test(size=SIZE) as pilot:
            for keys in KEYS:
                await pilot.press(*keys)
                await pilot.pause(0.5)
                while any(not worker.is_finished for worker in viewer.workers):
                    await pilot.pause(0.5)
            return viewer.export_screenshot(title="zluda-trace view demo.db demo.planted.db", simplify=True)


if __name__ == "__main__":
    (DOCS / "screenshot.svg").write_text(WEB_FONT.sub("", asyncio.run(screenshot())), encoding="utf-8")
