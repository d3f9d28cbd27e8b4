"""What a PTX module declares. This is no parser: the recorder only needs names and parameter layouts."""

import re
from functools import cached_property

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(rf"\.entry\s+({_NAME})\s*(?:\(([^()]*)\))?")
_FUNCTION = re.compile(rf"\.func\s*(?:\([^()]*\))?\s*({_NAME})")
_VARIABLE = re.compile(
    rf"\.(?:global|const)(?<![\w:]\.global)(?<![\w:]\.const)\s+"
    rf"((?:\.attribute\s*\([^;]*?\)\s*|\.align\s+\d+\s*|\.\w+\s+)+)({_NAME})[\s\[\]\d]*(?:;|=([^;]*))"
)
_PARAMETER = re.compile(rf"\.[bsuf](\d+)\b.*?{_NAME}\s*(?:\[\s*(\d{{1,9}})\s*\])?\s*$", re.DOTALL)
_ALIGNMENT = re.compile(r"\.align\s+(\d{1,9})")


class PtxOutline:
    def __init__(self, ptx: bytes) -> None:
        self._text = _COMMENT.sub("", ptx.decode(errors="replace"))

    @cached_property
    def kernels(self) -> dict[str, str]:
        """Each kernel's parameter list."""
        return dict(_KERNEL.findall(self._text))

    @cached_property
    def variables(self) -> dict[str, str]:
        """Each variable in global or constant memory, with its initialiser."""
        return {name: initial for _, name, initial in _VARIABLE.findall(self._text)}

    @property
    def managed(self) -> set[str]:
        return {name for type_, name, _ in _VARIABLE.findall(self._text) if ".managed" in type_}

    @property
    def prints(self) -> bool:
        return "vprintf" in self._text

    def function_pointers(self) -> dict[str, dict[int, str]]:
        """For each variable that starts with functions' addresses: the function at each byte offset."""
        functions = set(_FUNCTION.findall(self._text))
        tables = {}
        for name, initial in self.variables.items():
            items = (item.strip("{} \t\r\n") for item in initial.split(","))
            if table := {8 * index: item for index, item in enumerate(items) if item in functions}:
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
