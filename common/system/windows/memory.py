"""Virtual memory."""

import ctypes
import struct
import sys
import weakref

assert sys.platform == "win32"

from zluda_trace.common.system.windows.kernel32 import checked, kernel32

_COMMIT, _RESERVE, _RELEASE, _FREE = 0x1000, 0x2000, 0x8000, 0x10000
_READ_WRITE = 4
_REGION = struct.Struct("Q16xQI12x")  # start, size, state


def zero_pages(size: int) -> memoryview:
    """They take no memory until they are touched, but count against the size of the page file."""
    start = checked(kernel32.VirtualAlloc(None, size, _RESERVE | _COMMIT, _READ_WRITE), "allocate memory")
    array = (ctypes.c_char * size).from_address(start)
    weakref.finalize(array, kernel32.VirtualFree, start, 0, _RELEASE).atexit = False
    return memoryview(array).cast("B")


def is_occupied(start: int, stop: int) -> bool:
    region = ctypes.create_string_buffer(_REGION.size)
    if not kernel32.VirtualQuery(start, region, len(region)):
        return False  # It lies above all that a process can have.
    base, size, state = _REGION.unpack(region.raw)
    return bool(state != _FREE or base + size < stop)
