"""NVIDIA's architectures, and which code runs on which GPU."""

import re
from typing import NamedTuple


class Architecture(NamedTuple):
    number: int
    """90 for compute capability 9.0."""
    suffix: str = ""
    """`a` for code that runs on this very GPU alone, `f` for code that stays within its family."""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def runs_on(self, capability: int, *, compiled: bool) -> bool:
        """Machine code is tied to one major version. PTX is compiled for any later GPU."""
        if self.suffix == "a":
            return self.number == capability
        if compiled or self.suffix == "f":
            return self.number <= capability and self.number // 10 == capability // 10
        return self.number <= capability


_TARGET = re.compile(rb"^[ \t]*\.target\s[^\n]*?\b(?:sm|compute)_(\d{1,4})([af]?)", re.MULTILINE)


def ptx_architecture(ptx: bytes) -> Architecture | None:
    found = _TARGET.search(ptx)
    return Architecture(int(found[1]), found[2].decode()) if found else None
