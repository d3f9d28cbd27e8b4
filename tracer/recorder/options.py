"""What to record."""

import re
from dataclasses import dataclass
from enum import StrEnum

from zluda_trace.tracer.errors import TracerError

_LAUNCH_RANGE = re.compile(r"(\d*):(\d*)")
ALWAYS = (1 << 63) - 1


class Capture(StrEnum):
    CALLS = "calls"
    HASHES = "hashes"
    FULL = "full"


class Examine(StrEnum):
    """Which allocations are scanned around a launch."""

    AUTO = "auto"
    ALL = "all"
    REACHABLE = "reachable"


@dataclass(frozen=True)
class Window:
    first: int = 1
    last: int = ALWAYS
    range: str = ""
    """The name of an NVTX range, or a pattern."""

    @classmethod
    def parse(cls, text: str | None) -> "Window":
        if not (found := _LAUNCH_RANGE.fullmatch(text or ":")):
            return cls(range=text or "")
        first, last = min(int(found[1] or 1), ALWAYS), min(int(found[2] or ALWAYS), ALWAYS)
        if last < max(first, 1):
            raise TracerError(
                f"--window {text} holds no launch: they count from 1, and both ends are included"
            )
        return cls(first, last)


@dataclass(frozen=True)
class Options:
    capture: Capture = Capture.FULL
    budget: int = 2 << 30
    kernel: str | None = None
    window: str | None = None
    examine: Examine = Examine.AUTO
    timeout: float | None = None
    """Seconds that work may run alone before other work is let overlap it."""
    backend: str | None = None
    """What serves the program, if NVIDIA's driver does not."""
    stacks: bool = True
    memory_stacks: bool = False
    """Keep those of allocations, frees and transfers too."""
    last: int | None = None
    """Keep only so many of the newest launches."""
    scratch: bool = False
    """Store the contents of libraries' scratch space."""

    def __post_init__(self) -> None:
        given = {"--kernel": self.kernel, "--window": self.window}
        given[f"--capture {self.capture}"] = None if self.capture == Capture.FULL else self.capture
        if self.last and (other := next((name for name, value in given.items() if value), None)):
            raise TracerError(
                f"--last cannot go with {other}: it must follow all memory to have a launch's inputs"
            )

    @property
    def overlap_timeout(self) -> float:
        return self.timeout if self.timeout is not None else 60.0 if self.backend else 5.0
