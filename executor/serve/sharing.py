"""Memory that the program and the worker both see: pinned, mapped and managed memory."""

import ctypes
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

from zluda_trace.common.system.linux.memory import discard
from zluda_trace.common.system.linux.processes import regions
from zluda_trace.common.system.memory import create_memory_file, map_shared
from zluda_trace.common.system.sockets import Connection, close_handle, send_handles
from zluda_trace.executor.interface import AddressTaken, Unsupported
from zluda_trace.executor.serve.protocol import SPAN, Message, Operation

_FILE_NAME = "zluda-trace-shared"
_ADDRESS_SPACE = 1 << 47


class SectionSharing:
    """For Windows, where each allocation is a section, and pages that are in use cannot be replaced."""

    def __init__(self, command: Callable[..., Message]) -> None:
        self._command = command

    def begin(self, connection: Connection) -> None:
        """The stubs need nothing beforehand."""

    def share(
        self, size: int, address: int | None = None, alignment: int = 0, *, same_address: bool = False
    ) -> tuple[int, memoryview]:
        if address is not None:
            raise Unsupported("on Windows, host memory cannot be registered: allocate it with cudaHostAlloc")
        whole = len(_pages(0, size))
        section = create_memory_file(_FILE_NAME, whole)
        try:
            start = self._command(Operation.SHARE, alignment, whole, section.to_bytes(4, "little")).a
            with _undone_on_failure(self.unshare, start):
                return start, map_shared(section, whole, 0, start if same_address else 0)[:size]
        finally:
            close_handle(section)

    def unshare(self, address: int) -> None:
        self._command(Operation.RELEASE, address)


class FileSharing:
    """For Linux. All lies in one sparse file, each byte at the offset that is its address in the program.

    So ranges that share a page agree without any bookkeeping. Memory that the program already has
    (`cudaHostRegister`) is *adopted*: its pages are replaced, in place, by the file's, and by private ones
    again when it is given back. The program's threads are stopped for that moment (stubs/linux/pause.c), so
    that no store is lost.
    """

    def __init__(self, pid: int, command: Callable[..., Message]) -> None:
        self.file = create_memory_file(_FILE_NAME, 0)
        self._pid, self._command = pid, command
        self._lock = threading.Lock()
        self._made: dict[int, range] = {}
        self._adopted: dict[int, range] = {}
        """The whole pages of each range, by the address that was asked for."""
        self._kept: list[range] = []
        """Pages that were given back but could not be made private again."""
        self._mirrored: WeakValueDictionary[range, Any] = WeakValueDictionary()

    def begin(self, connection: Connection) -> None:
        send_handles(connection, [self.file])

    def share(
        self, size: int, address: int | None = None, alignment: int = 0, *, same_address: bool = False
    ) -> tuple[int, memoryview]:
        with self._lock:
            os.ftruncate(self.file, _ADDRESS_SPACE)
            if address is None:
                address = self._command(Operation.SHARE, alignment, len(_pages(0, size))).a
                pages = self._made[address] = _pages(address, size)
            else:
                pages = self._adopt(address, size)
        with _undone_on_failure(self.unshare, address):
            view = self._mirror(pages) if same_address else map_shared(self.file, len(pages), pages.start)
        return address, view[address - pages.start :][:size]

    def _mirror(self, pages: range) -> memoryview:
        """These pages at the program's addresses. The first and the last may be another range's too."""
        cuts = sorted({pages.start, pages.start + mmap.PAGESIZE, pages.stop - mmap.PAGESIZE, pages.stop})
        with self._lock:
            pieces = [self._mirror_piece(range(start, stop)) for start, stop in pairwise(cuts)]
        whole: Any = (ctypes.c_char * len(pages)).from_address(pages.start)
        whole.pieces = pieces
        return memoryview(whole).cast("B")

    def _mirror_piece(self, pages: range) -> object:
        if (piece := self._mirrored.get(pages)) is None:
            piece = self._mirrored[pages] = map_shared(self.file, len(pages), pages.start, pages.start).obj
        return piece

    def unshare(self, address: int) -> None:
        with self._lock:
            if pages := self._made.pop(address, None):
                self._command(Operation.RELEASE, pages.start, len(pages))
                discard(self.file, len(pages), pages.start)
                return
            for pages in self._unshared(self._adopted.pop(address)):
                with suppress(OSError):  # the program may have unmapped some, or not let itself be paused
                    self._command(Operation.RESTORE, pages.start, len(pages))
                if any(_FILE_NAME in region.name for region in regions(self._pid, pages.start, pages.stop)):
                    self._kept.append(pages)
                else:
                    discard(self.file, len(pages), pages.start)
            self._announce()

    def _adopt(self, address: int, size: int) -> range:
        whole = _pages(address, size)
        mapped = regions(self._pid, whole.start, whole.stop)
        if any(region.shared and _FILE_NAME not in region.name for region in mapped):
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

    def _announce(self) -> None:
        spans = b"".join(
            SPAN.pack(pages.start, len(pages)) for pages in (*self._adopted.values(), *self._kept)
        )
        self._command(Operation.ADOPTED, 0, 0, spans)


@contextmanager
def _undone_on_failure(unshare: Callable[[int], None], address: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        unshare(address)
        if isinstance(error, FileExistsError):
            raise AddressTaken from None
        raise


def _pages(address: int, size: int) -> range:
    return range(address & -mmap.PAGESIZE, -(-(address + max(size, 1)) & -mmap.PAGESIZE))
