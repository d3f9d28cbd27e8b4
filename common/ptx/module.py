"""The index of a module: where each function is, and what variables there are.

A library's module holds thousands of kernels of which a program launches a few, so indexing reads only the
top level. Signatures, bodies and initialisers are parsed when they are first asked for. The index holds
the text only in compressed form, and no match that refers to it.

Several modules may be joined end to end: see `common/ptx/linker.py`. The functions of `grid_groups.ptx` are
joined so to a module that needs them.
"""

import hashlib
import re
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from zluda_trace.common.ptx.body import parse_body
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.common.ptx.linker import Unit, resolve
from zluda_trace.common.ptx.packed_text import PackedText
from zluda_trace.common.ptx.scanner import (
    IDENTIFIER,
    MAX_UNREADABLE,
    NAME,
    FunctionDeclaration,
    Unreadable,
    VariableDeclaration,
    blanked,
    function_head,
    scan,
)
from zluda_trace.common.ptx.syntax import (
    MAX_BODY_STATEMENTS,
    MAX_MODULE_CHARACTERS,
    Body,
    FunctionRef,
    PtxError,
    Signature,
    Variable,
)
from zluda_trace.common.ptx.variables import Initializer, declarations, evaluate, parse_signature
from zluda_trace.common.text import ENCODING_ADVICE

_MOVED_NAME = re.compile(rf"mov\.[bu]64\s++{IDENTIFIER}\s*+,\s*+({IDENTIFIER})")
_GRID_GROUPS = ("cudaCGGetIntrinsicHandle", "cudaCGSynchronize", "cudaCGSynchronizeGrid")


class Function:
    def __init__(
        self, name: str, found: FunctionDeclaration, module: "Module", unit: Unit, files: dict[int, str]
    ) -> None:
        """`files` are its unit's source files, by number."""
        self.name, self.module, self.unit, self.files = name, module, unit, files
        self.is_kernel, self.defined, self.line = found.is_kernel, found.defined, found.line
        self.start, self.body_start = found.head.span()  # The body starts just past its opening brace.
        self.end = found.end

    def __repr__(self) -> str:
        return f"Function({self.name!r})"

    @property
    def text(self) -> str:
        return self.module.packed.part(self.start, self.end)

    @property
    def code(self) -> str:
        """`text` with comments and strings blanked and every line ending a newline. Offsets are the same."""
        return blanked(self.text)

    @property
    def head(self) -> re.Match[str]:
        """As its `FunctionDeclaration` had it, with the offsets of the whole module."""
        return function_head(self._head_code.rjust(self.body_start), self.start)

    @property
    def _head_code(self) -> str:
        return blanked(self.module.packed.part(self.start, self.body_start))

    @cached_property
    def signature(self) -> Signature:
        """Raises `PtxError`."""
        try:
            return parse_signature(function_head(self._head_code), self.line)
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
        code, opening = self.code, self.body_start - self.start
        if code.count(";") > MAX_BODY_STATEMENTS:
            return Body(
                problems=[Blocker(f"a function has more than {MAX_BODY_STATEMENTS:,} statements", self.line)]
            )
        line = self.line + code.count("\n", 0, opening)
        return parse_body(code[opening:-1], self.body_start, line, signature, self._lookup, self.files)

    def _lookup(self, name: str) -> Variable | FunctionRef | None:
        name = self.unit.meaning(name)
        return FunctionRef(name) if name in self.module.functions else self.module.variables.get(name)


