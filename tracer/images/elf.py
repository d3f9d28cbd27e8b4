"""The little of ELF that host binaries and cubins need.

Tables are read as NumPy arrays, not with pyelftools: a library can have a million symbols and a cubin ten
thousand sections, and the program waits while we read them.
"""

import mmap
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from zluda_trace.tracer.images.errors import ImageError

MAGIC = b"\x7fELF"
SYMTAB, RELA, DYNAMIC, NOBITS, DYNSYM = 2, 4, 6, 8, 11
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29
OBJECT, FUNCTION = 1, 2

_HEADER = np.dtype(
    {
        "names": ["abi", "type", "machine", "phoff", "shoff", "flags", "phnum", "shnum", "shstrndx"],
        "formats": ["u1", "<u2", "<u2", "<u8", "<u8", "<u4", "<u2", "<u2", "<u2"],
        "offsets": [8, 16, 18, 32, 40, 48, 56, 60, 62],
    }
)
_SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info", "align", "entry"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<u8", "<u8", "<u4", "<u4", "<u8", "<u8"],
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_SEGMENT = np.dtype(
    {"names": ["type", "address"], "formats": ["<u4", "<u8"], "offsets": [0, 16], "itemsize": 56}
)
_DYNAMIC_ENTRY = np.dtype([("tag", "<u8"), ("value", "<u8")])
_RELOCATION = np.dtype([("address", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_ALLOCATED = 2  # a section's flag
_LOAD, _RELOCATABLE, _CUDA = 1, 1, 190  # a segment's type, a file's type, and a machine
_NAME_BYTES, _MOST_SHARING = 16 << 20, 16  # names may overlap, so a small table can stand for long ones
_IN_FIRST_SECTION = 0xFFFF  # the header has no room for the number

Table = NDArray[np.void]


class Elf:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        if data[:6] != MAGIC + b"\x02\x01":
            raise ImageError("not a 64-bit little-endian ELF file")
        self.header = dict(
            zip(_HEADER.names or (), map(int, self._table(_HEADER, 0, 1)[0].item()), strict=True)
        )
        start, count = self.header["shoff"], self.header["shnum"]
        if start and not count:
            count = int(self._table(_SECTION, start, 1)["size"][0])
        self.sections = self._table(_SECTION, start, count)

    @classmethod
    def open(cls, path: Path) -> "Elf":
        """Only the parts that are used are read from the disk."""
        with path.open("rb") as file:
            if file.read(4) != MAGIC:
                raise ImageError("not an ELF file")
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    @property
    def is_cubin(self) -> bool:
        return self.header["machine"] == _CUDA

    @property
    def is_object(self) -> bool:
        return self.header["type"] == _RELOCATABLE

    @property
    def load_address(self) -> int:
        """Where its first page wants to be: 0 if it is position-independent."""
        segments = self._table(_SEGMENT, self.header["phoff"], self.header["phnum"])
        return min(segments["address"][segments["type"] == _LOAD].tolist(), default=0) & -mmap.PAGESIZE

    @cached_property
    def names(self) -> list[str]:
        """Of the sections."""
        if not len(self.sections):
            return []
        index = self.header["shstrndx"]
        strings = int(self.sections["link"][0]) if index == _IN_FIRST_SECTION else index
        return self.strings(strings, self.sections["name"].tolist())

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def section(self, name: str) -> memoryview | None:
        return None if name not in self._indexes else self.contents(self._indexes[name])

    def address_of(self, name: str) -> int:
        """Of a section, from the load bias. 0 if there is none."""
        return int(self.sections["address"][self._indexes[name]]) if name in self._indexes else 0

    def loaded_at(self, address: int, size: int) -> bytes:
        """Before relocation. It is cut short where its section ends, and empty if none has the address."""
        for index in np.flatnonzero(self.sections["flags"] & _ALLOCATED).tolist():
            start, contents = address - int(self.sections["address"][index]), self.contents(index)
            if 0 <= start < len(contents):
                return bytes(contents[start : start + size])
        return b""

    def import_at(self, address: int) -> str | None:
        """The symbol whose address the loader stores there."""
        for relocations, _ in self._tables(RELA, _RELOCATION):
            numbers = relocations["symbol"][relocations["address"] == address]
            for symbols, strings in self._tables(DYNSYM, _SYMBOL):
                if names := self.strings(strings, symbols["name"][numbers[numbers < len(symbols)]].tolist()):
                    return names[0]
        return None

    def contents(self, index: int) -> memoryview:
        start, end = self._extent(index)
        return memoryview(self.data)[start:end]

    def strings(self, index: int, offsets: list[int]) -> list[str]:
        start, end = self._extent(index)
        stops, room = [], max(_NAME_BYTES, _MOST_SHARING * (end - start))
        for offset in offsets:
            if (stop := self.data.find(b"\0", start + offset, end)) < 0:
                raise ImageError("a name lies outside its string table")
            if (room := room - (stop - start - offset)) < 0:
                raise ImageError(f"the names are over {_MOST_SHARING} times as long as their string table")
            stops.append(stop)
        pairs = zip(offsets, stops, strict=True)
        return [self.data[start + offset : stop].decode(errors="replace") for offset, stop in pairs]

    def symbol_tables(self, kind: int) -> list[tuple[Table, int]]:
        """The defined symbols of each table of this kind, and the section that holds their names."""
        return [(rows[rows["section"] != 0], strings) for rows, strings in self._tables(kind, _SYMBOL)]

    def imports(self) -> set[str]:
        """The symbols that it leaves undefined."""
        tables = self._tables(DYNSYM, _SYMBOL) or self._tables(SYMTAB, _SYMBOL)
        undefined = ((strings, rows["name"][rows["section"] == 0].tolist()) for rows, strings in tables)
        return {name for strings, offsets in undefined for name in self.strings(strings, offsets) if name}

    def dynamic_strings(self, tag: int) -> list[str]:
        """The values of the dynamic section's entries with this tag."""
        return [
            text
            for rows, strings in self._tables(DYNAMIC, _DYNAMIC_ENTRY)
            for text in self.strings(strings, rows["value"][rows["tag"] == tag].tolist())
        ]

    def _tables(self, kind: int, row: np.dtype[np.void]) -> list[tuple[Table, int]]:
        tables = []
        for index in np.flatnonzero(self.sections["type"] == kind).tolist():
            start, end = self._extent(index)
            rows = self._table(row, start, (end - start) // row.itemsize)
            tables.append((rows, int(self.sections["link"][index])))
        return tables

    def _extent(self, index: int) -> tuple[int, int]:
        if index >= len(self.sections):
            raise ImageError(f"the ELF file has no section {index}")
        section = self.sections[index]
        if section["type"] == NOBITS:
            return 0, 0
        start, size = int(section["offset"]), int(section["size"])
        if start + size > len(self.data):
            raise ImageError("a section lies outside the ELF file")
        return start, start + size

    def _table(self, row: np.dtype[np.void], start: int, count: int) -> Table:
        if start + count * row.itemsize > len(self.data):
            raise ImageError("the ELF file is cut short")
        return np.frombuffer(self.data, row, count, start)
