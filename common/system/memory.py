"""Files that live in memory and have no name on any disk."""

import ctypes
import os

_CLOSE_ON_EXEC = 1
_MEMFD_CREATE = 319  # on x86-64


def create_memory_file(label: str) -> int:
    """A descriptor that children do not inherit. `label` shows in `/proc/PID/maps`.

    The system call is made by number: a Python that was built against an old C library, as conda's and uv's
    are, has no `os.memfd_create`.
    """
    call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = call(ctypes.c_long(_MEMFD_CREATE), label.encode(), ctypes.c_long(_CLOSE_ON_EXEC))
    if descriptor < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"cannot create shared memory: {os.strerror(error)}")
    return descriptor
