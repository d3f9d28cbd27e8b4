"""What PTX or machine code is built for, and the GPUs that can run it."""

import re
from typing import NamedTuple

_NAME = re.compile(r"(?:sm|compute)_(\d{1,4})([af]?)")
_TARGET = re.compile(rf"^[ \t]*\.target\s[^\n]*?\b{_NAME.pattern}".encode(), re.MULTILINE)
"""Targets are asked of hundreds of megabytes of PTX as a program starts, which is too much to scan."""


class Architecture(NamedTuple):
    number: int
    """90 for compute capability 9.0."""
    suffix: str = ""
    """`a` for code that runs on this very GPU alone, `f` for code that stays within its family."""

    @classmethod
    def named(cls, target: str) -> "Architecture":
        """Its number is 0 if `target` names none."""
        found = _NAME.match(target)
        return cls(int(found[1]), found[2]) if found else cls(0)

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def rank(self) -> tuple[int, int]:
        """Higher for code that may use more features."""
        return self.number, ("", "f", "a").index(self.suffix)

    def runs_on(self, capability: int, *, compiled: bool) -> bool:
        """Machine code is tied to one major version. PTX is compiled for any later GPU."""
        if self.suffix == "a":
            return self.number == capability
        if compiled or self.suffix == "f":
            return self.number <= capability and self.number // 10 == capability // 10
        return self.number <= capability


def ptx_architecture(ptx: bytes) -> Architecture | None:
    found = _TARGET.search(ptx)
    return Architecture(int(found[1]), found[2].decode()) if found else None


def newest_ptx_architecture(ptx: bytes) -> Architecture | None:
    """Of modules that are laid end to end."""
    found = (Architecture(int(number), suffix.decode()) for number, suffix in _TARGET.findall(ptx))
    return max(found, key=Architecture.rank, default=None)
