"""What a replay is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer import kernel_glob
from zluda_trace.translate.devices import DeviceChoice, driver_file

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
    until_divergence: bool = False
    """Stop at the first operation that is different or faulted."""

    def __post_init__(self) -> None:
        if self.repeat < 1 or not self.timeout > 0:
            raise ReplayError("an operation is run at least once, and with a time limit above zero")
        if self.last_call is not None and self.last_call < self.first_call:
            raise ReplayError(f"calls {self.first_call}:{self.last_call} end before they start")
        if self.chained and (self.repeat > 1 or self.poison):
            raise ReplayError(
                "--repeat and --poison start each run from the recorded state, which --chained does not"
            )

    def covers(self, call: int) -> bool:
        return self.first_call <= call and (self.last_call is None or call <= self.last_call)

    def selects(self, call: int, name: str) -> bool:
        return self.covers(call) and kernel_glob.selects(self.kernel, name)


def choose_device(
    backend: str, ordinal: int = 0, driver: Path | None = None, translate: bool = False
) -> DeviceChoice:
    """A driver, or translating for one, makes `auto` mean cuda."""
    if driver or translate:
        if backend not in ("auto", "cuda"):
            raise ReplayError(
                f"{'--driver' if driver else '--translate'} needs --backend cuda, not {backend}"
            )
        backend = "cuda"
    return DeviceChoice(backend, ordinal, driver and driver_file(driver), translate)
