"""What can go wrong between PTX text and a finished launch."""

from dataclasses import dataclass
from typing import Literal

from zluda_trace.common.errors import UserError


class TranslateError(UserError):
    """The base of every error that the translation core raises on purpose."""


class DeviceUnavailable(TranslateError):
    """The back end cannot be used on this machine. The message says what is missing."""


class DeviceError(TranslateError):
    """The device's own runtime refused a request."""

    def __init__(self, message: str, function: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.function = function
        self.status = status


class OutOfMemory(DeviceError):
    """The device has no room for an allocation."""


@dataclass(frozen=True)
class Blocker:
    """One reason why a kernel cannot be translated."""

    reason: str
    line: int | None = None
    """Counted from 1 in the module's PTX text."""
    text: str = ""

    def __str__(self) -> str:
        where = f"line {self.line}: " if self.line else ""
        return f"{where}{self.reason}" + (f": {self.text}" if self.text else "")


class Untranslated(TranslateError):
    """The work was not run. Holds every reason that was found, not only the first."""

    def __init__(self, *blockers: Blocker | str) -> None:
        self.blockers = tuple(Blocker(b) if isinstance(b, str) else b for b in blockers)
        super().__init__(*self.blockers)

    def __str__(self) -> str:
        return "; ".join(map(str, self.blockers))


FaultKind = Literal["out-of-bounds", "misaligned", "trap", "assert", "stack", "deadlock", "timeout", "crash"]


@dataclass
class KernelFault(TranslateError):
    """A launch started and did not finish. A device fills in as much as it knows."""

    kind: FaultKind
    message: str
    line: int | None = None
    block: tuple[int, int, int] | None = None
    thread: tuple[int, int, int] | None = None
    address: int | None = None
    printed: bytes = b""
    device_lost: bool = False
    """The device cannot be used again in this process."""

    def __str__(self) -> str:
        return self.message
