"""Opening whatever a user gives as a trace: a trace file, a bundle, or a log of ZLUDA's."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zluda_trace.replay.sources.log_files import find_log
from zluda_trace.tracer.format.reader import Trace


@contextmanager
def open_trace(path: Path | str) -> Iterator[Trace]:
    """Raises `TraceError` if `path` is none of these, or is damaged."""
    path = Path(path)
    with ExitStack() as cleanup:
        if log := find_log(path, cleanup):
            from zluda_trace.replay.sources.log_converter import convert

            converted = (
                Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-"))) / "log.db"
            )
            convert(log, converted)
            trace = cleanup.enter_context(Trace(converted))
            trace.path = path
        else:
            trace = cleanup.enter_context(Trace(path))
        yield trace
