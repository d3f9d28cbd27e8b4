"""The names and parameter layouts of a PTX module, for callers that go on whatever else in it is unreadable.

It is cheaper than `index`, since it parses no variable's declaration until it has to.
"""

import re
from contextlib import suppress
from functools import cached_property

from zluda_trace.common.ptx.linker import Symbol, resolve
from zluda_trace.common.ptx.scanner import NAME, FunctionDeclaration, VariableDeclaration, blanked, scan
from zluda_trace.common.ptx.syntax import PtxError
from zluda_trace.common.ptx.variables import declarations, evaluate, parse_signature

_IN_MEMORY = re.compile(r"\.(?:global|const)\b")


class PtxOutline:
    def __init__(self, ptx: bytes) -> None:
        self._code = blanked(ptx.decode(errors="replace"))

    @cached_property
    def _symbols(self) -> dict[str, Symbol]:
        return resolve(scan(self._code)).symbols

    @cached_property
    def _functions(self) -> dict[str, FunctionDeclaration]:
        return {n: each for n, (each, _) in self._symbols.items() if isinstance(each, FunctionDeclaration)}

    @cached_property
    def kernels(self) -> dict[str, FunctionDeclaration]:
        return {name: each for name, each in self._functions.items() if each.is_kernel}

    @cached_property
    def variables(self) -> dict[str, VariableDeclaration]:
        """Those in global or constant memory."""
        return {
            name: each
            for name, (each, _) in self._symbols.items()
            if isinstance(each, VariableDeclaration) and _IN_MEMORY.search(each.qualifiers)
        }

    @property
    def managed(self) -> set[str]:
        return {name for name, variable in self.variables.items() if ".managed" in variable.qualifiers}

    @property
    def prints(self) -> bool:
        return "vprintf" in self._code

    def function_pointers(self) -> dict[str, dict[int, str]]:
        """For each variable that starts with functions' addresses: the function at each byte offset."""
        tables = {}
        for name, each in self.variables.items():
            if NAME.search(each.initializer):
                with suppress(PtxError):
                    variable, _ = next(declarations(each.text, each.line))
                    found = evaluate(variable, self._symbols[name].unit.meaning).relocations
                    tables[name] = {
                        r.offset: r.symbol for r in found if r.size == 8 and r.symbol in self._functions
                    }
        return {name: table for name, table in tables.items() if table}

    def parameters(self, kernel: str) -> list[tuple[int, int]] | None:
        """The offset and size of each, or None if there is no such kernel or they cannot be read."""
        if each := self.kernels.get(kernel):
            with suppress(PtxError):
                return [(param.offset, param.size) for param in parse_signature(each.head, each.line).params]
        return None
