"""Writing a result: a trace that names its parent and holds only what differs from it."""

import os
import uuid
from pathlib import Path
from typing import Any, Self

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


class ResultWriter:
    """The result appears under its name only when it is finished, and replaces nothing but another result."""

    def __init__(self, trace: Trace, path: Path | None) -> None:
        self._trace = trace
        self._path = path
        self._pending = 0
        if path:
            _check_replaceable(path)
        folder = (path or default_path(trace, "")).parent
        if not folder.is_dir():
            raise ReplayError(f"{folder}: no such folder")
        self._draft = folder / f".result-{uuid.uuid4().hex}.partial"
        self._writer = TraceWriter(
            self._draft, kind="result", parent=trace.meta.get("id"), parent_name=trace.path.name
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._writer.__exit__(*error)
        self._draft.unlink(missing_ok=True)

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
        path = self._path or default_path(self._trace, backend)
        try:
            _check_replaceable(path)
        except ReplayError:
            path = path.with_suffix(f".{uuid.uuid4().hex[:6]}.db")
        return self._draft.replace(path)

    def _count(self) -> None:
        self._pending += 1
        if self._pending % _ROWS_AT_A_TIME == 0:
            self._writer.commit()


def _check_replaceable(path: Path) -> None:
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        with Trace(path) as old:
            if old.is_result:
                return
    except TraceError:
        pass
    raise ReplayError(f"{path}: already exists, and is not a replay's result")
