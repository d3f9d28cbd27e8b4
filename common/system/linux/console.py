"""Catches a driver's output by redirecting the descriptors that it writes to."""

import os
import threading

from zluda_trace.common.system.linux.libc import libc
from zluda_trace.common.system.linux.memory import create_memory_file


class Console:
    """While any launch is inside it, both descriptors of this process lead to memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._files = {descriptor: create_memory_file("kernel-output") for descriptor in (1, 2)}
        self._saved: dict[int, int] = {}

    def enter(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                libc().fflush(None)
                for descriptor, file in self._files.items():
                    self._saved[descriptor] = os.dup(descriptor)
                    os.dup2(file, descriptor)

    def leave(self) -> tuple[bytes, bytes]:
        """Returns what was written to each since the last call."""
        with self._lock:
            libc().fflush(None)
            self._inside -= 1
            while not self._inside and self._saved:
                descriptor, saved = self._saved.popitem()
                os.dup2(saved, descriptor)
                os.close(saved)
            return _take(self._files[1]), _take(self._files[2])

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])


def _take(file: int) -> bytes:
    size = os.lseek(file, 0, os.SEEK_CUR)
    if not size:
        return b""
    text = os.pread(file, size, 0)
    os.lseek(file, 0, os.SEEK_SET)
    return text


def takes_escapes(descriptor: int) -> bool:
    """Whether it is a terminal that obeys escape sequences."""
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
