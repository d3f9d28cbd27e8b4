"""The little of PE that Windows programs and DLLs need: sections, imports and exports.

It is not read with pefile, which is made for malware: that drops a table that is damaged, or that has more
than 8,192 names, with only a warning, and a library that we missed would count as checked.
"""

import mmap
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from zluda_trace.tracer.images.errors import ImageError

MAGIC = b"MZ"
_HEADER_OFFSET = struct.Struct("<60xI")
_HEADER = struct.Struct("<4sHH12xH2xH")  # signature, machine, sections, the next header's size and its magic
_OPTIONAL_HEADER, _DIRECTORY_COUNT, _PE32_PLUS = 24, 108, 0x20B
_SECTION = struct.Struct("<8sIIII12xI")
_WORD, _THUNK = struct.Struct("<I"), struct.Struct("<Q")
_EXPORTS, _IMPORTS, _UNWINDING, _DELAYED_IMPORTS = 0, 1, 3, 13
_EXECUTABLE = 1 << 29
_NUMBER, _EXTENT = struct.Struct("<H"), struct.Struct("<II4x")
_EXPORT_TABLE = struct.Struct("<24xIIII")  # how many names; where the addresses, names and numbers are
_IMPORT = struct.Struct("<I8xII")  # its functions, its name, and the addresses, which start as the functions
_DELAYED_IMPORT = struct.Struct("<4xI8xI12x")  # its name and its functions
_BY_ORDINAL, _HINT_BYTES = 1 << 63, 2
_SECTION_NAME_BYTES = 8
_MOST_SECTIONS = 96


class _Section(NamedTuple):
    name: bytes
    size: int
    address: int
    stored_size: int
    offset: int
    flags: int


class Import(NamedTuple):
    library: str
    functions: list[str]
    delayed: bool
    """It is loaded when one of them is first called."""


class Pe:
    is_object = False

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self._room = 2 * len(data)
        """Names may overlap, so a small file can stand for endless ones."""
        (start,) = self._unpack(_HEADER_OFFSET, 0)
        signature, self.machine, sections, optional_size, magic = self._unpack(_HEADER, start)
        if signature != b"PE\0\0" or sections > _MOST_SECTIONS:
            raise ImageError("not a PE file")
        if magic != _PE32_PLUS:
            raise ImageError("a 32-bit Windows binary: only 64-bit ones are supported")
        self._directories = start + _OPTIONAL_HEADER + _DIRECTORY_COUNT
        table = start + _OPTIONAL_HEADER + optional_size
        self._sections = [
            _Section(*self._unpack(_SECTION, table + n * _SECTION.size)) for n in range(sections)
        ]
        if any(section.offset + section.stored_size > len(data) for section in self._sections):
            raise ImageError("the PE file is cut short")

    @classmethod
    def open(cls, path: Path) -> "Pe":
        """Only the parts that are used are read from the disk."""
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ImageError("not a PE file")
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def section(self, name: str) -> memoryview | None:
        if not (section := self._named(name)):
            return None
        return memoryview(self.data)[section.offset :][: min(section.size, section.stored_size)]

    def address_of(self, name: str) -> int:
        """Of a section, from the image's base. 0 if there is none."""
        return section.address if (section := self._named(name)) else 0

    def _named(self, name: str) -> _Section | None:
        """The linker cuts a name short."""
        short = name.encode()[:_SECTION_NAME_BYTES]
        return next((section for section in self._sections if section.name.rstrip(b"\0") == short), None)

    @cached_property
    def libraries(self) -> list[Import]:
        found = []
        for functions, name, addresses in self._rows(_IMPORT, self._directory(_IMPORTS)):
            found.append(Import(self._name(name), self._functions(functions or addresses), False))
        for name, functions in self._rows(_DELAYED_IMPORT, self._directory(_DELAYED_IMPORTS)):
            found.append(Import(self._name(name), self._functions(functions), True))
        return found

    def imports(self) -> set[str]:
        return {name for library in self.libraries for name in library.functions}

    @cached_property
    def exports(self) -> set[str]:
        return {name for name, _ in self._exported()}

    @cached_property
    def functions(self) -> dict[str, int]:
        """The exports that are code, with their offsets from where the file is loaded."""
        code = [range(s.address, s.address + s.size) for s in self._sections if s.flags & _EXECUTABLE]
        addresses = ((name, self._entry(_WORD, *place)) for name, place in self._exported())
        return {name: address for name, address in addresses if any(address in part for part in code)}

    def function_at(self, address: int) -> str | None:
        """The export that holds this code. The table for unwinding says where each function ends."""
        table, size = self._directory(_UNWINDING), self._directory(_UNWINDING, _WORD.size)
        rows = range(start := self._offset(table), start + size, _EXTENT.size) if size else range(0)
        if not (at := bisect_right(rows, address, key=lambda row: self._unpack(_EXTENT, row)[0])):
            return None
        first, end = self._unpack(_EXTENT, rows[at - 1])
        return self._names_by_address.get(first) if address < end else None

    @cached_property
    def _names_by_address(self) -> dict[int, str]:
        return {address: name for name, address in self.functions.items()}

    def _exported(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Each name, with the table and the index of its address."""
        if table := self._directory(_EXPORTS):
            number, addresses, names, numbers = self._unpack(_EXPORT_TABLE, self._offset(table))
            for n in range(number):
                yield self._name(self._entry(_WORD, names, n)), (addresses, self._entry(_NUMBER, numbers, n))

    def _entry(self, kind: struct.Struct, table: int, index: int) -> int:
        return int(self._unpack(kind, self._offset(table + index * kind.size))[0])

    def _functions(self, table: int) -> list[str]:
        return [self._name(at + _HINT_BYTES) for (at,) in self._rows(_THUNK, table) if not at & _BY_ORDINAL]

    def _directory(self, index: int, field: int = 0) -> int:
        """Its address, which its size follows."""
        (number,) = self._unpack(_WORD, self._directories)
        place = self._directories + _WORD.size + 8 * index + field
        return self._unpack(_WORD, place)[0] if index < number else 0

    def _rows(self, row: struct.Struct, address: int) -> Iterator[tuple[int, ...]]:
        """Those of a table that ends with zeros."""
        for offset in count(self._offset(address), row.size) if address else ():
            if not any(values := self._unpack(row, offset)):
                return
            self._spend(row.size)
            yield values

    def _name(self, address: int) -> str:
        start = self._offset(address)
        if (end := self.data.find(b"\0", start)) < 0:
            raise ImageError("the PE file is cut short")
        self._spend(end + 1 - start)
        return self.data[start:end].decode(errors="replace")

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ImageError("the tables of the PE file are longer than the file")

    def _offset(self, address: int) -> int:
        for section in self._sections:
            if 0 <= address - section.address < section.stored_size:
                return section.offset + address - section.address
        raise ImageError("a table lies outside the sections of the PE file, which may be packed")

    def _unpack(self, row: struct.Struct, offset: int) -> tuple[Any, ...]:
        if offset + row.size > len(self.data):
            raise ImageError("the PE file is cut short")
        return row.unpack_from(self.data, offset)
