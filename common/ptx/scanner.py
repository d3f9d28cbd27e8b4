"""The top-level statements of PTX text. Bodies, signatures and initialisers are found, and not parsed."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

IDENTIFIER = r"[A-Za-z_$%][A-Za-z0-9_$]*"
NAME = re.compile(rf"(?<![\w.]){IDENTIFIER}")
LINKAGES = ("extern", "visible", "weak", "common")
MAX_UNREADABLE = 100
"""Scanning stops past this many statements that are not PTX."""
MAX_STATEMENTS = 500_000

_NOISE = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|#[^\n]*', re.S)
_SPACE = re.compile(r"[\s;]*")
_DIRECTIVE = re.compile(
    r"\.version\s+(?P<major>[0-9]{1,4})\.(?P<minor>[0-9]{1,4})"
    r"|\.target\s+(?P<target>\w+)(?P<options>(?:\s*,\s*\w+)*)"
    r"|\.address_size\s+(?P<bits>[0-9]{1,3})"
    r'|\.file\s+(?P<file>[0-9]{1,9})\s+(?P<path>"[^"\n]*"(?:[ \t]+"[^"\n]*")?)(?:\s*,\s*\w+)*'
    r"|\.section\s+(?P<section>[.\w]+)\s*\{"
    rf"|\.alias\s+(?P<alias>{IDENTIFIER})\s*,\s*(?P<aliased>{IDENTIFIER})"
    r"|(?P<pragma>\.pragma[^;]*)|\.loc\s[^\n]*|@@DWARF[^\n]*"
)
_FUNCTION = re.compile(
    r"(?:\.(?P<linkage>extern|visible|weak)\s*)?\.(?P<kind>entry|func)\b\s*+"
    r"(?:\.attribute\s*\((?:[^()]|\([^()]*\))*+\)\s*+)?"
    rf"(?:\((?P<results>[^(){{}};]*)\)\s*+)?(?P<name>{IDENTIFIER})\s*+(?:\((?P<params>[^(){{}};]*)\))?"
    r"(?P<directives>(?:\.pragma[^;{}]*;|[^;{}])*?)(?P<end>[;{]|(?=\.(?:entry|func|visible|extern|weak)\b)|\Z)"
)
_QUALIFIERS = re.compile(r"(?:\.(?:align\s+\w+|attribute\s*\((?:[^()]|\([^()]*\))*+\)|\w+(?:::\w+)?)\s*+)++")
_LINKAGE = re.compile(rf"\.({'|'.join(LINKAGES)})\b")
_DECLARATOR = re.compile(
    rf"(?P<name>{IDENTIFIER})\s*+(?:<[\s0-9]*+>\s*+)?(?:\[[^\[\];]*+\]\s*+)*+"
    r"(?:=\s*+(?P<initializer>\{[^=;]*\}|[^,;]*+))?\s*+(?=[,;]|\Z)"
)
_COMMA = re.compile(r",\s*")


class Directive(NamedTuple):
    match: re.Match[str]
    """Its groups say which: `major`, `target`, `bits`, `file`, `section`, `alias` or `pragma`."""
    end: int
    """Past a section's closing brace."""


class FunctionDeclaration(NamedTuple):
    name: str
    linkage: str
    line: int
    head: re.Match[str]
    """With the groups `kind`, `results`, `params` and `directives`. It ends past any opening brace."""
    end: int

    @property
    def defined(self) -> bool:
        return self.head["end"] == "{"

    @property
    def is_kernel(self) -> bool:
        return self.head["kind"] == "entry"


class VariableDeclaration(NamedTuple):
    """One name of a statement, which may declare several."""

    name: str
    linkage: str
    line: int
    qualifiers: str
    declarator: re.Match[str]

    @property
    def defined(self) -> bool:
        return self.linkage != "extern"

    @property
    def initializer(self) -> str:
        return self.declarator["initializer"] or ""

    @property
    def text(self) -> str:
        return self.qualifiers + self.declarator[0]


class Unreadable(NamedTuple):
    reason: str
    line: int
    text: str = ""


Declaration = FunctionDeclaration | VariableDeclaration
Statement = Directive | Declaration | Unreadable


def blanked(text: str) -> str:
    """With comments and strings blanked and every line ending a newline. Offsets stay the same."""
    code = text.replace("\r\n", " \n").replace("\r", "\n").replace("\0", " ").replace("\ufeff", " ")
    return _NOISE.sub(_blank, code)


def _blank(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] == '"':
        return '"' + " " * (len(found) - 2) + '"'
    return re.sub(r"[^\n]", " ", found) if "\n" in found else " " * len(found)


def scan(code: str) -> Iterator[Statement]:
    """`code` is `blanked`."""
    statements = _statements(code)
    yield from islice(statements, MAX_STATEMENTS)
    if next(statements, None):
        yield Unreadable(f"the module has more than {MAX_STATEMENTS:,} top-level statements", 0)


def function_head(code: str, start: int = 0) -> re.Match[str]:
    """`start` is where `scan` found a function."""
    head = _FUNCTION.match(code, start)
    assert head is not None
    return head


def externs(text: str, name: str) -> list[FunctionDeclaration]:
    """The `.extern` declarations of a function. Text that never names it is not scanned."""
    functions = (s for s in scan(blanked(text) if name in text else "") if isinstance(s, FunctionDeclaration))
    return [function for function in functions if (function.name, function.linkage) == (name, "extern")]


def _statements(code: str) -> Iterator[Statement]:
    line, position, counted, unreadable = 1, 0, 0, 0
    while (space := _SPACE.match(code, position)) and (position := space.end()) < len(code):
        line += code.count("\n", counted, position)
        counted = position
        if match := _DIRECTIVE.match(code, position) or _FUNCTION.match(code, position):
            position = _closing(code, match.end()) if match[0].endswith("{") else match.end()
            if not position:
                yield Unreadable("a brace is never closed: the text is cut short", line)
                return
            if match.re is _DIRECTIVE:
                yield Directive(match, position)
            else:
                yield FunctionDeclaration(match["name"], match["linkage"] or "", line, match, position)
        elif variables := _variables(code, position, line):
            yield from variables
            position = variables[-1].declarator.end()
        else:
            end = min((at for mark in ";\n" if (at := code.find(mark, position)) >= 0), default=len(code))
            yield Unreadable("cannot read this statement", line, code[position : min(end, position + 400)])
            position, unreadable = end, unreadable + 1
            if unreadable > MAX_UNREADABLE:
                return


def _closing(code: str, position: int) -> int:
    """The offset past the brace that closes the one before `position`, or 0."""
    depth = 1
    while depth and (end := code.find("}", position) + 1):
        depth += code.count("{", position, end) - 1
        position = end
    return 0 if depth else position


def _variables(code: str, position: int, line: int) -> list[VariableDeclaration]:
    """Empty if no whole declaration starts here."""
    if not (qualifiers := _QUALIFIERS.match(code, position)):
        return []
    linkage = next(iter(_LINKAGE.findall(qualifiers[0])), "")
    found, position = list[VariableDeclaration](), qualifiers.end()
    while len(found) < MAX_STATEMENTS and (declarator := _DECLARATOR.match(code, position)):
        found.append(VariableDeclaration(declarator["name"], linkage, line, qualifiers[0], declarator))
        if not (comma := _COMMA.match(code, declarator.end())):
            return found
        position = comma.end()
    return []
