"""Cubins: machine code for one architecture, in an ELF file."""

import struct
from functools import cached_property

from zluda_trace.common.ptx.architecture import Architecture
from zluda_trace.tracer.images.elf import FUNCTION, OBJECT, SYMTAB, Elf
from zluda_trace.tracer.images.errors import ImageError

_ENTRY_POINT, _MANAGED = 0x10, 0x04  # in a symbol's `other`
_OLD_VARIABLE = 13  # the symbol type of a variable, where it is not OBJECT
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3", ".nv.constant.user")
_ATTRIBUTE = struct.Struct("<BBH")  # format, name, and a value or the size of one
_SIZED = 4
_PARAMETER = struct.Struct("<4xHHI")  # ordinal, offset, and a word that holds the size
_PARAMETER_SIZES = {0x17: (18, 0x3FFF), 0x45: (0, 0xFFFF)}  # by attribute: the size's shift and mask


class Cubin:
    def __init__(self, data: bytes) -> None:
        self._elf = Elf(data)
        if not self._elf.is_cubin:
            raise ImageError("an ELF file for the host, not a cubin")

    @property
    def architecture(self) -> Architecture:
        flags, version = self._elf.header["flags"], self._elf.header["abi"]
        return Architecture((flags >> 8 if version >= 8 else flags) & 0xFF)

    @cached_property
    def kernels(self) -> list[str]:
        return [
            name for name, kind, other, _, _ in self._symbols if kind == FUNCTION and other & _ENTRY_POINT
        ]

    @cached_property
    def variables(self) -> dict[str, int]:
        """The size of each variable in global or constant memory."""
        homes = {index for index, name in enumerate(self._elf.names) if name in _VARIABLE_SECTIONS}
        return {
            name: size
            for name, kind, _, section, size in self._symbols
            if kind in (OBJECT, _OLD_VARIABLE) and section in homes and size
        }

    @property
    def managed(self) -> set[str]:
        return {name for name, _, other, _, _ in self._symbols if other & _MANAGED} & self.variables.keys()

    @property
    def prints(self) -> bool:
        return b"\0vprintf\0" in self._elf.data

    @property
    def ptx(self) -> bytes | None:
        """The source that a build with line information keeps, as Triton's does."""
        text = self._elf.section(".nv_debug_ptx_txt")
        return bytes(text).replace(b"\0", b"\n") if text else None

    def parameters(self, kernel: str) -> list[tuple[int, int]] | None:
        """The offset and size of each, or None if there is no such kernel."""
        if (info := self._elf.section(f".nv.info.{kernel}")) is None:
            return None
        found, position = {}, 0
        try:
            while position < len(info):
                form, attribute, size = _ATTRIBUTE.unpack_from(info, position)
                position += _ATTRIBUTE.size
                if form == _SIZED and attribute in _PARAMETER_SIZES:
                    ordinal, offset, word = _PARAMETER.unpack_from(info, position)
                    shift, mask = _PARAMETER_SIZES[attribute]
                    found[ordinal] = offset, word >> shift & mask
                position += size if form == _SIZED else 0
        except struct.error:
            raise ImageError(f"the cubin's description of {kernel} is cut short") from None
        return [found[ordinal] for ordinal in sorted(found)]

    @cached_property
    def _symbols(self) -> list[tuple[str, int, int, int, int]]:
        found = []
        for symbols, strings in self._elf.symbol_tables(SYMTAB):
            names = self._elf.strings(strings, symbols["name"].tolist())
            for name, (_, info, other, section, _, size) in zip(names, symbols.tolist(), strict=True):
                found.append((name, info & 0xF, other, section, size))
        return found
