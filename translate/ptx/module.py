"""The index of a module: where each function is, and what variables there are.

A library's module holds thousands of kernels of which a program launches a few, so indexing reads only the
top level. Signatures, bodies and initialisers are parsed when they are first asked for.

Several modules may be joined end to end. Each `.version` starts a new *unit*, which has its own `.file`
numbers and its own internal names; a definition anywhere satisfies an `.extern` anywhere. The functions of
`grid_groups.ptx` are joined so to a module that needs them.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from zluda_trace.translate.errors import Blocker
from zluda_trace.translate.ptx.body import parse_body
from zluda_trace.translate.ptx.syntax import (
    IDENTIFIER,
    MAX_MODULE_CHARACTERS,
    Body,
    FunctionRef,
    PtxError,
    Signature,
    Variable,
)
from zluda_trace.translate.ptx.variables import Initializer, declarations, evaluate, parse_signature

_NOISE = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|#[^\n]*', re.S)
_SPACE = re.compile(r"[\s;]*")
_BRACE = re.compile(r"[{}]")
_HEADER = re.compile(
    r"\.version\s+(?P<major>[0-9]{1,4})\.(?P<minor>[0-9]{1,4})"
    r"|\.target\s+(?P<target>\w+)(?P<options>(?:\s*,\s*\w+)*)"
    r"|\.address_size\s+(?P<bits>[0-9]{1,3})"
    r'|\.file\s+(?P<file>[0-9]{1,9})\s+(?P<path>"[^"\n]*"(?:[ \t]+"[^"\n]*")?)(?:\s*,\s*\w+)*'
    r"|(?P<section>\.section\s+[.\w]+\s*\{)"
    rf"|\.alias\s+(?P<alias>{IDENTIFIER})\s*,\s*(?P<aliased>{IDENTIFIER})"
    r"|\.pragma[^;]*|\.loc\s[^\n]*|@@DWARF[^\n]*"
)
_FUNCTION = re.compile(
    r"(?:\.(?P<linkage>extern|visible|weak)\s*)?\.(?P<kind>entry|func)\b\s*+"
    r"(?:\.attribute\s*\((?:[^()]|\([^()]*\))*+\)\s*+)?"
    rf"(?:\((?P<results>[^(){{}};]*)\)\s*+)?(?P<name>{IDENTIFIER})\s*+(?:\((?P<params>[^(){{}};]*)\))?"
    r"(?P<directives>(?:\.pragma[^;{}]*;|[^;{}])*?)(?P<end>[;{]|(?=\.(?:entry|func|visible|extern|weak)\b)|\Z)"
)
_MOVED_NAME = re.compile(rf"mov\.[bu]64\s++{IDENTIFIER}\s*+,\s*+({IDENTIFIER})")
_MAX_PROBLEMS = 100
_GRID_GROUPS = ("cudaCGGetIntrinsicHandle", "cudaCGSynchronize", "cudaCGSynchronizeGrid")


@dataclass
class Unit:
    files: dict[int, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    """Names that mean something else here: internal names that an earlier unit took, and aliases."""


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    linkage: str
    line: int
    start: int
    body_start: int
    """Just past the opening brace; 0 if the function is only declared."""
    end: int
    """Just past the closing brace."""
    module: "Module" = field(repr=False)
    unit: Unit = field(repr=False)
    header: tuple[str, str, str] = field(repr=False)

    @property
    def defined(self) -> bool:
        return self.body_start > 0

    @property
    def text(self) -> str:
        return self.module.text[self.start : self.end]

    @cached_property
    def signature(self) -> Signature:
        """Raises `PtxError`."""
        try:
            return parse_signature(*self.header, self.line)
        except PtxError as error:
            raise PtxError(error.blocker.reason, self.line, f"the parameters of {self.name}") from None

    @cached_property
    def body(self) -> Body:
        """Never raises: what cannot be parsed is in `problems`."""
        try:
            signature = self.signature
        except PtxError as error:
            return Body(problems=[error.blocker])
        if not self.defined:
            return Body()
        code = self.module.code
        line = self.line + code.count("\n", self.start, self.body_start)
        return parse_body(code, self.body_start, self.end - 1, line, signature, self._lookup, self.unit.files)

    def _lookup(self, name: str) -> Variable | FunctionRef | None:
        name = self.unit.renamed.get(name, name)
        return FunctionRef(name) if name in self.module.functions else self.module.variables.get(name)


@dataclass(eq=False)
class Module:
    text: str = field(repr=False)
    code: str = field(repr=False)
    """`text` with comments and strings blanked and every line ending a newline. Offsets are the same."""
    version: tuple[int, int] = (0, 0)
    target: str = ""
    address_size: int = 64
    functions: dict[str, Function] = field(default_factory=dict, repr=False)
    """Kernels too, and functions that are only declared."""
    variables: dict[str, Variable] = field(default_factory=dict, repr=False)
    """Those at module scope. See `reach` for the ones inside functions."""
    problems: list[Blocker] = field(default_factory=list)
    """Top-level statements that could not be read. They cost only the kernels that need them."""
    _units: dict[str, Unit] = field(default_factory=dict, repr=False)
    _initial: dict[Variable, Initializer] = field(default_factory=dict, repr=False)

    @cached_property
    def kernels(self) -> dict[str, Function]:
        return {name: f for name, f in self.functions.items() if f.is_kernel and f.defined}

    @cached_property
    def address_taken(self) -> list[Function]:
        """The device functions that a `mov` or an initialiser names."""
        names = set(_MOVED_NAME.findall(self.code))
        for variable in self.variables.values():
            names.update(re.findall(rf"(?<!\w){IDENTIFIER}", variable.initializer))
        for unit in {id(unit): unit for unit in self._units.values()}.values():
            names.update([renamed for name, renamed in unit.renamed.items() if name in names])
        return [f for name, f in self.functions.items() if name in names and f.defined and not f.is_kernel]

    def initial(self, variable: Variable) -> Initializer:
        """The first contents of `variable`. Raises `PtxError`."""
        if variable not in self._initial:
            renamed = self._units.get(variable.name, Unit()).renamed
            try:
                self._initial[variable] = evaluate(variable, lambda name: renamed.get(name, name))
            except PtxError as error:
                raise PtxError(error.blocker.reason, variable.line, variable.name) from None
        return self._initial[variable]


def index(text: str) -> Module:
    """Raises `PtxError` only if `text` as a whole is not PTX."""
    module = _index(text)
    if any(name in module.functions and not module.functions[name].defined for name in _GRID_GROUPS):
        return _index(f"{text}\n{Path(__file__).with_name('grid_groups.ptx').read_text()}")
    return module


def _index(text: str) -> Module:
    if len(text) > MAX_MODULE_CHARACTERS:
        raise PtxError(f"the module is longer than {MAX_MODULE_CHARACTERS} characters")
    code = text.replace("\r\n", " \n").replace("\r", "\n").replace("\0", " ").replace("\ufeff", " ")
    module = Module(text, _NOISE.sub(_blank, code))
    _Indexer(module).run()
    if not module.target and not module.functions:
        raise PtxError("this is not PTX: it has no .target and no function")
    return module


def _blank(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] == '"':
        return '"' + " " * (len(found) - 2) + '"'
    return re.sub(r"[^\n]", " ", found) if "\n" in found else " " * len(found)


class _Indexer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.code = module.code
        self.unit = Unit()
        self.line = 1

    def run(self) -> None:
        position = counted = 0
        while (space := _SPACE.match(self.code, position)) and (position := space.end()) < len(self.code):
            self.line += self.code.count("\n", counted, position)
            counted = position
            if match := _HEADER.match(self.code, position):
                position = self._header(match)
            elif match := _FUNCTION.match(self.code, position):
                position = self._function(match)
            else:
                position = self._variable(position)
            if len(self.module.problems) > _MAX_PROBLEMS:
                first = self.module.problems[0]
                raise PtxError(f"this is not PTX: {first.reason}", first.line, first.text)

    def _header(self, match: re.Match[str]) -> int:
        module = self.module
        if match["major"]:
            module.version = max(module.version, (int(match["major"]), int(match["minor"])))
            self.unit = Unit()
        elif match["target"]:
            module.target = module.target or match["target"]
        elif match["bits"]:
            module.address_size = int(match["bits"])
        elif match["file"]:
            parts = module.text[match.start("path") : match.end("path")].split('"')[1::2]
            self.unit.files[int(match["file"])] = "/".join(parts)
        elif match["alias"]:
            self.unit.renamed[match["alias"]] = self.unit.renamed.get(match["aliased"], match["aliased"])
        elif match["section"]:
            return self._closing(match.end()) or len(self.code)
        return match.end()

    def _closing(self, position: int) -> int:
        """The offset past the brace that closes the one before `position`, or 0."""
        depth = 1
        for brace in _BRACE.finditer(self.code, position):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return brace.end()
        self.module.problems.append(Blocker("a brace is never closed: the text is cut short", self.line))
        return 0

    def _function(self, match: re.Match[str]) -> int:
        defined = match["end"] == "{"
        end = self._closing(match.end()) if defined else match.end()
        if not end:
            return len(self.code)
        linkage = match["linkage"] or ""
        name = self._name(match["name"], linkage)
        header = (match["results"] or "", match["params"] or "", match["directives"])
        body_start = match.end() if defined else 0
        known = self.module.functions.get(name)
        if known is None or (defined and (not known.defined or (known.linkage == "weak" != linkage))):
            is_kernel = match["kind"] == "entry"
            self.module.functions[name] = Function(
                name,
                is_kernel,
                linkage,
                self.line,
                match.start(),
                body_start,
                end,
                self.module,
                self.unit,
                header,
            )
        return end

    def _variable(self, position: int) -> int:
        end = self.code.find(";", position)
        end = len(self.code) if end < 0 else end
        text = self.code[position:end]
        try:
            for variable, _ in declarations(text, self.line):
                name = self._name(variable.name, variable.linkage)
                known = self.module.variables.get(name)
                weaker = known is None or known.linkage in ("extern", "weak", "common")
                if known is None or (weaker and variable.linkage not in ("extern", known.linkage)):
                    self.module.variables[name] = replace(variable, name=name)
        except PtxError as error:
            first_line = text.partition("\n")[0]
            self.module.problems.append(PtxError(error.blocker.reason, self.line, first_line).blocker)
            return position + max(len(first_line), 1)
        return end

    def _name(self, name: str, linkage: str) -> str:
        """The module's name for something that this unit declares."""
        owner = self.module._units.setdefault(name, self.unit)
        if not linkage and owner is not self.unit and name not in self.unit.renamed:
            self.unit.renamed[name] = f"{name}#{len(self.module._units)}"
            self.module._units[self.unit.renamed[name]] = self.unit
        return self.unit.renamed.get(name, name) if not linkage else name
