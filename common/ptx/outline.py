"""What a PTX module declares: the names and parameter layouts that the recorder needs."""

import re
from functools import cached_property

from zluda_trace.common.ptx.linker import Symbol, resolve
from zluda_trace.common.ptx.scanner import IDENTIFIER, FunctionDeclaration, VariableDeclaration, blanked, scan

_IN_MEMORY = re.compile(r"\.(?:global|const)\b")
_PARAMETER = re.compile(rf"\.[bsuf](\d+)\b.*?{IDENTIFIER}\s*(?:\[\s*(\d{{1,9}})\s*\])?\s*$", re.DOTALL)
_ALIGNMENT = re.compile(r"\.align\s+(\d{1,9})")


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
    def kernels(self) -> dict[str, str]:
        """Each kernel's parameter list."""
        return {name: each.head["params"] or "" for name, each in self._functions.items() if each.is_kernel}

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
        for name, variable in self.variables.items():
            meaning = self._symbols[name].unit.meaning
            items = (meaning(item.strip("{} \t\n")) for item in variable.initializer.split(","))
            if table := {8 * index: item for index, item in enumerate(items) if item in self._functions}:
                tables[name] = table
        return tables

    def parameters(self, kernel: str) -> list[tuple[int, int]] | None:
        """The offset and size of each, or None if there is no such kernel."""
        if kernel not in self.kernels:
            return None
        layout, end = [], 0
        for declaration in filter(str.strip, self.kernels[kernel].split(",")):
            if not (found := _PARAMETER.search(declaration)):
                return None
            element = int(found[1][:3]) // 8
            # After `.ptr`, an alignment is that of what the parameter points to.
            stated = _ALIGNMENT.search(declaration.partition(".ptr")[0])
            offset = end + -end % max(int(stated[1]) if stated else element, 1)
            layout.append((offset, element * int(found[2] or 1)))
            end = sum(layout[-1])
        return layout
