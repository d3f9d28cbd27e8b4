"""The functions of a host binary or library, by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zluda_trace.tracer.images.elf import DYNSYM, FUNCTION, SYMTAB, Elf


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
