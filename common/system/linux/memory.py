"""Anonymous mappings and memory files."""

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

from zluda_trace.common.system.linux.libc import checked, libc
from zluda_trace.common.system.linux.processes import regions

_MEMFD_CREATE, _CLOSE_ON_EXEC = 319, 1  # on x86-64
_MAP_NORESERVE = 0x4000
_PUNCH_HOLE = 3
_HUGE_PAGES = range(4 << 20, 4 << 30)


def zero_pages(size: int) -> memoryview:
    """Private memory that costs nothing until it is touched."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE if size in _HUGE_PAGES else mmap.MADV_NOHUGEPAGE)
    return memoryview(pages)


def is_occupied(start: int, stop: int) -> bool:
    """Whether this process has anything at these addresses."""
    return any(regions(os.getpid(), start, stop))


def create_memory_file(label: str, size: int = 0) -> int:
    """A handle that children do not inherit, to memory that is in no folder. `label` names its mappings.

    The system call is made by number: a Python that was built against an old C library, as conda's and uv's
    are, has no `os.memfd_create`.
    """
    result = libc().syscall(ctypes.c_long(_MEMFD_CREATE), label.encode(), ctypes.c_long(_CLOSE_ON_EXEC))
    handle = checked(result, "create shared memory")
    os.ftruncate(handle, size)
    return handle


def reserve_addresses(size: int, near: int = 0) -> None:
    """Keep so many addresses from any use, for good: those at `near` if they are free. It may fail unseen."""
    libc().mmap(near, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE, -1, 0)


def map_shared(handle: int, size: int, offset: int = 0, address: int = 0) -> memoryview:
    """Mapped for as long as any view of it lives. Python's own `mmap` would keep a handle open for each.

    Raises `FileExistsError` if it is to be at `address`, and that is in use.
    """
    access = mmap.PROT_READ | mmap.PROT_WRITE
    start = checked(libc().mmap(address, size, access, mmap.MAP_SHARED, handle, offset), "map shared memory")
    if address not in (0, start):
        libc().munmap(start, size)
        raise FileExistsError(f"{address:#x} is in use")
    array = (ctypes.c_char * size).from_address(start)
    weakref.finalize(array, libc().munmap, start, size).atexit = False  # other threads may still use it
    return memoryview(array).cast("B")


def discard(handle: int, size: int, offset: int) -> None:
    """Frees these pages of a memory file. They read as zeros afterwards."""
    libc().fallocate(handle, _PUNCH_HOLE, offset, size)


def open_memory_file(pid: int, handle: int, label: str, size: int) -> int:
    """Our own handle to another process's. Raises `FileNotFoundError` unless it has this label and size."""
    path = Path(f"/proc/{pid}/fd/{handle}")
    if path.readlink().name != f"memfd:{label} (deleted)" or path.stat().st_size != size:
        raise FileNotFoundError(f"process {pid} has no memory file {label}")
    return os.open(path, os.O_RDWR)
