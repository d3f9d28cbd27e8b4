"""Look up functions, types and constants.

tables/ holds the facts that tools/api_table.py takes from the headers, and says how they are written;
overlays/ holds what headers do not say. A library's table is read when it is first asked for, and a line
of it is parsed when its name is.
"""

import re
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from pathlib import Path

from zluda_trace.tracer.api.libraries import CUDA_VERSIONS, LIBRARIES, library_of
from zluda_trace.tracer.api.model import Field, Function, Kind, Type
from zluda_trace.tracer.api.overlay import Overlay, expand
from zluda_trace.tracer.api.signature import Signature

__all__ = ["LIBRARIES", "TABLES", "Library", "constant", "find", "function", "library"]

TABLES = Path(__file__).with_name("tables")
NEWEST = CUDA_VERSIONS[0]

_DERIVED = re.compile(r"(.+?)(?:( const)?\*|\[(\d+)\])")
_FIELD = re.compile(r"(\w+):(.+)@(\d+)(?:\.(\d+)\+(\d+))?")
_BASIC = {
    "void": Type("void", "void", 1),
    "code": Type("void", "code", 1),
    "char": Type("int", "char", 1, signed=True),
    **{f"i{bits}": Type("int", f"int{bits}_t", bits // 8, signed=True) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": Type("int", f"uint{bits}_t", bits // 8) for bits in (8, 16, 32, 64)},
    "f16": Type("float", "half", 2),
    "f32": Type("float", "float", 4),
    "f64": Type("float", "double", 8),
}


@cache
def _versions(column: str) -> tuple[int, ...]:
    return CUDA_VERSIONS if column == "*" else tuple(map(int, column.split(",")))


class Library:
    def __init__(self, name: str) -> None:
        self.name = name
        self.identity = LIBRARIES[name]
        self.sonames = self.identity.sonames
        self._lines: dict[str, dict[str, tuple[str, str]]] = {}
        """By name, then by the column of CUDA versions: the keyword and the further columns."""
        self._functions: dict[tuple[str, int], Function] = {}
        self._types: dict[tuple[str, int], Type] = {}
        for line in (TABLES / f"{name}.tsv").read_text().splitlines():
            keyword, cuda, entry, *rest = line.split("\t", 3)
            self._lines.setdefault(entry, {})[cuda] = (keyword, rest[0] if rest else "")

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay.of(self.name)

    def exports(self, cuda: int | None = None) -> list[str]:
        """The functions that are described: those of one CUDA version, or of any."""
        return self._names("function", cuda)

    @cached_property
    def undeclared(self) -> list[str]:
        """Exports that no public header declares."""
        return sorted(set(self._names("export", None)) - set(self.exports()))

    @cached_property
    def constants(self) -> dict[str, int]:
        """The members of its enums, and its integer macros."""
        found = {name: int(self._line(name, NEWEST)[2][0]) for name in self._names("define", None)}
        for name in self._names("enum", None):
            found |= self.type(name).members
        return found

    @cached_property
    def status(self) -> Type | None:
        """The enum that its functions return."""
        return self.type(self.identity.status) if self.identity.status else None

    def function(self, export: str, cuda: int = NEWEST) -> Function:
        """Its signature in that version of CUDA, or else in the one that has it. Raises `KeyError`."""
        if (export, cuda) not in self._functions:
            versions, _, (returns, since, *params) = self._line(export, cuda, "function")
            source = cuda if cuda in versions else versions[0]
            declared = [param.split(":") for param in params]
            signature = Signature(
                export,
                self.type(returns, source),
                {name: self.type(spelled, source) for name, spelled in declared},
                self.overlay,
                self._named_values,
                lambda name: self.constants[name],
            )
            self._functions[export, cuda] = signature.function(self.name, versions, self.status, int(since))
        return self._functions[export, cuda]

    def returned(self, export: str) -> str:
        """The returned type as the table spells it, without the cost of `function`; empty if undeclared."""
        return next(iter(self._lines[export].values()))[1].partition("\t")[0]

    def type(self, spelled: str, cuda: int = NEWEST) -> Type:
        """Raises `KeyError`."""
        if spelled in _BASIC:
            return _BASIC[spelled]
        if (spelled, cuda) not in self._types:
            self._types[spelled, cuda] = self._make_type(spelled, cuda)
        return self._types[spelled, cuda]

    def _names(self, keyword: str, cuda: int | None) -> list[str]:
        return [
            name
            for name, lines in self._lines.items()
            if any(
                line[0] == keyword and (cuda is None or cuda in _versions(version))
                for version, line in lines.items()
            )
        ]

    def _line(self, name: str, cuda: int, keyword: str = "") -> tuple[tuple[int, ...], str, list[str]]:
        lines = {version: line for version, line in self._lines[name].items() if keyword in ("", line[0])}
        if not lines:
            raise KeyError(name)
        version = next((column for column in lines if cuda in _versions(column)), next(iter(lines)))
        found, columns = lines[version]
        return _versions(version), found, columns.split("\t")

    def _make_type(self, spelled: str, cuda: int) -> Type:
        if derived := _DERIVED.fullmatch(spelled):
            target = self.type(derived[1], cuda)
            if derived[3]:
                count = int(derived[3])
                return Type(
                    "array", f"{target.name}[{count}]", target.size * count, False, target, count=count
                )
            if target.name == "code":
                return Type("callback", "function*", 8)
            name = f"{target.name}{derived[2] or ''}*"
            kind: Kind = "handle" if derived[1].startswith("?") else "pointer"
            return Type(kind, name, 8, target=target, const=bool(derived[2]))
        if spelled.startswith("?"):
            return Type("void", spelled[1:], 1)
        _, keyword, (first, *rest) = self._line(spelled, cuda)
        if keyword == "alias":
            return self._alias(spelled, self.type(first, cuda))
        if keyword == "enum":
            members = {name: int(value) for name, value in (member.split("=") for member in rest)}
            return Type("enum", spelled, _BASIC[first].size, _BASIC[first].signed, members=members)
        if keyword not in ("struct", "union"):
            raise KeyError(spelled)
        # A structure may point to itself, so it is known before its fields are.
        record = self._types[spelled, cuda] = Type(
            "union" if keyword == "union" else "struct", spelled, int(first)
        )
        for name, of, *place in (found.groups("0") for found in map(_FIELD.fullmatch, rest) if found):
            record.fields[name] = Field(name, self.type(of, cuda), *map(int, place))
        return record

    def _alias(self, name: str, meaning: Type) -> Type:
        if meaning.is_record or meaning.kind in ("enum", "void"):
            return meaning
        if kind := self.overlay.handles.get(name):
            return Type("handle", name, meaning.size, meaning.signed, Type("void", kind, 1))
        return Type(
            meaning.kind, name, meaning.size, meaning.signed, meaning.target, meaning.const, meaning.count
        )

    def _named_values(self, pattern: str) -> Type:
        """An enum by its name, or one made of the constants that match."""
        if pattern in self._lines:
            return self.type(pattern)
        globs = expand(pattern)
        members = {name: n for name, n in self.constants.items() if any(fnmatchcase(name, g) for g in globs)}
        if not members:
            raise KeyError(pattern)
        return Type("enum", pattern, 4, members=members)


@cache
def library(name: str) -> Library:
    return Library(name)


@lru_cache(1 << 14)
def function(export: str, cuda: int = NEWEST) -> Function:
    """Raises `KeyError`."""
    if not (owner := library_of(export)):
        raise KeyError(export)
    return library(owner).function(export, cuda)


def find(export: str, cuda: int = NEWEST) -> Function | None:
    try:
        return function(export, cuda)
    except KeyError:
        return None


@cache
def constant(name: str) -> int:
    """An enum's member or an integer macro, of any library. Raises `KeyError`."""
    likely = library_of(name) or library_of(
        name.lower().replace("cublaslt", "cublasLt").replace("cuda_", "cu")
    )
    for owner in (likely or "driver", *LIBRARIES):
        if name in library(owner).constants:
            return library(owner).constants[name]
    raise KeyError(name)
