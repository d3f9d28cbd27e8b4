"""Looking into running processes."""

import ctypes
import errno
import os
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

assert sys.platform == "win32"

import _winapi

from zluda_trace.common.system.windows.files import split_words
from zluda_trace.common.system.windows.kernel32 import LONGEST_PATH, THIS_PROCESS, checked, kernel32, ntdll

_OPERATE, _READ, _WRITE, _DUPLICATE, _QUERY = 0x8, 0x10, 0x20, 0x40, 0x400
_BASIC_INFORMATION = struct.Struct("8xQ24xQ")  # the process's environment block, and its parent
_LOADER, _MODULES, _PARAMETERS, _COMMAND_LINE = 0x18, 0x10, 0x20, 0x70
_MODULE = struct.Struct("Q64xH6xQ")  # the next one, and its path
_COUNTED_TEXT = struct.Struct("H6xQ")
_MOST_LISTED = 1 << 14


@contextmanager
def opened(pid: int, access: int = _QUERY | _READ) -> Iterator[int]:
    handle = _winapi.OpenProcess(access | _winapi.SYNCHRONIZE, False, pid)
    try:
        yield handle
    finally:
        _winapi.CloseHandle(handle)


def lend_handle(handle: int, pid: int) -> int:
    """A copy that belongs to that process."""
    with opened(pid, _DUPLICATE) as process:
        return _winapi.DuplicateHandle(THIS_PROCESS, handle, process, 0, False, _winapi.DUPLICATE_SAME_ACCESS)


def wait_for_end(pid: int, milliseconds: int) -> bool:
    with opened(pid, 0) as process:
        return _winapi.WaitForSingleObject(process, milliseconds) != _winapi.WAIT_TIMEOUT


def running() -> set[int]:
    pids, size = (ctypes.c_uint32 * _MOST_LISTED)(), ctypes.c_uint32()
    checked(kernel32.K32EnumProcesses(pids, ctypes.sizeof(pids), ctypes.byref(size)), "list the processes")
    return set(pids[: size.value // 4])


def ancestors(pid: int) -> Iterator[int]:
    """A parent that has ended is the last. Its number may be another's by now, which then started later."""
    with suppress(OSError):
        while started := start_time(pid):
            with opened(pid) as process:
                pid = _basic_information(process)[1]
            if (start_time(pid) or 0) > started:
                return
            yield pid


def start_time(pid: int) -> int | None:
    times = [ctypes.c_uint64() for _ in range(4)]
    with suppress(OSError), opened(pid, _QUERY) as process:
        if _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT:
            kernel32.GetProcessTimes(process, *map(ctypes.byref, times))
    return times[0].value or None


def name_of(pid: int) -> str:
    path, size = ctypes.create_unicode_buffer(LONGEST_PATH), ctypes.c_uint32(LONGEST_PATH)
    with opened(pid) as process:
        checked(kernel32.QueryFullProcessImageNameW(process, 0, path, ctypes.byref(size)), "name a process")
    return Path(path.value).name


def command_line(pid: int) -> list[str]:
    memory = ProcessMemory(pid)
    text = memory.text(
        *_COUNTED_TEXT.unpack(memory.read(memory.parameters + _COMMAND_LINE, _COUNTED_TEXT.size))
    )
    try:
        return split_words(text)
    except ValueError:  # A program may read its line as it likes.
        return [text]


def path_in(pid: int, path: str) -> Path:
    """The loader's paths are absolute."""
    return Path(path)


def mapped_files(pid: int) -> list[Path]:
    """From the loader's list. `GetModuleFileNameEx` would walk that again for each."""
    memory = ProcessMemory(pid)
    found: list[Path] = []
    head = memory.word(memory.environment_block + _LOADER) + _MODULES
    entry = memory.word(head)
    while entry != head and len(found) < _MOST_LISTED:
        entry, size, path = _MODULE.unpack(memory.read(entry, _MODULE.size))
        found.append(Path(memory.text(size, path)))
    return found


def _basic_information(process: int) -> tuple[int, ...]:
    information = ctypes.create_string_buffer(_BASIC_INFORMATION.size)
    if ntdll.NtQueryInformationProcess(process, 0, information, len(information), None):
        raise ProcessLookupError
    return _BASIC_INFORMATION.unpack(information.raw)


class ProcessMemory:
    def __init__(self, pid: int) -> None:
        self.handle = _winapi.OpenProcess(_OPERATE | _READ | _WRITE | _QUERY, False, pid)
        weakref.finalize(self, _winapi.CloseHandle, self.handle).atexit = False

    @property
    def environment_block(self) -> int:
        """The address of its PEB."""
        return _basic_information(self.handle)[0]

    @property
    def parameters(self) -> int:
        """The address of its RTL_USER_PROCESS_PARAMETERS."""
        return self.word(self.environment_block + _PARAMETERS)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def text(self, size: int, address: int) -> str:
        return self.read(address, size).decode("utf-16-le", errors="replace")

    def read(self, address: int, size: int) -> bytes:
        self.read_into(address, buffer := bytearray(size))
        return bytes(buffer)

    def read_into(self, address: int, buffer: bytearray | memoryview) -> bool:
        ours = (ctypes.c_char * len(buffer)).from_buffer(buffer)
        return _copied(not buffer or kernel32.ReadProcessMemory(self.handle, address, ours, len(ours), None))

    def write(self, address: int, data: bytes | memoryview) -> bool:
        """`WriteProcessMemory` would lift the protection of some pages."""
        data = bytes(data)
        return _copied(
            not data or not ntdll.NtWriteVirtualMemory(self.handle, address, data, len(data), None)
        )


def _copied(whole: object) -> bool:
    if not whole:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return True
