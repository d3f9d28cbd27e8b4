"""The parser of one function's body. It resolves every name, so that scopes leave no trace in the tree."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from zluda_trace.common.ptx.constants import constant, integer
from zluda_trace.common.ptx.scanner import IDENTIFIER
from zluda_trace.common.ptx.syntax import (
    MAX_NESTING,
    TYPE_BITS,
    Address,
    Body,
    FunctionRef,
    Group,
    Instruction,
    Label,
    LabelRef,
    Location,
    Operand,
    Pair,
    PtxError,
    Register,
    Signature,
    Sink,
    Special,
    Variable,
    VariableRef,
    Vector,
)
from zluda_trace.common.ptx.variables import declarations, parse_signature, split

_NUMBER = r"([0-9]{1,10})"
_STATEMENT = re.compile(
    rf"\s*+(?:(?P<brace>[{{}}])|(?P<loc>\.(?:loc|file)\s[^\n;]*)|(?P<label>{IDENTIFIER})\s*+:(?!:)"
    r"|(?P<statement>[^;]++;?|;))"
)
_LOC = re.compile(
    rf"\.loc\s+{_NUMBER}\s+{_NUMBER}\s+{_NUMBER}(?:.*inlined_at\s+{_NUMBER}\s+{_NUMBER}\s+{_NUMBER})?"
)
_INSTRUCTION = re.compile(
    rf"(?:@\s*(!?\s*{IDENTIFIER})\s+)?([a-z][a-z0-9_]*+)((?:\s*+\.[A-Za-z0-9_:]++)*+)(.*);", re.S
)
_NAMED = re.compile(rf"([-!]?)\s*({IDENTIFIER})(?:\.(\w+))?\s*(?:([-+].*)|\[(.*)\])?", re.S)
_PROTOTYPE = re.compile(
    r"\.callprototype\s*(?:\((?P<results>[^()]*)\)\s*)?_\s*(?:\((?P<params>[^()]*)\))?(?P<directives>.*)",
    re.S,
)
_SPECIAL = re.compile(
    r"%(?:n?tid|n?ctaid|laneid|n?warpid|n?smid|gridid|lanemask_(?:eq|l[te]|g[te])|clock(?:64|_hi)?"
    r"|globaltimer(?:_lo|_hi)?|n?clusterid|cluster_n?cta(?:id|rank)|is_explicit_cluster|envreg[0-9]+"
    r"|pm[0-7](?:_64)?|(?:dynamic|total|aggr)_smem_size|reserved_smem_offset\w+|current_graph_exec)"
)
_SELECTOR = re.compile(r"[bh][0-7]{1,4}")
_ELEMENTS = {name: number for names in ("xyzw", "rgba") for number, name in enumerate(names)}

Lookup = Callable[[str], Variable | FunctionRef | None]


@dataclass
class _Scope:
    parent: "_Scope | None" = None
    depth: int = 0
    names: dict[str, Operand] = field(default_factory=dict)
    ranges: dict[str, tuple[Variable, int, str]] = field(default_factory=dict)
    """`%r<n>` declarations by prefix: the declaration, n, and what makes their keys unique."""
    operands: dict[str, Operand] = field(default_factory=dict)
    """Operands already parsed here, by their text."""


def parse_body(
    code: str, offset: int, line: int, signature: Signature, lookup: Lookup, files: Mapping[int, str]
) -> Body:
    """`code` is what stands between the function's braces, at `offset` and `line` of the module."""
    parser = _Parser(lookup, files)
    try:
        parser.parse(code, offset, line, signature)
    except PtxError as error:
        parser.body.problems.append(error.blocker)
    return parser.body


