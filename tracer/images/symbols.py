"""The functions of a host binary or library, by name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zluda_trace.tracer.images.elf import DYNSYM, FUNCTION, SYMTAB, Elf
from zluda_trace.tracer.images.errors import ImageError

_CALL = re.compile(rb".\xe8.{4}", re.DOTALL)
_CALL_THROUGH_SLOT = re.compile(rb"\xff\x15.{4}", re.DOTALL)
_PLT_ENTRY = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25.{4}", re.DOTALL)
"""x86-64's `jmp *slot(%rip)`, perhaps after `endbr64` and with `bnd`."""


class Symbol(NamedTuple):
    offset: int
    """From the load bias, which is 0 for an executable that is not position-independent."""
    size: int


def function_symbols(path: Path, prefixes: Sequence[str], *, exported: bool = False) -> dict[str, Symbol]:
    """The functions whose names start with one of `prefixes`.

    Unless `exported` is set, this includes what was linked statically, as far as symbols remain.
    """
    elf = Elf.open(path)
    found: dict[str, Symbol] = {}
    for kind in (DYNSYM,) if exported else (SYMTAB, DYNSYM):
        for symbols, strings in elf.symbol_tables(kind):
            text = np.frombuffer(elf.contents(strings), np.uint8)
            functions = symbols[(symbols["info"] & 0xF == FUNCTION) & (symbols["name"] < len(text))]
            for prefix in prefixes:
                chosen = functions
                for position, letter in enumerate(prefix.encode()):
                    chosen = chosen[text.take(chosen["name"] + position, mode="clip") == letter]
                names = elf.strings(strings, chosen["name"].tolist())
                found.update(zip(names, map(Symbol._make, chosen[["value", "size"]].tolist()), strict=True))
    return found


def import_called(elf: Elf, return_offset: int) -> str | None:
    """The imported function that the instruction before `return_offset` calls by name."""

    def target(code: bytes, end: int) -> int:
        return end + int.from_bytes(code[-4:], "little", signed=True)

    call = elf.loaded_at(return_offset - 6, 6)
    address = target(call, return_offset)
    if _CALL_THROUGH_SLOT.match(call):
        return elf.import_at(address)
    if _CALL.match(call) and (jump := _PLT_ENTRY.match(elf.loaded_at(address, 16))):
        return elf.import_at(target(jump[0], address + jump.end()))
    return None


class FunctionIndex:
    """The functions of a file, by address."""

    def __init__(self, path: Path) -> None:
        self._elf = Elf.open(path)
        self.has_lines = ".debug_line" in self._elf.names
        self._tables = []
        for symbols, strings in self._elf.symbol_tables(SYMTAB) or self._elf.symbol_tables(DYNSYM):
            functions = symbols[(symbols["info"] & 0xF == FUNCTION) & (symbols["size"] > 0)]
            functions = functions[functions["value"].argsort()]
            self._tables.append((np.ascontiguousarray(functions["value"]), functions, strings))

    def name_at(self, offset: int) -> str | None:
        for starts, functions, strings in self._tables:
            at = int(starts.searchsorted(np.uint64(offset), "right")) - 1
            if at >= 0 and offset - int(starts[at]) < functions["size"][at]:
                with suppress(ImageError):
                    return self._elf.strings(strings, [int(functions["name"][at])])[0]
        return None
