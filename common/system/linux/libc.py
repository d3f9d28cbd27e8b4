"""The C library, for the system calls that Python lacks."""

import ctypes
import os
from ctypes import c_int, c_long, c_size_t, c_ssize_t, c_ulong, c_void_p
from functools import cache

IoVector = ctypes.c_uint64 * 2


@cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = c_ssize_t
    library.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    library.munmap.argtypes = (c_void_p, c_size_t)
    library.fallocate.argtypes = (c_int, c_int, c_long, c_long)
    for copy in (library.process_vm_readv, library.process_vm_writev):
        copy.restype = c_ssize_t
        copy.argtypes = (c_int, IoVector, c_ulong, IoVector, c_ulong, c_ulong)
    return library


def checked(result: int, purpose: str) -> int:
    """Raises `OSError` for a call that has failed."""
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {purpose}: {os.strerror(number)}")
    return result
