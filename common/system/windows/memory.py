"""Virtual memory."""

import ctypes
import errno
import mmap
import struct
import sys
import weakref
from collections.abc import Callable
from functools import partial

assert sys.platform == "win32"

from zluda_trace.common.system.windows.kernel32 import checked, kernel32
from zluda_trace.common.system.windows.libraries import built

_COMMIT, _RESERVE, _RELEASE, _FREE = 0x1000, 0x2000, 0x8000, 0x10000
_READ_WRITE, _MAP_WRITE, _PAGE_FILE = 4, 2, -1
_LARGE = 256 << 20
_REGION = struct.Struct("Q16xQI12x")  # start, size, state


def zero_pages(size: int) -> memoryview:
    """Committed pages count against the page file even if untouched, so large ranges are only reserved."""
    if size < _LARGE or not built:
        start = checked(kernel32.VirtualAlloc(None, size, _RESERVE | _COMMIT, _READ_WRITE), "allocate memory")
        release = partial(kernel32.VirtualFree, start, 0, _RELEASE)
    elif start := built[0].reserve_pages(ctypes.c_size_t(size)):
        release = partial(built[0].release_pages, ctypes.c_void_p(start))
    else:
        raise MemoryError("there is no room in the address space")
    return _view(start, size, release)


def is_occupied(start: int, stop: int) -> bool:
    region = ctypes.create_string_buffer(_REGION.size)
    if not kernel32.VirtualQuery(start, region, len(region)):
        return False  # It lies above all that a process can have.
    base, size, state = _REGION.unpack(region.raw)
    return bool(state != _FREE or base + size < stop)


def allocate_above(process: int, base: int, size: int) -> int:
    """In another process, within reach of an offset of 32 bits from `base`."""
    region, at = ctypes.create_string_buffer(_REGION.size), base
    while at + size - base < 1 << 32 and kernel32.VirtualQueryEx(process, at, region, len(region)):
        _, length, state = _REGION.unpack(region.raw)
        if state == _FREE and kernel32.VirtualAllocEx(process, at, size, _RESERVE | _COMMIT, _READ_WRITE):
            return at
        at += length + -length % mmap.ALLOCATIONGRANULARITY
    raise OSError(errno.ENOMEM, "there is no room above it in its address space")


def create_memory_file(label: str, size: int) -> int:
    """A section, which cannot grow."""
    section = kernel32.CreateFileMappingW(_PAGE_FILE, None, _READ_WRITE, *divmod(size, 1 << 32), None)
    return checked(section, "create shared memory")


def open_memory_file(pid: int, handle: int, label: str, size: int) -> int:
    raise OSError("on Windows, another process's memory file is not supported")


def reserve_addresses(size: int, near: int = 0) -> None:
    kernel32.VirtualAlloc(near, size, _RESERVE, _READ_WRITE)


def map_shared(handle: int, size: int, offset: int = 0, address: int = 0) -> memoryview:
    start = kernel32.MapViewOfFileEx(handle, _MAP_WRITE, *divmod(offset, 1 << 32), size, address)
    if address and not start:
        raise FileExistsError(f"{address:#x} is in use")
    checked(start, "map memory")
    return _view(start, size, partial(kernel32.UnmapViewOfFile, start))


def _view(start: int, size: int, release: Callable[[], object]) -> memoryview:
    array = (ctypes.c_char * size).from_address(start)
    weakref.finalize(array, release).atexit = False  # other threads may still use it
    return memoryview(array).cast("B")
