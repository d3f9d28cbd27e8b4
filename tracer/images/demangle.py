"""C++ names as their authors wrote them.

A name may refer to its own earlier parts, so a crafted one of 300 bytes can stand for terabytes. The
demangler has no limit, and cannot be interrupted. So a name that could grow far goes to a process that ends
itself when it takes too long.
"""

import atexit
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from zluda_trace.tracer.images import demangling_process

_LONGEST = 16 << 10  # the demangler recurses
_MOST_SURE_BYTES = 1 << 20
_MOST_RESTARTS = 8
_REFERENCE = re.compile(r"(?=[ST](?:L\d+_)?[0-9A-Z]*_)")


class _Demangler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._failures = 0
        atexit.register(self._close)

    def demangle(self, name: str) -> str:
        """It is tried twice, since the machine may only have been busy."""
        with self._lock:
            for _ in range(min(2, _MOST_RESTARTS - self._failures)):
                if (answer := self._ask(name)).endswith(b"\n"):
                    return answer.decode().rstrip("\r\n")
                self._close()
                self._failures += 1
        return name

    def _ask(self, name: str) -> bytes:
        try:
            self._process = process = self._process or subprocess.Popen(
                [sys.executable, "-P", Path(demangling_process.__file__)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            assert process.stdin and process.stdout
            process.stdin.write(f"{name}\n".encode())
            process.stdin.flush()
            return process.stdout.readline()
        except OSError:
            return b""

    def _close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.communicate()


@lru_cache(1)
def _demangler(pid: int) -> _Demangler:
    return _Demangler()


@lru_cache(4096)
def demangle(name: str) -> str:
    """`name` itself if it is not mangled, or stands for too much."""
    if not (name.startswith("_Z") and len(name) <= _LONGEST and name.isprintable()):
        return name
    references = len(_REFERENCE.findall(name))  # Each at most doubles it, but for one to a pack of types.
    if len(name) << references <= _MOST_SURE_BYTES and not (references and "J" in name):
        return demangling_process.demangled(name)
    return _demangler(os.getpid()).demangle(name)