class _Parser:
    def __init__(self, lookup: Lookup, files: Mapping[int, str]) -> None:
        self.lookup = lookup
        self.files = files
        self.body = Body()
        self.scope = _Scope()
        self.taken: dict[str, int] = {}
        self.location: Location | None = None
        self.locations: dict[tuple[str, ...], Location] = {}

    def parse(self, code: str, offset: int, line: int, signature: Signature) -> None:
        for variable in (*signature.results, *signature.params):
            self.taken[variable.name] = self.taken[variable.name.rstrip("0123456789")] = 1
            is_register = variable.space == "reg"
            self.scope.names[variable.name] = (
                _register(variable, variable.name, "") if is_register else VariableRef(variable)
            )
        for kind, text, position, at, self.scope in self._split(code, offset, line):  # noqa: B020
            try:
                if kind == "label":
                    self.body.statements.append(Label(text, at))
                elif kind == "loc":
                    self._locate(text)
                elif not text.endswith(";"):
                    raise PtxError("a statement does not end with a semicolon")
                elif text[0] == ".":
                    self._directive(text[:-1], at, position + len(text))
                elif text != ";":
                    self.body.statements.append(self._instruction(text, position, at))
            except PtxError as error:
                self.body.problems.append(PtxError(error.blocker.reason, at, text).blocker)

    def _split(self, code: str, offset: int, line: int) -> list[tuple[str, str, int, int, _Scope]]:
        """Find statements and scopes, and declare the labels, which may be used before they stand."""
        found, scope = [], _Scope(self.scope)
        position = start = 0
        while match := _STATEMENT.match(code, position):
            kind = match.lastgroup or ""
            text, begin, position = match[kind], match.start(kind), match.end()
            line += code.count("\n", start, begin)
            start = begin
            if text == "{":
                scope = _Scope(scope, scope.depth + 1)
                if scope.depth > MAX_NESTING:
                    raise PtxError(f"scopes nest deeper than {MAX_NESTING}", line)
            elif text == "}":
                scope = scope.parent or scope
            else:
                if kind == "label":
                    if text in scope.names:
                        raise PtxError("a label is defined twice", line, text)
                    unique = text + self._suffix(text)
                    scope.names[text] = LabelRef(unique)
                    text = unique
                found.append((kind, text, offset + begin, line, scope))
        return found

    def _suffix(self, name: str) -> str:
        count = self.taken[name] = self.taken.get(name, 0) + 1
        return f"#{count}" if count > 1 else ""

    def _locate(self, text: str) -> None:
        if match := _LOC.match(text):
            place, caller = match.groups()[:3], match.groups()[3:]
            outer = (self.locations.get(caller) or self._location(caller, None)) if caller[0] else None
            self.location = self.locations[place] = self._location(place, outer)

    def _location(self, place: tuple[str, ...], outer: Location | None) -> Location:
        return Location(self.files.get(int(place[0]), ""), int(place[1]), int(place[2]), outer)

    def _directive(self, text: str, line: int, end: int) -> None:
        if text.startswith(".pragma"):
            return
        if text.startswith((".callprototype", ".branchtargets", ".calltargets")):
            self._labelled(text, line)
            return
        self.scope.operands.clear()
        for variable, count in declarations(text, line):
            name = variable.name
            if variable.space == "reg":
                # Keys of a range and of a single register must differ too: `%r<9>` and an inner `%r1`.
                suffix = self._suffix(stem := name.rstrip("0123456789"))
                self.body.declaration_ends.setdefault(stem, end)
                if count is None:
                    self.scope.names[name] = _register(variable, name, suffix)
                else:
                    self.scope.ranges[name] = (variable, count, suffix)
            elif count is not None:
                raise PtxError("only registers can be declared as a range")
            else:
                variable = replace(variable, name=name + self._suffix(name))
                self.body.variables.append(variable)
                self.scope.names[name] = VariableRef(variable)

    def _labelled(self, text: str, line: int) -> None:
        label = self.body.statements[-1] if self.body.statements else None
        if not isinstance(label, Label):
            raise PtxError("this directive needs a label")
        self.body.statements.pop()
        if match := _PROTOTYPE.fullmatch(text):
            self.body.prototypes[label.name] = parse_signature(match, line)
        else:
            self.body.targets[label.name] = self._operands(text.partition("targets")[2])

    def _instruction(self, text: str, position: int, line: int) -> Instruction:
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise PtxError("cannot read this statement")
        guard = self._operand(match[1]) if match[1] else None
        if guard is not None and not (isinstance(guard, Register) and guard.type == "pred"):
            raise PtxError("a guard must be a predicate register")
        modifiers = tuple("".join(match[3].split()).split(".")[1:])
        operands = self._operands(match[4])
        end = position + len(text)
        return Instruction(match[2], modifiers, operands, guard, line, position, end, text, self.location)

    def _operands(self, text: str) -> tuple[Operand, ...]:
        return tuple([self._operand(part) for part in split(text)])

    def _operand(self, text: str) -> Operand:
        known = self.scope.operands.get(text)
        if known is None:
            known = self.scope.operands[text] = self._parse_operand(text)
        return known

    def _parse_operand(self, text: str) -> Operand:
        if not text:
            raise PtxError("an operand is missing")
        ends = text[0] + text[-1]
        if ends == "[]":
            return self._address(text[1:-1])
        if ends == "{}":
            return Vector(self._operands(text[1:-1]))
        if ends == "()" and not re.search(r"[-+*/<>|&^?~]", text):
            return Group(self._operands(text[1:-1]))
        if text == "_":
            return Sink()
        if text.count("|") == 1 and not text[0].isdigit() and text[0] != "(":
            first, second = text.split("|")
            return Pair(self._operand(first.strip()), self._operand(second.strip()))
        match = _NAMED.fullmatch(text)
        if match and match[2] != "WARP_SZ":
            return self._named(*match.groups())
        return constant(text)

    def _named(
        self, sign: str, name: str, suffix: str | None, offset: str | None, element: str | None
    ) -> Operand:
        found = self._resolve(name)
        if isinstance(found, Special) and suffix:
            found, suffix = Special(f"{found.name}.{suffix}"), None
        elif isinstance(found, Vector) and _ELEMENTS.get(suffix or "", 9) < len(found.items):
            found, suffix = found.items[_ELEMENTS[suffix or ""]], None
        if not (sign or suffix or offset or element):
            return found
        if isinstance(found, Register) and not (offset or element) and _SELECTOR.fullmatch(suffix or "b0"):
            return found._replace(negated=bool(sign), selector=suffix or "")
        if isinstance(found, Register) and offset and not (sign or suffix):
            return Address(found, integer(offset))
        if isinstance(found, VariableRef) and not (sign or suffix):
            size = TYPE_BITS.get(found.variable.type, 64) // 8
            return VariableRef(found.variable, integer(offset) if offset else integer(element or "") * size)
        raise PtxError(f"cannot read the operand that starts with {name}")

    def _address(self, text: str) -> Address:
        first, *rest = split(text) or [""]
        more = tuple(self._operand(part) for part in rest)
        match = _NAMED.fullmatch(first)
        if not match:
            return Address(None, integer(first), more)
        base = self._named(match[1], match[2], match[3], None, match[5])
        offset = integer(match[4].removeprefix("+")) if match[4] else 0
        if isinstance(base, VariableRef):
            return Address(base.variable, base.offset + offset, more)
        if not isinstance(base, Register):
            raise PtxError(f"{match[2]} cannot be an address")
        return Address(base, offset, more)

    def _resolve(self, name: str) -> Operand:
        digits = len(name) - len(name.rstrip("0123456789"))
        scope: _Scope | None = self.scope
        while scope:
            if name in scope.names:
                return scope.names[name]
            for length in range(min(digits, 10), 0, -1):
                declared = scope.ranges.get(name[:-length])
                if declared and int(name[-length:]) < declared[1]:
                    return _register(declared[0], name, declared[2])
            scope = scope.parent
        if found := self.lookup(name):
            return VariableRef(found) if isinstance(found, Variable) else found
        if _SPECIAL.fullmatch(name):
            return Special(name[1:])
        raise PtxError(f"{name[:80]} is not declared")


def _register(declaration: Variable, name: str, suffix: str) -> Register | Vector:
    if declaration.type not in TYPE_BITS:
        raise PtxError(f"a register cannot be a .{declaration.type}")
    if not declaration.dimensions:
        return Register(name, declaration.type, name + suffix)
    elements = [f"{name}.{element}" for element in "xyzw"[: declaration.dimensions[-1]]]
    return Vector(tuple(Register(element, declaration.type, element + suffix) for element in elements))
