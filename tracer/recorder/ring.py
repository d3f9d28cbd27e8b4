"""The reading end of a process's ring.

A launch-bound program makes calls several times faster than SQLite stores them. So a ring that is filling up
may be emptied into an overflow file as it is, to be stored later. When that is full too, the program waits.
"""

import ctypes
import os
import struct
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.native import load_library
from zluda_trace.common.system.memory import create_memory_file, map_shared
from zluda_trace.tracer.agent import FOLDER
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.format.records import Call
from zluda_trace.tracer.recorder.protocol import HEADER, LIMIT

CALL_COLUMNS = 10
_SIZE = LIMIT["ring"]
_MOST_OVERFLOW = 2 << 30
_FETCHED = 2 << 20
_WORTH_A_BATCH = 1 << 18
_WORDS = [struct.Struct(f"<{count}Q") for count in range(32)]


class Batch(NamedTuple):
    """Good until the next batch of any ring."""

    calls: NDArray[np.int64]
    """As `TraceWriter.add_call_table` takes them."""
    blob_ends: NDArray[np.int64]
    """Call i's arguments are `blobs[blob_ends[i] : blob_ends[i + 1]]`."""
    blobs: bytes
    events: Iterator[tuple[int, tuple[int, ...], memoryview]]
    """The kind, words and bytes of each other event."""
    callers: NDArray[np.int64]
    """Rows of a call and the hash of its stack, which may be among the events."""


def calls_of(
    table: NDArray[np.int64], blob_ends: NDArray[np.int64], blobs: bytes, rows: NDArray[np.bool_]
) -> Iterator[Call]:
    """Some of a batch's calls."""
    starts, ends = blob_ends[:-1][rows].tolist(), blob_ends[1:][rows].tolist()
    for row, start, end in zip(table[rows].tolist(), starts, ends, strict=True):
        id, parent, depth, thread, function, began, duration, status, stream, range = row
        ending = (None, None) if duration < 0 else (duration, status)
        place = id, parent or None, depth, thread, function, began
        yield Call._make((*place, *ending, stream or None, range or None, blobs[start:end]))


class _Drain:
    def __init__(self) -> None:
        header = {"protocol.h": (FOLDER / "protocol.h").read_bytes()}
        self.library = load_library(
            "libzluda-trace-drain.so", [Path(__file__).with_name("drain.c")], generated=header
        )
        layout = (ctypes.c_size_t * 8).in_dll(self.library, "batch_layout")
        size, self.calls, self.blob_ends, self.others, self.blobs, self.read_position = layout[:6]
        self.callers, self.contents_position = layout[6:]
        self.batch = np.zeros(size, np.uint8)

    def words(self, offset: int, count: int) -> NDArray[np.int64]:
        return self.batch[offset : offset + 8 * count].view(np.int64)


@cache
def load_drain() -> _Drain:
    return _Drain()


class Ring:
    def __init__(self, overflow_folder: Path | None = None) -> None:
        sizes = {"ring": LIMIT["ring_header"] + _SIZE, "contents": LIMIT["contents"]}
        self.handles = [create_memory_file(f"zluda-trace-{name}", size) for name, size in sizes.items()]
        """For the agent."""
        memory, self._contents = map(map_shared, self.handles, sizes.values())
        self.stored = 0
        """How many bytes of events are done with."""
        self._positions = memory[: LIMIT["ring_header"]].cast("Q")
        self._had_contents = False
        self._read = load_drain().read_position // 8
        self._data = memory[LIMIT["ring_header"] :]
        self._overflow = _Overflow(overflow_folder) if overflow_folder else None

    @property
    def backlog(self) -> int:
        return self._positions[0] - self.stored

    @property
    def is_busy(self) -> bool:
        """Whether the program may soon have to wait for room."""
        return self.backlog > (0 if self._had_contents else _WORTH_A_BATCH)

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """The oldest events. The program gets their room back when they are done with."""
        self._had_contents = False
        if self._overflow:
            while self._positions[0] - self._positions[self._read] > _SIZE // 4:
                if not self._overflow.put(stretch := self._stretch()):
                    break
                self._positions[self._read] += len(stretch)
        overflow, drain = self._overflow if self._overflow and self._overflow.waiting else None, load_drain()
        data, size = overflow.oldest() if overflow else (stretch := self._stretch(), len(stretch))
        addresses = (np.frombuffer(data, np.uint8).ctypes.data, len(data), size, drain.batch.ctypes.data)
        drain.library.drain(*map(ctypes.c_void_p, addresses))
        calls, others, used, damaged, callers = drain.words(0, 5).tolist()
        ends = drain.words(drain.blob_ends, calls + 1)
        yield Batch(
            drain.words(drain.calls, calls * CALL_COLUMNS).reshape(calls, CALL_COLUMNS),
            ends,
            drain.batch[drain.blobs : drain.blobs + ends[-1]].tobytes(),
            _events(data, drain.words(drain.others, others).tolist()),
            drain.words(drain.callers, 2 * callers).reshape(callers, 2),
        )
        if damaged:
            raise TracerError("the program overwrote the recorder's ring, which lies in its memory")
        self.stored += used
        if overflow:
            overflow.drop(used)
        else:
            self._positions[self._read] += used

    @contextmanager
    def contents(self, position: int, size: int) -> Iterator[memoryview]:
        """The pages of an event. The program gets their room back when they are done with."""
        self._had_contents = True
        start = position % len(self._contents)
        yield self._contents[start : start + size]
        self._positions[load_drain().contents_position // 8] = position + size

    def close(self) -> None:
        if self._overflow:
            self._overflow.close()

    def _stretch(self) -> memoryview:
        """What is unread, as far as the ring's end."""
        start = self._positions[self._read] % _SIZE
        return self._data[start : start + self._positions[0] - self._positions[self._read]]


class _Overflow:
    """A queue of stretches, in a file with no name."""

    def __init__(self, folder: Path) -> None:
        self.waiting = 0
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._sizes: deque[int] = deque()
        self._end = 0

    def put(self, stretch: memoryview) -> bool:
        """False if there is no room."""
        size = len(stretch)
        try:
            self._file.seek(self._end)
            if self._end + size > _MOST_OVERFLOW or self._file.write(stretch) < size:
                return False
        except OSError:
            return False
        self._sizes.append(size)
        self._end += size
        self.waiting += size
        return True

    def oldest(self) -> tuple[memoryview, int]:
        """The start of the first stretch, with at least one whole event, and the size of all of it."""
        size = self._sizes[0]
        self._file.seek(self._end - self.waiting)
        first = HEADER.unpack(self._file.read(HEADER.size))[0]
        self._file.seek(-HEADER.size, os.SEEK_CUR)
        return memoryview(self._file.read(min(size, _FETCHED + (first & ~7)))), size

    def drop(self, size: int) -> None:
        self.waiting -= size
        self._sizes[0] -= size
        if not self._sizes[0]:
            self._sizes.popleft()
        if not self._sizes:
            self._end = self._file.truncate(0)

    def close(self) -> None:
        self._file.close()


def _events(data: memoryview, offsets: list[int]) -> Iterator[tuple[int, tuple[int, ...], memoryview]]:
    for offset in offsets:
        size, kind, count = HEADER.unpack_from(data, offset)
        words = _WORDS[count].unpack_from(data, offset + HEADER.size)
        yield kind, words, data[offset + HEADER.size + 8 * count : offset + size]
