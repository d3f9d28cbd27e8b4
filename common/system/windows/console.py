"""Catches a driver's output by reading it back from the files that a worker's output goes to.

A DLL's own C runtime keeps the handles that it found when it was loaded, so they cannot be redirected later.
"""

import ctypes
import os
import stat
import sys
import threading

assert sys.platform == "win32"

import msvcrt

from zluda_trace.common.system.windows.kernel32 import kernel32

_DESCRIPTORS = (1, 2)
_VIRTUAL_TERMINAL = 4


class Console:
    """Outside a worker, what a kernel prints is shown and not caught."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._starts: dict[int, int] = {}
        self._flush = ctypes.CDLL("ucrtbase").fflush

    def enter(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._flush(None)
                self._starts = {n: os.lseek(n, 0, os.SEEK_CUR) for n in _DESCRIPTORS if _is_readable_file(n)}

    def leave(self) -> tuple[bytes, bytes]:
        with self._lock:
            self._flush(None)
            self._inside -= 1
            return self._take(1), self._take(2)

    def close(self) -> None:
        self._starts.clear()

    def _take(self, descriptor: int) -> bytes:
        if (start := self._starts.get(descriptor)) is None:
            return b""
        size = os.lseek(descriptor, 0, os.SEEK_CUR) - start
        os.lseek(descriptor, start, os.SEEK_SET)
        text = os.read(descriptor, size)
        os.lseek(descriptor, start, os.SEEK_SET)
        return text.replace(b"\r\n", b"\n")


def _is_readable_file(descriptor: int) -> bool:
    try:
        if is_file := stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.read(descriptor, 1)  # It is at its end.
    except OSError:
        return False
    return is_file


def takes_escapes(descriptor: int) -> bool:
    """A console shows them as text unless it has been told otherwise."""
    mode = ctypes.c_uint32()
    if os.isatty(descriptor):
        kernel32.GetConsoleMode(ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.byref(mode))
    return bool(mode.value & _VIRTUAL_TERMINAL)
