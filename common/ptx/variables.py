"""Declarations of variables and parameters, and their initialisers."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

from zluda_trace.common.ptx.constants import bits_of, constant, integer
from zluda_trace.common.ptx.scanner import IDENTIFIER, LINKAGES
from zluda_trace.common.ptx.syntax import (
    MAX_ALIGNMENT,
    MAX_INITIALIZER_BYTES,
    MAX_NESTING,
    MAX_VARIABLE_BYTES,
    MEMORY_SPACES,
    OPAQUE_TYPES,
    TYPE_BITS,
    PtxError,
    Signature,
    Variable,
)

_SPACES = (*MEMORY_SPACES, "reg", "tex")

_QUALIFIER = re.compile(r"\s*\.(?:align\s+(\w+)|attribute\s*\(((?:[^()]|\([^()]*\))*)\)|(\w+)(?:::\w+)?)")
_DECLARATOR = re.compile(
    rf"({IDENTIFIER})\s*(?:<\s*([0-9]{{1,10}})\s*>\s*)?((?:\[[^\[\]]*\]\s*)*)(?:=(.*))?", re.S
)
_PUNCTUATION = re.compile(r"[,\[\](){}]")
_DIRECTIVE = re.compile(r"\.(\w+)([^.]*)")
_MASKED = re.compile(r"(0[xX][0-9a-fA-F]+)\s*\((.*)\)", re.S)
_SYMBOLIC = re.compile(rf"(?:generic\s*\(\s*({IDENTIFIER})\s*\)|({IDENTIFIER}))\s*([-+].*)?", re.S)


@dataclass(frozen=True)
class Relocation:
    """`size` bytes at `offset` take the address of `symbol`, plus `addend`, shifted right by `shift`."""

    offset: int
    size: int
    symbol: str
    """A key of `Module.variables` or of `Module.functions`."""
    addend: int = 0
    shift: int = 0

    def value(self, address: int) -> bytes:
        return ((address + self.addend) >> self.shift & (1 << 8 * self.size) - 1).to_bytes(
            self.size, "little"
        )


@dataclass(frozen=True)
class Initializer:
    data: bytes = b""
    """The variable's first bytes. The rest are zero."""
    relocations: tuple[Relocation, ...] = ()

    def resolve(self, address_of: Callable[[str], int]) -> bytes:
        data = bytearray(self.data)
        for entry in self.relocations:
            data[entry.offset : entry.offset + entry.size] = entry.value(address_of(entry.symbol))
        return bytes(data)


