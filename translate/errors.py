"""What can go wrong on a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from zluda_trace.common.ptx.errors import TranslateError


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
    written: Sequence[tuple[int, int]] = ()
    """Addresses and sizes that cover what it had written, where the device can tell."""
    device_lost: bool = False
    """The device cannot be used again in this process."""

    def __str__(self) -> str:
        return self.message
