"""Where one process's calls, steps and pages go: straight into the trace, or into the flight recorder."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import Hashes
from zluda_trace.tracer.format.writer import TraceWriter

Numbers = NDArray[np.int64]


class Sink(Protocol):
    """A method with the name of one of `TraceWriter` takes what that does. Buffers are only lent."""

    def put(self, record: r.Step | r.Allocation | r.Texture | r.Range) -> None: ...

    def launch_id(self, step: r.Step, launch: r.Launch) -> int: ...

    def add_hashes(self, step: int, allocation: int, first_page: int, count: int, hashes: bytes) -> None: ...

    def add_pages(
        self, step: int, allocation: int, first_page: int, hashes: Hashes, data: memoryview
    ) -> None:
        """Consecutive pages. Those whose hash is `UNKNOWN` are not to be stored."""

    def add_call_table(self, table: Numbers, blob_ends: Numbers, blobs: bytes) -> None: ...

    def finish_call(self, call: r.Call) -> None: ...

    def add_callers(self, rows: Numbers) -> None: ...

    def settle(self) -> None:
        """No work is running and no library call is open, so a replay could start after the steps so far."""

    def close(self) -> None:
        """The process has ended."""


class DirectSink:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer

    def put(self, record: r.Step | r.Allocation | r.Texture | r.Range) -> None:
        self._writer.put(record)

    def launch_id(self, step: r.Step, launch: r.Launch) -> int:
        return self._writer.launch_id(launch)

    def add_hashes(self, step: int, allocation: int, first_page: int, count: int, hashes: bytes) -> None:
        self._writer.add_hashes(step, allocation, first_page, count, hashes)

    def add_pages(
        self, step: int, allocation: int, first_page: int, hashes: Hashes, data: memoryview
    ) -> None:
        self._writer.add_contents(hashes, data)

    def add_call_table(self, table: Numbers, blob_ends: Numbers, blobs: bytes) -> None:
        self._writer.add_call_table(table, blob_ends, blobs)

    def finish_call(self, call: r.Call) -> None:
        self._writer.finish_calls([call])

    def add_callers(self, rows: Numbers) -> None:
        self._writer.add_callers(rows)

    def settle(self) -> None:
        pass

    def close(self) -> None:
        pass
