"""What a replay is asked to do."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.translate.devices import DeviceChoice

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Options:
    device: DeviceChoice = field(default_factory=DeviceChoice)
    criteria: Criteria = field(default_factory=Criteria)
    first_call: int = 1
    last_call: int | None = None
    kernel: str | None = None
    """A glob, for a kernel's name (mangled or not) or a library function's."""
    chained: bool = False
    patch: str | None = None
    """PTX text."""
    timeout: float = DEFAULT_TIMEOUT
    """Seconds for one operation."""
    repeat: int = 1
    poison: bool = False

    def covers(self, call: int) -> bool:
        return self.first_call <= call and (self.last_call is None or call <= self.last_call)

    def selects(self, call: int, *names: str) -> bool:
        return self.covers(call) and (self.kernel is None or matches(self.kernel, *names))


def matches(glob: str, *names: str) -> bool:
    """A demangled name also matches without its parameters, template arguments and return type."""
    bare = [name.replace("(anonymous namespace)::", "").partition("(")[0] for name in names]
    barer = [name.partition("<")[0].rpartition(" ")[2] for name in bare]
    return any(name == glob or fnmatchcase(name, glob) for name in (*names, *bare, *barer))
