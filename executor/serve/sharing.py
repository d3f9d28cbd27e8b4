"""Memory that the program and the worker both see: pinned, mapped and managed memory.

It all lies in one sparse file, each byte at the offset that is its address in the program. So ranges that
share a page agree without any bookkeeping. Memory that the program already has (`cudaHostRegister`) is
*adopted*: its pages are replaced, in place, by the file's, and by private ones again when it is given back.
The program's threads are stopped for that moment (stubs/pause.c), so that no store is lost.
"""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from zluda_trace.common.system.memory import create_memory_file
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.serve.protocol import SPAN, Message, Operation

_FILE_NAME = "zluda-trace-shared"
_ADDRESS_SPACE = 1 << 47
_PUNCH_HOLE = 3

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]


class SharedMemory:
    def __init__(self, pid: int, command: Callable[..., Message]) -> None:
        self.file = create_memory_file(_FILE_NAME)
        self._pid, self._command = pid, command
        self._lock = threading.Lock()
        self._made: dict[int, range] = {}
        self._adopted: dict[int, range] = {}
        """The whole pages of each range, by the address that was asked for."""
        self._kept: list[range] = []
        """Pages that were given back but could not be made private again."""

    def share(self, size: int, address: int | None = None, alignment: int = 0) -> tuple[int, memoryview]:
        with self._lock:
            os.ftruncate(self.file, _ADDRESS_SPACE)
            if address is None:
                address = self._command(Operation.SHARE, alignment, len(_pages(0, size))).a
                pages = self._made[address] = _pages(address, size)
            else:
                pages = self._adopt(address, size)
        return address, self._view(pages)[address - pages.start :][:size]

    def unshare(self, address: int) -> None:
        with self._lock:
            if pages := self._made.pop(address, None):
                self._command(Operation.RELEASE, pages.start, len(pages))
                self._discard(pages)
                return
            for pages in self._unshared(self._adopted.pop(address)):
                with suppress(OSError):  # the program may have unmapped some, or not let itself be paused
                    self._command(Operation.RESTORE, pages.start, len(pages))
                if any(_FILE_NAME in mapping for mapping in self._mappings(pages)):
                    self._kept.append(pages)
                else:
                    self._discard(pages)
            self._announce()

    def _adopt(self, address: int, size: int) -> range:
        whole = _pages(address, size)
        if any(" rw-s " in mapping and _FILE_NAME not in mapping for mapping in self._mappings(whole)):
            raise Unsupported("memory that is mapped with MAP_SHARED cannot be registered")
        try:
            for pages in self._unshared(whole):
                self._command(Operation.ADOPT, pages.start, len(pages))
        except PermissionError:
            raise Unsupported(
                "registering memory needs ptrace, to pause the program's other threads, and it is refused "
                "here or a debugger is attached"
            ) from None
        self._adopted[address] = whole
        self._announce()
        return whole

    def _unshared(self, pages: range) -> Iterator[range]:
        """The parts of `pages` that no shared range covers."""
        start = pages.start
        for other in sorted([*self._made.values(), *self._adopted.values()], key=lambda span: span.start):
            if other.start < pages.stop and other.stop > start:
                if other.start > start:
                    yield range(start, other.start)
                start = other.stop
        if start < pages.stop:
            yield range(start, pages.stop)

    def _mappings(self, pages: range) -> Iterator[str]:
        """The lines of the program's memory map that overlap `pages`."""
        for line in Path(f"/proc/{self._pid}/maps").read_text(errors="replace").splitlines():
            start, stop = (int(end, 16) for end in line.split()[0].split("-"))
            if start < pages.stop and stop > pages.start:
                yield line

    def _announce(self) -> None:
        spans = b"".join(
            SPAN.pack(pages.start, len(pages)) for pages in (*self._adopted.values(), *self._kept)
        )
        self._command(Operation.ADOPTED, 0, 0, spans)

    def _discard(self, pages: range) -> None:
        _libc.fallocate(self.file, _PUNCH_HOLE, pages.start, len(pages))

    def _view(self, pages: range) -> memoryview:
        # Python's own mmap would keep a descriptor open for each.
        access = mmap.PROT_READ | mmap.PROT_WRITE
        start = _libc.mmap(None, len(pages), access, mmap.MAP_SHARED, self.file, pages.start)
        if start == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        array = (ctypes.c_char * len(pages)).from_address(start)
        weakref.finalize(array, _libc.munmap, start, len(pages))
        return memoryview(array).cast("B")


def _pages(address: int, size: int) -> range:
    return range(address & -mmap.PAGESIZE, -(-(address + max(size, 1)) & -mmap.PAGESIZE))
