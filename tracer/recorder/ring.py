"""The reading end of a process's ring."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zluda_trace.tracer.agent import FOLDER
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.native import build_library
from zluda_trace.tracer.recorder.protocol import HEADER, LIMIT

CALL_COLUMNS = 10
_WORDS = [struct.Struct(f"<{count}Q") for count in range(32)]


class Batch(NamedTuple):
    """Good until the next batch of any ring."""

    calls: NDArray[np.int64]
    """A row for each call, as `Call` has them less the arguments. 0 stands for no parent, stream or range, and
    a duration of -1 for a call in flight."""
    blob_ends: NDArray[np.int64]
    """Call i's arguments are `blobs[blob_ends[i] : blob_ends[i + 1]]`."""
    blobs: bytes
    events: Iterator[tuple[int, tuple[int, ...], memoryview]]
    """The kind, words and bytes of each other event."""


class _Drain:
    def __init__(self) -> None:
        header = {"protocol.h": (FOLDER / "protocol.h").read_bytes()}
        path = build_library(
            "libzluda-trace-drain.so", [Path(__file__).with_name("drain.c")], generated=header
        )
        self.library = ctypes.CDLL(str(path))
        layout = (ctypes.c_size_t * 6).in_dll(self.library, "batch_layout")
        size, self.calls, self.blob_ends, self.others, self.blobs, self.read_position = layout
        self.batch = np.zeros(size, np.uint8)

    def words(self, offset: int, count: int) -> NDArray[np.int64]:
        return self.batch[offset : offset + 8 * count].view(np.int64)


@cache
def _drain() -> _Drain:
    return _Drain()


def prepare() -> None:
    """Build now what reading needs, so that a failure comes before the program starts."""
    _drain()


def shared_memory(name: str, size: int) -> tuple[int, mmap.mmap]:
    """A descriptor to pass on, and our mapping. It has no name in any folder, so nothing is left behind."""
    descriptor = os.memfd_create(f"zluda-trace-{name}")
    os.ftruncate(descriptor, size)
    return descriptor, mmap.mmap(descriptor, size)


class Ring:
    def __init__(self) -> None:
        self.descriptor, memory = shared_memory("ring", LIMIT["ring_header"] + LIMIT["ring"])
        self._address = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data)
        self._positions = memoryview(memory)[: LIMIT["ring_header"]].cast("Q")
        self._data = memoryview(memory)[LIMIT["ring_header"] :]

    @property
    def backlog(self) -> int:
        return self._positions[0] - self._positions[_drain().read_position // 8]

    def batches(self) -> Iterator[Batch]:
        """All that the ring holds now. The program gets the room back as each batch is done with."""
        drain, written = _drain(), self._positions[0]
        while self._positions[drain.read_position // 8] < written:
            drain.library.drain(self._address, ctypes.c_void_p(drain.batch.ctypes.data))
            calls, others, end, damaged = drain.words(0, 4).tolist()
            ends = drain.words(drain.blob_ends, calls + 1)
            yield Batch(
                drain.words(drain.calls, calls * CALL_COLUMNS).reshape(calls, CALL_COLUMNS),
                ends,
                drain.batch[drain.blobs : drain.blobs + ends[-1]].tobytes(),
                self._events(drain.words(drain.others, others).tolist()),
            )
            if damaged:
                raise TracerError("the program overwrote the recorder's ring, which lies in its memory")
            self._positions[drain.read_position // 8] = end

    def _events(self, offsets: list[int]) -> Iterator[tuple[int, tuple[int, ...], memoryview]]:
        data = self._data
        for offset in offsets:
            size, kind, count = HEADER.unpack_from(data, offset)
            words = _WORDS[count].unpack_from(data, offset + HEADER.size)
            yield kind, words, data[offset + HEADER.size + 8 * count : offset + size]
