"""Writing a result: a trace that names its parent and holds only what differs from it."""

import os
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from zluda_trace.common.outputs import writing
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.pages import Hashes
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Divergence, Verdict
from zluda_trace.tracer.format.writer import TraceWriter

CONTENTS_BUDGET = 4 << 30
"""Past this, a result keeps the hashes of differing pages without their contents."""
_ROWS_AT_A_TIME = 4096


def default_path(trace: Trace, backend: str) -> Path:
    """Beside the trace; or in the current folder, if that one cannot be written."""
    folder = trace.path.parent if os.access(trace.path.parent, os.W_OK) else Path()
    return folder / f"{trace.path.stem}.{backend}.db"


def result_path(trace: Trace, backend: str) -> Path:
    """The default path; or one like it, if something other than a result has that name."""
    path = default_path(trace, backend)
    return path if _is_replaceable(path) else path.with_suffix(f".{uuid.uuid4().hex[:6]}.db")


def check_result(path: Path) -> None:
    """Refuses a path where no result may be written."""
    if not path.resolve().parent.is_dir():
        raise ReplayError(f"{path.parent}: no such folder")
    if not _is_replaceable(path):
        raise ReplayError(f"{path}: already exists, and is not a replay's result")


class ResultWriter:
    """The result appears under its name only when it is finished, and replaces nothing but another result."""

    def __init__(self, trace: Trace, path: Path) -> None:
        check_result(path)
        self._path = path
        self._pending = 0
        with ExitStack() as stack:
            draft = stack.enter_context(writing(path, replace=True, inputs=[trace.path]))
            self._writer = stack.enter_context(
                TraceWriter(draft, kind="result", parent=trace.meta.get("id"), parent_name=trace.path.name)
            )
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None:  # Without `finish`, the draft is dropped as after an error.
            error = GeneratorExit, GeneratorExit(), None
        self._stack.__exit__(*error)

    def put(self, row: Verdict | Divergence) -> None:
        self._writer.put(row)
        self._count()

    def add_pages(
        self, step: int, allocation: int, first: int, hashes: Hashes, contents: bytes | None
    ) -> None:
        room = self._writer.stored_bytes < CONTENTS_BUDGET
        self._writer.add_write(step, allocation, first, hashes, contents if room else None)
        self._count()

    def finish(self, backend: str, **meta: Any) -> Path:
        self._writer.set_meta(backend=backend, **meta)
        self._writer.close(complete=True)
        check_result(self._path)
        self._stack.close()
        return self._path

    def _count(self) -> None:
        self._pending += 1
        if self._pending % _ROWS_AT_A_TIME == 0:
            self._writer.commit()


def _is_replaceable(path: Path) -> bool:
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return True
    try:
        with Trace(path) as old:
            return old.is_result
    except TraceError:
        return False