@dataclass(eq=False)
class Module:
    packed: PackedText = field(repr=False)
    digest: bytes = field(repr=False)
    """Stands for the text, as in the keys of compiled kernels."""
    version: tuple[int, int] = (0, 0)
    target: str = ""
    address_size: int = 64
    functions: dict[str, Function] = field(default_factory=dict, repr=False)
    """Kernels too, and functions that are only declared."""
    variables: dict[str, Variable] = field(default_factory=dict, repr=False)
    """Those at module scope. See `reach` for the ones inside functions."""
    problems: list[Blocker] = field(default_factory=list)
    """Top-level statements that could not be read. They cost only the kernels that need them."""
    address_taken: list[Function] = field(default_factory=list, repr=False)
    """The device functions that a `mov` or an initialiser names."""
    _unit_of: dict[str, Unit] = field(default_factory=dict, repr=False)
    _initial: dict[Variable, Initializer] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        return str(self.packed)

    @cached_property
    def kernels(self) -> dict[str, Function]:
        return {name: f for name, f in self.functions.items() if f.is_kernel and f.defined}

    def copy(self) -> "Module":
        """What is parsed through the copy is freed with it. A body takes fifty times its text's memory."""
        other = replace(self, functions={name: copy(function) for name, function in self.functions.items()})
        for function in other.functions.values():
            function.module = other
        other.address_taken = [other.functions[function.name] for function in self.address_taken]
        return other

    def initial(self, variable: Variable) -> Initializer:
        """The first contents of `variable`. Raises `PtxError`."""
        if variable not in self._initial:
            unit = self._unit_of.get(variable.name, Unit())
            try:
                self._initial[variable] = evaluate(variable, unit.meaning)
            except PtxError as error:
                raise PtxError(error.blocker.reason, variable.line, variable.name) from None
        return self._initial[variable]


_IN_USE = WeakValueDictionary[bytes, Module]()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def index(text: str) -> Module:
    """Raises `PtxError` only if `text` as a whole is not PTX. Those who hold one text share its index."""
    digest = _digest(text)
    module = _IN_USE.get(digest) or _index(text, digest)
    if any(name in module.functions and not module.functions[name].defined for name in _GRID_GROUPS):
        text += "\n" + Path(__file__).with_name("grid_groups.ptx").read_text()
        module = _index(text, _digest(text))
    return _IN_USE.setdefault(module.digest, module)


def _index(text: str, digest: bytes) -> Module:
    if len(text) > MAX_MODULE_CHARACTERS:
        raise PtxError(f"the module is longer than {MAX_MODULE_CHARACTERS} characters")
    module, code = Module(PackedText(text), digest), blanked(text)
    units, symbols = resolve(scan(code))
    files = {unit: _read_directives(module, unit, text) for unit in units}
    for name, (declaration, unit) in symbols.items():
        module._unit_of[name] = unit
        if isinstance(declaration, FunctionDeclaration):
            module.functions[name] = Function(name, declaration, module, unit, files[unit])
        else:
            _add_variable(module, name, declaration)
    module.problems.sort(key=lambda problem: problem.line or 0)
    if not module.target and not module.functions:
        raise PtxError(f"this is not PTX: it has no .target and no function. {ENCODING_ADVICE}")
    if len(module.problems) > MAX_UNREADABLE:
        first = module.problems[0]
        raise PtxError(f"this is not PTX: {first.reason}", first.line, first.text)
    module.address_taken = _address_taken(module, units, code)
    for unit in units:
        unit.statements.clear()
    return module


def _address_taken(module: Module, units: list[Unit], code: str) -> list[Function]:
    functions = [f for f in module.functions.values() if f.defined and not f.is_kernel]
    names = set(_MOVED_NAME.findall(code) if functions else ())
    for variable in module.variables.values():
        names.update(NAME.findall(variable.initializer))
    for unit in units:
        names.update([renamed for name, renamed in unit.renamed.items() if name in names])
    return [function for function in functions if function.name in names]


def _read_directives(module: Module, unit: Unit, text: str) -> dict[int, str]:
    """Gives the unit's source files."""
    files = {}
    for match in unit.directives:
        if match["major"]:
            module.version = max(module.version, (int(match["major"]), int(match["minor"])))
        elif match["target"]:
            module.target = module.target or match["target"]
        elif match["bits"]:
            module.address_size = int(match["bits"])
        elif match["file"]:
            parts = text[match.start("path") : match.end("path")].split('"')[1::2]
            files[int(match["file"])] = "/".join(parts)
    module.problems += [PtxError(*each).blocker for each in unit.statements if isinstance(each, Unreadable)]
    return files


def _add_variable(module: Module, name: str, found: VariableDeclaration) -> None:
    try:
        for variable, _ in declarations(found.text, found.line):
            module.variables[name] = replace(variable, name=name)
    except PtxError as error:
        first_line = found.text.partition("\n")[0]
        module.problems.append(PtxError(error.blocker.reason, found.line, first_line).blocker)
