"""Compressing packs on other threads, while the writer's own goes on storing."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import zstandard

from zluda_trace.common.system import host

_SAMPLE_BYTES = 8 << 10
_MOST_THREADS = 8
_MOST_WAITING = 64


class Packed(NamedTuple):
    """A `Pack`, whose data may be only lent."""

    id: int
    size: int
    data: bytes | memoryview


class Compressors:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(min(host.core_count(), _MOST_THREADS), "compress")
        self._local = threading.local()
        self._waiting: deque[Future[Packed]] = deque()

    def add(self, id: int, raw: memoryview) -> Iterator[Packed]:
        """Gives the packs that are ready to be stored."""
        # Most device data is floating-point noise, where compressing is slow and saves a tenth.
        sample = raw[:_SAMPLE_BYTES]
        if len(self._compress(sample)) > 0.85 * len(sample):
            yield Packed(id, len(raw), raw)
        else:
            self._waiting.append(self._pool.submit(self._shrunk, id, bytes(raw)))
        while self._waiting and (self._waiting[0].done() or len(self._waiting) > _MOST_WAITING):
            yield self._waiting.popleft().result()

    def rest(self) -> Iterator[Packed]:
        while self._waiting:
            yield self._waiting.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _shrunk(self, id: int, raw: bytes) -> Packed:
        return Packed(id, len(raw), min(raw, self._compress(raw), key=len))

    def _compress(self, data: bytes | memoryview) -> bytes:
        if not hasattr(self._local, "compressor"):
            self._local.compressor = zstandard.ZstdCompressor(level=1)
        compressor: zstandard.ZstdCompressor = self._local.compressor
        return compressor.compress(data)
