"""Looking into running processes. For one that is gone, a function raises `OSError` or says otherwise."""

import ctypes
import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.system.linux.libc import IoVector, libc

ATTACH_ADVICE = (
    "Attaching needs ptrace. In a container, start it with --cap-add=SYS_PTRACE (and, on kernels before 4.8, "
    "--security-opt seccomp=unconfined); on a host, kernel.yama.ptrace_scope must be 0 or 1"
)
_STATE, _PARENT, _THREADS, _STARTED = 0, 1, 17, 19
_PTRACE_CONT = 7
_DENIED = (errno.EPERM, errno.ENOSYS)
_MOST_AT_ONCE = 1 << 30


class Region(NamedTuple):
    """A mapping in a process's address space."""

    shared: bool
    """Whether stores to it are seen by others."""
    name: str


def _read(pid: int, part: str) -> bytes:
    return Path(f"/proc/{pid}/{part}").read_bytes()


def _status(pid: int) -> list[bytes]:
    with suppress(OSError):
        return _read(pid, "stat").rpartition(b")")[2].split()
    return []


def _maps(pid: int) -> Iterator[list[bytes]]:
    return (line.split(maxsplit=5) for line in _read(pid, "maps").splitlines())


def running() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208


def ancestors(pid: int) -> Iterator[int]:
    """The parent first; none for a process that is gone."""
    while (status := _status(pid)) and (pid := int(status[_PARENT])) > 1:
        yield pid


def start_time(pid: int) -> int | None:
    """Tells a process from a later one with its number. None once it has ended."""
    status = _status(pid)
    # A process whose first thread has ended is a zombie too, while the others run on.
    alive = status and (status[_STATE] != b"Z" or int(status[_THREADS]) > 1)
    return int(status[_STARTED]) if alive else None


def name_of(pid: int) -> str:
    return _read(pid, "comm").strip().decode(errors="replace")


def command_line(pid: int) -> list[str]:
    return _read(pid, "cmdline").decode(errors="replace").split("\0")[:-1]


def path_in(pid: int, path: str) -> Path:
    """The file that the process means by `path`, which may be relative."""
    return Path(f"/proc/{pid}/cwd", path)


def regions(pid: int, start: int, stop: int) -> Iterator[Region]:
    """The mappings that overlap these addresses."""
    for row in _maps(pid):
        low, high = (int(end, 16) for end in row[0].split(b"-"))
        if low < stop and high > start:
            yield Region(row[1] == b"rw-s", os.fsdecode(b"".join(row[5:])))


def mapped_files(pid: int) -> list[Path]:
    """The files that a process has loaded code from."""
    names = (row[5] for row in _maps(pid) if len(row) == 6 and b"x" in row[1] and row[5].startswith(b"/"))
    return [Path(os.fsdecode(name)) for name in dict.fromkeys(names)]


def attaching_is_denied(pid: int) -> bool:
    # The process is not stopped, so this fails either way; but only a sandbox fails it with these errors.
    libc().ptrace(_PTRACE_CONT, pid, None, None)
    return ctypes.get_errno() in _DENIED


def debugger_of(pid: int) -> int:
    """The process that traces it; 0 if there is none, or it is gone."""
    with suppress(OSError):
        if found := re.search(rb"^TracerPid:\s*(\d+)", _read(pid, "status"), re.MULTILINE):
            return int(found[1])
    return 0


class ProcessMemory:
    """Another process's memory. A copy gives False if it is denied; a bad address is an `OSError`."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._allowed = True

    def read_into(self, address: int, buffer: bytearray | memoryview) -> bool:
        return self._copy(libc().process_vm_readv, address, buffer, len(buffer))

    def write(self, address: int, data: bytes | memoryview) -> bool:
        view = memoryview(data)
        source = bytes(data) if view.readonly or not view.c_contiguous else view
        return self._copy(libc().process_vm_writev, address, source, view.nbytes)

    def _copy(
        self, function: Callable[..., int], theirs: int, data: bytes | bytearray | memoryview, size: int
    ) -> bool:
        done = 0
        while self._allowed and done < size:
            ours, part = _address_of(data) + done, min(size - done, _MOST_AT_ONCE)
            moved = function(self._pid, IoVector(ours, part), 1, IoVector(theirs + done, part), 1, 0)
            if moved < 0 and ctypes.get_errno() in _DENIED:
                self._allowed = False
            elif moved != part:
                raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
            else:
                done += part
        return done == size


def _address_of(data: bytes | bytearray | memoryview) -> int:
    if isinstance(data, bytes):
        return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
    return ctypes.addressof(ctypes.c_char.from_buffer(data))
