"""Opening whatever a user gives: a trace file, a bundle, a log of ZLUDA's, or device code."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zluda_trace.common.text import ENCODING_ADVICE
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.database import NotATrace
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.importers.log_files import find_log


@contextmanager
def open_trace(path: Path | str, wanted: str = "a trace, a bundle or a log of ZLUDA's") -> Iterator[Trace]:
    """Raises `TraceError` if `path` is none of these, or is damaged. `wanted` is what the caller takes."""
    path = Path(path)
    with ExitStack() as cleanup:
        if log := find_log(path, cleanup):
            from zluda_trace.tracer.importers.log_converter import convert

            converted = (
                Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-"))) / "log.db"
            )
            convert(log, converted)
            trace = cleanup.enter_context(Trace(converted))
            trace.path = path
        else:
            try:
                trace = cleanup.enter_context(Trace(path))
            except NotATrace:
                raise TraceError(f"{path}: not {wanted}. {ENCODING_ADVICE}") from None
        yield trace
