"""The other commands, run for the viewer.

Each is `zluda-trace ... --json` in a process of its own: it can be stopped at once whatever it is doing, and
the viewer needs neither LLVM nor a driver. The user sees the options, and may change them, before it starts.
"""

import asyncio
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from zluda_trace.common.progress import Progress
from zluda_trace.common.system.files import split_words
from zluda_trace.common.system.signals import INTERRUPT, INTERRUPTIBLE
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.statuses import BAD_INPUT, PROGRESS_VARIABLE

COMMAND: Sequence[str] = (sys.executable, "-P", "-m", "zluda_trace.tui.cli")
_GRACE_SECONDS = 3
_LONGEST_LINE = 1 << 24
_PROGRESS = re.compile(r"progress (\d+) (\d+)")


def split_options(text: str) -> list[str]:
    try:
        return split_words(text)
    except ValueError as error:
        raise ReplayError(str(error).lower()) from None


async def run_command(arguments: Sequence[str], progress: Progress) -> dict[str, Any]:
    """Raises `ReplayError` with the command's complaint. Cancelling this ends the process."""
    process = await asyncio.create_subprocess_exec(
        *(*COMMAND, *arguments, "--json"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, PROGRESS_VARIABLE: "1"},
        limit=_LONGEST_LINE,
        creationflags=INTERRUPTIBLE,
    )
    assert process.stdout and process.stderr
    try:
        printed, complaint = await asyncio.gather(process.stdout.read(), _listen(process.stderr, progress))
        status = await process.wait()
    finally:
        await _end(process)
    with suppress(ValueError):
        if status != BAD_INPUT and isinstance(answer := json.loads(printed), dict):
            return answer
    raise ReplayError(complaint.removeprefix("zluda-trace: ") or f"{arguments[0]} ended with status {status}")


async def _listen(errors: asyncio.StreamReader, progress: Progress) -> str:
    last_line = ""
    async for raw in errors:
        line = raw.decode(errors="replace").strip()
        if counts := _PROGRESS.fullmatch(line):
            progress(int(counts[1]), int(counts[2]))
        elif line:
            last_line = line
    return last_line


async def _end(process: asyncio.subprocess.Process) -> None:
    """First as Ctrl-C would, so that it removes what it had half written."""
    if process.returncode is None:
        with suppress(OSError):
            process.send_signal(INTERRUPT)
            try:
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
            except TimeoutError:
                process.kill()
                await process.wait()
