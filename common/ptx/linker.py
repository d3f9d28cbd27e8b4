"""Linking PTX modules that are laid end to end.

Each `.version` starts a *unit*, which has its own internal names. A definition anywhere satisfies an
`.extern` anywhere, and a strong one replaces a weak one. `resolve` decides all that. The compiler works from
its answer, and `link` writes the same answer out as one module, for NVIDIA's tools.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from zluda_trace.common.ptx.architecture import Architecture
from zluda_trace.common.ptx.scanner import (
    NAME,
    Declaration,
    Directive,
    FunctionDeclaration,
    Statement,
    VariableDeclaration,
    blanked,
    scan,
)

_LOCATION = re.compile(r"(?<![\w.])\.loc\s[^\n]*")


@dataclass(eq=False)
class Unit:
    statements: list[Statement] = field(default_factory=list, repr=False)
    renamed: dict[str, str] = field(default_factory=dict)
    """Names that mean something else here: aliases, and internal names that another unit has too."""

    @property
    def directives(self) -> list[re.Match[str]]:
        return [statement.match for statement in self.statements if isinstance(statement, Directive)]

    @property
    def declarations(self) -> list[Declaration]:
        return [statement for statement in self.statements if isinstance(statement, Declaration)]

    def meaning(self, name: str) -> str:
        return self.renamed.get(name, name)


class Symbol(NamedTuple):
    declaration: Declaration
    """The strongest."""
    unit: Unit


class Linked(NamedTuple):
    units: list[Unit]
    symbols: dict[str, Symbol]
    """An internal name that is taken gets `#` and its unit's number. An alias is no symbol."""


def resolve(statements: Iterable[Statement]) -> Linked:
    units = [Unit()]
    for statement in statements:
        if isinstance(statement, Directive) and statement.match["major"] and units[-1].statements:
            units.append(Unit())
        units[-1].statements.append(statement)
    _rename(units)
    symbols: dict[str, Symbol] = {}
    for unit in units:
        for declaration in unit.declarations:
            name = unit.meaning(declaration.name)
            if name.partition("#")[0] != declaration.name:
                continue  # the prototype of an alias
            if name not in symbols or _strength(declaration) > _strength(symbols[name].declaration):
                symbols[name] = Symbol(declaration, unit)
    return Linked(units, symbols)


def _strength(declaration: Declaration) -> tuple[bool, bool]:
    return declaration.defined, declaration.defined and declaration.linkage not in ("weak", "common")


def _rename(units: Sequence[Unit]) -> None:
    external = [{each.name for each in unit.declarations if each.linkage} for unit in units]
    taken = set[str]().union(*external)
    exported: dict[str, str] = {}
    for number, (unit, visible) in enumerate(zip(units, external, strict=True)):
        internal = {each.name for each in unit.declarations if each.defined} - visible
        unit.renamed = {name: f"{name}#{number}" for name in internal & taken}
        taken |= internal
        for directive in unit.directives:
            if alias := directive["alias"]:
                unit.renamed[alias] = unit.meaning(directive["aliased"])
                if alias in visible:
                    exported.setdefault(alias, unit.renamed[alias])
    for unit, visible in zip(units, external, strict=True):
        unit.renamed = {alias: exported[alias] for alias in visible & exported.keys()} | unit.renamed


def link(modules: Sequence[bytes]) -> bytes:
    """One module that holds what these do. Each must have a `.version` and a `.target`.

    Each module numbers its source files from 1, so line information is kept only if one has all the code.
    """
    text = b"\n".join(modules).decode("latin-1")
    units, symbols = resolve(scan(blanked(text)))
    if len(units) == len(modules) and sum(bool(unit.declarations) for unit in units) <= 1:
        return max(zip(units, modules, strict=True), key=lambda pair: len(pair[0].declarations))[1]

    def renamed(part: str, unit: Unit) -> str:
        return NAME.sub(lambda name: unit.meaning(name[0]).replace("#", "$"), part) if unit.renamed else part

    prototypes, variables, code = [], [], []
    for each, unit in symbols.values():
        if isinstance(each, FunctionDeclaration):
            if not (each.is_kernel and each.defined):
                prototypes.append(renamed(text[each.head.start() : each.head.start("end")], unit) + ";")
            if each.defined:
                code.append(renamed(_LOCATION.sub("", text[each.head.start() : each.end]), unit))
        else:
            variables.append((_place(each), renamed(each.text, unit) + ";"))
    ordered = [declaration for _, declaration in sorted(variables)]
    return "\n".join([*_header(units, text), *prototypes, *ordered, *code, ""]).encode("latin-1")


def _place(variable: VariableDeclaration) -> tuple[bool, int]:
    """A name must be declared before an initialiser uses it."""
    return bool(NAME.search(variable.initializer)), variable.declarator.start()


def _header(units: Sequence[Unit], text: str) -> list[str]:
    directives = [directive for unit in units for directive in unit.directives]
    major, minor = max((int(each["major"]), int(each["minor"])) for each in directives if each["major"])
    targets = (each["target"] for each in directives if each["target"])
    target = max(targets, key=lambda name: Architecture.named(name).rank())
    pragmas = (text[each.start() : each.end()] + ";" for each in directives if each["pragma"])
    return [f".version {major}.{minor}", f".target {target}", ".address_size 64", *dict.fromkeys(pragmas)]
