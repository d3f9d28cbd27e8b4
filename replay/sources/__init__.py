"""Opening whatever a user gives as a trace: a trace file, a bundle, or a log folder of ZLUDA's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.tracer.format.reader import Trace


@contextmanager
def open_trace(path: Path | str) -> Iterator[Trace]:
    """Raises `TraceError` if `path` is none of these, or is damaged."""
    with Trace(path) as trace:
        yield trace
