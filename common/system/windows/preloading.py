"""A process that is still suspended is given a longer table of imports, with our DLLs first.

So they are loaded before any of the program's code runs, and one that has the name of a DLL that the program
imports is taken for it. No thread is started there, so a launcher that does the same, as zluda.exe does with
Detours, can still add its own DLLs afterwards. The gate reads the orders that go before the table.
"""

import ctypes
import errno
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

assert sys.platform == "win32"

from zluda_trace.common.system.windows.kernel32 import LONGEST_PATH, checked, kernel32, ntdll
from zluda_trace.common.system.windows.memory import allocate_above
from zluda_trace.common.system.windows.processes import ProcessMemory

_MARK = b"zluda-trace gate"
_SUSPENDED, _READ_WRITE = 4, 4
_IMAGE_BASE, _LOADER_THREADS = 0x10, 0x40C  # in a process's environment block, and in its parameters
_HEADER_OFFSET, _OPTIONAL_HEADER, _DIRECTORIES = 60, 24, 136
_HEADER = struct.Struct("<4xHH12xH2xH")  # machine, sections, the next header's size and its magic
_AMD64, _PE32_PLUS = 0x8664, 0x20B
_IMPORTS, _BOUND_IMPORTS, _ADDRESSES, _MANAGED = 1, 11, 12, 14
_MANAGED_FLAGS, _ONLY_MANAGED = 16, 1
_WORD, _DIRECTORY, _SECTION = struct.Struct("<I"), struct.Struct("<II"), struct.Struct("<12xII20x")
_IMPORT = struct.Struct("<I8xII")  # its functions, its name, and their addresses
_FIRST_EXPORT = struct.pack("<QQ", 1 << 63 | 1, 0)


class Preloader:
    def __init__(self, libraries: Sequence[Path], variables: Mapping[str, str]) -> None:
        paths = [_in_ascii(path) for path in libraries]
        self._names = [f"{path}\0".encode() for path in paths]
        self._variables = variables
        lists = ([word for pair in variables.items() for word in pair], paths)
        self._orders = _MARK + "".join(f"{word}\0" for words in lists for word in (*words, "")).encode(
            "utf-16-le"
        )

    def start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        """Windows itself would find only a name that ends in .exe, and no batch file."""
        process = subprocess.Popen(
            [shutil.which(command[0]) or command[0], *command[1:]],
            env={**os.environ, **self._variables},
            close_fds=False,
            creationflags=_SUSPENDED,
        )
        try:
            self.follow(process.pid)
        except BaseException:
            process.kill()
            raise
        ntdll.NtResumeProcess(int(process._handle))  # type: ignore[attr-defined]
        return process

    def follow(self, pid: int) -> None:
        memory = ProcessMemory(pid)
        image = _Image(memory)
        if not image.is_native():
            raise OSError(errno.ENOEXEC, "it is for 32 bits or for .NET Framework, and takes no DLL of ours")
        theirs = image.imports()
        start = allocate_above(memory.handle, image.base, len(self._block(0, theirs)[0]))
        block, table = self._block(start - image.base, theirs)
        memory.write(start, block)
        # Loading on several threads, it might find another DLL of one name before it has loaded ours.
        memory.write(memory.parameters + _LOADER_THREADS, (1).to_bytes(4, "little"))
        if not image.directory(_ADDRESSES):  # The loader would look for them in the section of the table.
            image.set_directory(_ADDRESSES, image.section_of(image.directory(_IMPORTS)) or table)
        image.set_directory(_BOUND_IMPORTS, (0, 0))
        image.set_directory(_IMPORTS, table)

    def _block(self, offset: int, theirs: bytes) -> tuple[bytes, tuple[int, int]]:
        """What to put at this offset from the program, and the offset and size of the table in it."""
        block, table = self._orders, b""
        for name in self._names:
            block += bytes(-len(block) % 8)
            at, step = offset + len(block), len(_FIRST_EXPORT)
            table += _IMPORT.pack(at, at + 2 * step, at + step)
            block += 2 * _FIRST_EXPORT + name
        block += bytes(-len(block) % 8)
        table += theirs + bytes(_IMPORT.size)
        return block + table, (offset + len(block), len(table))


def _in_ascii(path: Path) -> str:
    """The loader reads an import's name in the program's code page, which need not be ours."""
    short = ctypes.create_unicode_buffer(LONGEST_PATH)
    kernel32.GetShortPathNameW(str(path.parent), short, len(short))
    for folder in filter(None, (str(path.parent), str(short.value))):
        if (name := str(Path(folder, path.name))).isascii():
            return name
    raise ValueError(f"{path} cannot be preloaded, as its path has letters that are not ASCII")


class _Image:
    """The program, as it is mapped in its process."""

    def __init__(self, memory: ProcessMemory) -> None:
        self._memory = memory
        self.base = memory.word(memory.environment_block + _IMAGE_BASE)
        (self._header,) = self._unpack(_WORD, _HEADER_OFFSET)
        self._machine, self._sections, self._optional_size, self._magic = self._unpack(_HEADER, self._header)

    def is_native(self) -> bool:
        if (self._machine, self._magic) != (_AMD64, _PE32_PLUS):
            return False
        managed = self.directory(_MANAGED)
        return not (managed and self._unpack(_WORD, managed + _MANAGED_FLAGS)[0] & _ONLY_MANAGED)

    def imports(self) -> bytes:
        """The rows of its table, less the last, which is empty."""
        table, rows = self.directory(_IMPORTS), b""
        while (
            table and _IMPORT.unpack(row := self._memory.read(self.base + table + len(rows), _IMPORT.size))[1]
        ):
            rows += row
        return rows

    def section_of(self, offset: int) -> tuple[int, int] | None:
        first = self._header + _OPTIONAL_HEADER + self._optional_size
        sections = (self._unpack(_SECTION, first + n * _SECTION.size) for n in range(self._sections))
        return next(((start, size) for start, size in sections if start <= offset < start + size), None)

    def directory(self, index: int) -> int:
        return self._unpack(_DIRECTORY, self._directory_entry(index))[0]

    def set_directory(self, index: int, extent: tuple[int, int]) -> None:
        address, before = self.base + self._directory_entry(index), ctypes.c_uint32()
        place = self._memory.handle, address, _DIRECTORY.size
        checked(kernel32.VirtualProtectEx(*place, _READ_WRITE, ctypes.byref(before)), "change its imports")
        self._memory.write(address, _DIRECTORY.pack(*extent))
        kernel32.VirtualProtectEx(*place, before.value, ctypes.byref(before))

    def _directory_entry(self, index: int) -> int:
        return self._header + _DIRECTORIES + index * _DIRECTORY.size

    def _unpack(self, row: struct.Struct, offset: int) -> tuple[int, ...]:
        return row.unpack(self._memory.read(self.base + offset, row.size))
