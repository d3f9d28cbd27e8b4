"""From the paths that a user gives to a `Browser`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.replay.browse.entries import Browser
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.sources import open_trace


@contextmanager
def open_browser(path: Path, other: Path | None = None) -> Iterator[Browser]:
    """`other` is a result, or a second recording. With none, a bundle's first result is taken."""
    with open_trace(path) as trace:
        if trace.is_result:
            raise ReplayError(f"{path} is a result, and holds no calls: give its recording first")
        yield Browser(trace)
