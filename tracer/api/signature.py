"""Joins a function's C declaration and its overlay clauses into a `Function`.

Where no clause speaks of a pointer, its type does:

- `void*` is opaque, and `const char*` is a string;
- any other pointer to const is one element that is read, and a pointer to non-const one that is written;
- in a function whose role is `compute`, pointers to numbers, to `void` and to pointers are on the device.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from zluda_trace.tracer.api.model import RETURN, Function, Operand, Param, Shape, Slot, Space, Type, base_name
from zluda_trace.tracer.api.overlay import Overlay

_MEANING = re.compile(r"([\w-]+)(?:\[(.+)\]|\((.+)\))?")
_FACTOR = re.compile(r"(?:^|\*)(?:(\w+)\()?(\*?[\w.]+)\)?")
_DIRECTIONS = {
    "in": (True, False),
    "out": (False, True),
    "always": (False, True),
    "inout": (True, True),
    "either": (True, False),
    "either-out": (False, True),
    "either-inout": (True, True),
}
_EACH = ".*"
_VECTORS = re.compile(r"(float|double)2|cu\w*Complex|cufft\w*Complex")
DEVICE_POINTERS = ("CUdeviceptr", "CUdeviceptr_v1", "CUdeviceptr_v2")


class Signature:
    def __init__(
        self,
        export: str,
        returns: Type,
        types: dict[str, Type],
        overlay: Overlay,
        named_values: Callable[[str], Type],
        constant: Callable[[str], int],
    ) -> None:
        self._export, self._returns, self._types = export, returns, types
        self._overlay, self._named_values, self._constant = overlay, named_values, constant
        self._role = "other"
        self._meanings: dict[str, str] = {}
        for names, meaning in overlay.clauses(export, base_name(export)):
            if names == ("role",):
                self._role = meaning
                continue
            for name in names:
                matches = [name] if self._locate(name) else [p for p in types if fnmatchcase(p, name)]
                self._meanings |= {match: meaning for match in matches if self._fits(match, meaning)}

    def function(self, library: str, cuda: tuple[int, ...], status: Type | None, since: int) -> Function:
        params, slots = [], []
        for index, (name, type_) in enumerate(self._types.items()):
            word, length, values = _parse(self._meanings.get(name) or self._infer(type_))
            space: Space = "value"
            if word in _DIRECTIONS:
                space = "either" if word.startswith("either") else "host"
                slots.append(self._slot(name, word, length))
            elif word in ("device", "opaque"):
                space = "device" if word == "device" else "opaque"
            elif type_.is_record:
                slots.append(Slot(name, type_, Operand(index, 8), reads=True, shape="value"))
            params.append(Param(name, index, type_, space, self._named_values(values) if values else None))
        for path, meaning in self._meanings.items():
            word, length, _ = _parse(meaning)
            if path not in self._types and word in _DIRECTIONS:
                slots.append(self._slot(path, word, length))
        returns = self._returns
        has_status = status is not None and returns.name == status.name
        if returns.kind == "pointer" and returns.target and returns.target.name == "char":
            slots.append(Slot(RETURN, returns.target, None, writes=True, shape="string"))
        elif returns.kind != "void" and not has_status:
            slots.append(Slot(RETURN, returns, None, writes=True, shape="value"))
        status = status if has_status else None
        return Function(
            library, self._export, cuda, returns, tuple(params), tuple(slots), self._role, status, since
        )

    def _infer(self, type_: Type) -> str:
        if type_.name in DEVICE_POINTERS:
            return "device"
        if type_.kind != "pointer" or not (target := type_.target):
            return "value"
        if target.name == "char":
            return "in" if type_.const else "opaque"
        is_data = target.kind in ("void", "int", "float", "pointer") or _VECTORS.fullmatch(target.name)
        if self._role == "compute" and is_data:
            return "device"
        if target.kind == "void":
            return "opaque"
        return "in" if type_.const else "out"

    def _fits(self, path: str, meaning: str) -> bool:
        """Whether a clause can apply: to a pointer, if it speaks of memory, and with all its names known."""
        word, length, _ = _parse(meaning)
        located = self._locate(path)
        assert located
        if word == "names":
            return located[1].kind == "int"
        paths = [name for _, name in _FACTOR.findall(length) if not name.isdigit()]
        return located[1].kind == "pointer" and all(map(self._locate, paths))

    def _locate(self, path: str) -> tuple[Operand, Type] | None:
        """Where the value at `count`, `*count` or `config.numAttrs` is, and its type."""
        name, *fields = path.removeprefix("*").removesuffix(_EACH).split(".")
        if name not in self._types:
            return None
        index, type_ = list(self._types).index(name), self._types[name]
        if path in (name, name + _EACH):
            return Operand(index, type_.size), type_
        if type_.kind != "pointer" or not type_.target:
            return None
        type_, offset = type_.target, 0
        for field in fields:
            if field not in type_.fields:
                return None
            type_, offset = type_.fields[field].type, offset + type_.fields[field].offset
        return Operand(index, type_.size, offset), type_

    def _slot(self, path: str, word: str, length: str) -> Slot:
        located = self._locate(path)
        assert located and located[1].target
        address, element = located[0], located[1].target
        count, factors = 1, []
        for table, name in _FACTOR.findall(length):
            if name.isdigit():
                count *= int(name)
            elif factor := self._locate(name):
                operand = factor[0]
                factors.append(Operand(operand.index, operand.width, operand.offset, self._sizes(table)))
        reads, writes = _DIRECTIONS[word]
        strings = element.kind == "pointer" and element.target and element.target.name == "char"
        shape: Shape = "array" if length else "one"
        if path.endswith(_EACH):
            element, shape = Type("int", "uint64_t", 8), "scalars"
        elif element.name == "char":
            shape = "string"
        elif strings and length and not writes:
            shape = "strings"
        return Slot(path, element, address, reads, writes, shape, count, tuple(factors), word == "always")

    def _sizes(self, table: str) -> dict[int | None, int] | None:
        if not table:
            return None
        default, entries = self._overlay.sizes[table]
        return {None: default} | {self._constant(name): size for name, size in entries.items()}


def _parse(meaning: str) -> tuple[str, str, str]:
    """The word, the length and the names of `out[len]` or `names(CU_EVENT_*)`."""
    found = _MEANING.fullmatch(meaning)
    if not found or found[1] not in (*_DIRECTIONS, "device", "opaque", "value", "names"):
        raise ValueError(f"an overlay has the unknown meaning {meaning!r}")
    return found[1], found[2] or "", found[3] or ""
