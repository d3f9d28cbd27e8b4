"""Copies of device memory: as it was before the window's first step, and each page that was written since."""

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from zluda_trace.common.native import load_library
from zluda_trace.common.system.memory import zero_pages
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.format.pages import PAGE_SIZE, UNKNOWN, Hashes, page_count
from zluda_trace.tracer.format.records import Allocation
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.recorder.sink import Numbers

NON_FINITE = ("nan", "infinity")
"""In the order of pages.c."""
_CHUNK_BYTES = 32 << 20
_PAGES_AT_A_TIME = 1024


class NonFinite(NamedTuple):
    cause: str
    address: int
    bits: bytes
    has_finite: bool
    """Whether finite values were written beside it."""


class PageStore:
    """Slots for pages, known by their addresses. Beyond `in_memory` bytes they are in a file with no name."""

    def __init__(self, folder: Path, in_memory: int) -> None:
        self.size = 0
        self._library = load_library("libzluda-trace-pages.so", [Path(__file__).with_name("pages.c")])
        self._folder, self._in_memory = folder, in_memory
        self._chunks: list[memoryview] = []
        self._free: Numbers = np.empty(0, np.int64)
        self._free_count = 0

    def store(self, data: memoryview, which: Numbers, old: Numbers, wanted: int) -> tuple[Numbers, Numbers]:
        """The slots that hold these pages, and a `Finding` of pages.c for each of `NON_FINITE`."""
        while self._free_count < len(which):
            self._grow()
        self._free_count -= len(which)
        slots = self._free[self._free_count : self._free_count + len(which)].copy()
        found = np.zeros((len(NON_FINITE), 5), np.int64)
        source = np.frombuffer(data, np.uint8)
        _call(self._library.store_pages, source, len(data), which, len(which), slots, old, wanted, found)
        return slots, found

    def gather(self, slots: Numbers) -> memoryview:
        pages = np.empty(len(slots) * PAGE_SIZE, np.uint8)
        _call(self._library.gather_pages, slots, len(slots), pages)
        return pages.data

    def release(self, slots: Numbers) -> None:
        """0 stands for no slot."""
        slots = slots[slots != 0]
        self._free[self._free_count : self._free_count + len(slots)] = slots
        self._free_count += len(slots)

    def _grow(self) -> None:
        self._chunks.append(zero_pages(_CHUNK_BYTES) if self.size < self._in_memory else self._file_chunk())
        self.size += _CHUNK_BYTES
        if len(self._free) < self.size // PAGE_SIZE:
            self._free = np.resize(self._free, 2 * self.size // PAGE_SIZE)
        start = np.frombuffer(self._chunks[-1], np.uint8).ctypes.data
        self.release(np.arange(start, start + _CHUNK_BYTES, PAGE_SIZE))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _file_chunk(self) -> memoryview:
        """It is written before it is mapped, since a full disk would crash a store to the mapping."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(bytes(_CHUNK_BYTES))
            self._file.flush()
            return memoryview(mmap.mmap(self._file.fileno(), _CHUNK_BYTES, offset=offset))
        except OSError as error:
            raise TracerError(
                f"no room in {self._folder} for a copy of GPU memory: {error.strerror}"
            ) from error


def _call(function: "ctypes._NamedFuncPointer", *arguments: int | np.ndarray) -> None:
    function(*(ctypes.c_void_p(each if isinstance(each, int) else each.ctypes.data) for each in arguments))


class AllocationCopy:
    """One allocation before the window's first step."""

    def __init__(self, row: Allocation, store: PageStore) -> None:
        self.row = row
        self.store = store
        self.hashes, self.slots, self.slot_hashes, self.newest = np.zeros((4, page_count(row.size)), np.int64)
        """`newest` has each page's slot after the window's last step."""

    def add_pages(
        self, first: int, hashes: Hashes, data: memoryview, wanted: Collection[str]
    ) -> tuple["NewContents", list[NonFinite]]:
        which = np.flatnonzero(hashes != UNKNOWN)
        pages = which + first
        mask = sum(1 << bit for bit, cause in enumerate(NON_FINITE) if cause in wanted)
        slots, found = self.store.store(data, which, self.newest[pages], mask)
        self.newest[pages] = slots
        return NewContents(self, pages, hashes[which], slots), list(self._non_finite(first, found))

    def _non_finite(self, first: int, found: Numbers) -> Iterator[NonFinite]:
        for cause, (page, offset, size, bits, has_finite) in zip(NON_FINITE, found.tolist(), strict=True):
            if size:
                address = self.row.address + (first + page) * PAGE_SIZE + offset
                yield NonFinite(
                    cause, address, bits.to_bytes(8, "little", signed=True)[:size], bool(has_finite)
                )

    def write_contents(self, writer: TraceWriter) -> None:
        pages = np.flatnonzero((self.slots != 0) & (self.slot_hashes == self.hashes))
        NewContents(self, pages, self.hashes[pages], self.slots[pages]).write(writer)


class NewHashes(NamedTuple):
    """A `Write`."""

    allocation: AllocationCopy
    step: int
    first: int
    pages: int
    hashes: bytes

    @property
    def size(self) -> int:
        return len(self.hashes)

    def apply(self) -> None:
        self.allocation.hashes[self.first : self.first + self.pages] = np.frombuffer(self.hashes, np.int64)

    def write(self, writer: TraceWriter) -> None:
        writer.add_hashes(self.step, self.allocation.row.id, self.first, self.pages, self.hashes)


class NewContents(NamedTuple):
    allocation: AllocationCopy
    pages: Numbers
    hashes: Hashes
    slots: Numbers

    @property
    def size(self) -> int:
        return len(self.pages) * PAGE_SIZE

    def apply(self) -> None:
        allocation = self.allocation
        allocation.store.release(allocation.slots[self.pages])
        allocation.slots[self.pages], allocation.slot_hashes[self.pages] = self.slots, self.hashes

    def write(self, writer: TraceWriter) -> None:
        for start in range(0, len(self.pages), _PAGES_AT_A_TIME):
            batch = slice(start, start + _PAGES_AT_A_TIME)
            data = self.allocation.store.gather(self.slots[batch])
            past_the_end = max(0, (int(self.pages[batch][-1]) + 1) * PAGE_SIZE - self.allocation.row.size)
            writer.add_contents(self.hashes[batch], data[: len(data) - past_the_end])


Change = NewHashes | NewContents
"""Applying one moves its allocation's copy past it."""