def split(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    if "{" not in text and "(" not in text and "[" not in text:
        return [part.strip() for part in text.split(",")] if text.strip() else []
    parts, depth, start = [], 0, 0
    for match in _PUNCTUATION.finditer(text):
        if match[0] != ",":
            depth += 1 if match[0] in "[({" else -1
            if depth > MAX_NESTING:
                raise PtxError(f"brackets nest deeper than {MAX_NESTING}")
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    if depth:
        raise PtxError("unbalanced brackets")
    return [*parts, text[start:].strip()]


def declarations(text: str, line: int) -> Iterator[tuple[Variable, int | None]]:
    """Each name in one declaration, with its count if it has the form `name<count>`."""
    words: list[str] = []
    align, managed, position = 0, False, 0
    while match := _QUALIFIER.match(text, position):
        position = match.end()
        if match[3]:
            words.append(match[3])
        elif match[2] is not None:
            managed = "managed" in match[2]
        elif "ptr" not in words:  # After `.ptr`, the alignment is that of what is pointed to.
            align = integer(match[1])
    space = next((word for word in words if word in _SPACES), None)
    type = next((word for word in words if word in TYPE_BITS or word in OPAQUE_TYPES), None)
    if space is None or type is None:
        raise PtxError("a declaration needs a state space and a type")
    if align & (align - 1) or not 0 <= align <= MAX_ALIGNMENT:
        raise PtxError(f"an alignment must be a power of two up to {MAX_ALIGNMENT}")
    vector = tuple(int(word[1]) for word in words if word in ("v2", "v4", "v8"))[:1]
    element = (TYPE_BITS.get(type, 64) + 7) // 8 * prod(vector)
    linkage = next((word for word in words if word in LINKAGES), "")
    rest = text[position:].strip()
    for part in [rest] if _is_one_flat_array(rest) else split(rest) or [""]:
        found = _DECLARATOR.fullmatch(part)
        if not found:
            raise PtxError("cannot read this declaration")
        initializer = (found[4] or "").strip()
        lengths = [integer(n) if n.strip() else 0 for n in re.findall(r"\[([^\]]*)\]", found[3])]
        if lengths and not lengths[0] and initializer.startswith("{"):
            lengths[0] = len(split(initializer[1:-1]))
        if len(lengths) > MAX_NESTING or any(n < 0 for n in lengths):
            raise PtxError("cannot read this array's dimensions")
        size = element * prod(lengths)
        if size > MAX_VARIABLE_BYTES:
            raise PtxError(f"a variable is larger than {MAX_VARIABLE_BYTES} bytes")
        variable = Variable(
            found[1],
            "global" if space == "tex" else space,
            "texref" if space == "tex" else type,
            size,
            align or element,
            line,
            linkage,
            (*lengths, *vector),
            managed,
            "ptr" in words,
            initializer=initializer,
        )
        yield variable, int(found[2]) if found[2] else None


def _is_one_flat_array(text: str) -> bool:
    """Spares megabytes of initialiser a walk from comma to comma."""
    brace = text.find("{")
    return brace > 0 and "," not in text[:brace] and text.find("}") == len(text) - 1


def parse_signature(head: re.Match[str], line: int) -> Signature:
    """`head` has the groups `results`, `params` and `directives`."""
    numbers = {
        name: tuple(integer(number) for number in split(rest))
        for name, rest in _DIRECTIVE.findall(head["directives"])
        if name != "pragma"
    }
    return Signature(
        _parameters(head["params"] or "", line), _parameters(head["results"] or "", line), numbers
    )


def _parameters(text: str, line: int) -> tuple[Variable, ...]:
    laid_out, offset = [], 0
    for part in split(text):
        for variable, _ in declarations(part, line):
            offset += -offset % variable.align
            laid_out.append(replace(variable, offset=offset))
            offset += variable.size
    return tuple(laid_out)


def evaluate(variable: Variable, resolve: Callable[[str], str]) -> Initializer:
    """`resolve` turns a name as written into the module's name for it."""
    if not variable.initializer or variable.type in OPAQUE_TYPES:
        return Initializer()
    size = (TYPE_BITS[variable.type] + 7) // 8
    data, relocations = bytearray(), []
    for first, items in _rows(variable.initializer, variable.dimensions, 0):
        if (first + len(items)) * size > MAX_INITIALIZER_BYTES:
            raise PtxError(f"an initialiser is larger than {MAX_INITIALIZER_BYTES} bytes")
        data += bytes(first * size - len(data))
        known: dict[str, bytes] = {}
        for item in items:
            if item not in known:
                value = _element(item, len(data), size, variable.type)
                if isinstance(value, Relocation):
                    relocations.append(replace(value, symbol=resolve(value.symbol)))
                    data += bytes(size)
                    continue
                known[item] = value.to_bytes(size, "little")
            data += known[item]
    return Initializer(bytes(data), tuple(relocations))


def _rows(text: str, dimensions: tuple[int, ...], first: int) -> Iterator[tuple[int, list[str]]]:
    """Each innermost list of an initialiser, with the index of its first element."""
    if not (text.startswith("{") and text.endswith("}")):
        yield first, [text]
        return
    items = split(text[1:-1])
    nested = any(item.startswith("{") for item in items)
    if (nested and not dimensions) or len(items) > (dimensions[0] if nested else prod(dimensions)):
        raise PtxError("an initialiser has more elements than its variable")
    if not nested:
        yield first, items
        return
    for number, item in enumerate(items):
        yield from _rows(item, dimensions[1:], first + number * prod(dimensions[1:]))


def _element(text: str, offset: int, size: int, type: str) -> int | Relocation:
    shift = 0
    if masked := _MASKED.fullmatch(text):  # `0xFF00(x)` picks one byte of x.
        shift, text = max(integer(masked[1]).bit_length() - 8, 0), masked[2].strip()
    found = _SYMBOLIC.fullmatch(text)
    if found and found[2] != "WARP_SZ":
        addend = integer(found[3]) if found[3] else 0
        return Relocation(offset, 1 if masked else size, found[1] or found[2], addend, shift)
    return integer(text) >> shift & 0xFF if masked else bits_of(constant(text), type)
