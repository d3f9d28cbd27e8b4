"""What a replay's worker tells its supervisor. `DeviceInfo` and `Divergence` travel as they are."""

from dataclasses import dataclass
from typing import NamedTuple

from zluda_trace.tracer.format.pages import Hashes
from zluda_trace.tracer.format.records import Divergence, Verdict
from zluda_trace.translate.device import DeviceInfo


class Attempt(NamedTuple):
    """The worker is about to do something that it may not survive. These are the rows to store if so."""

    rows: tuple[Verdict | Divergence, ...]
    seconds: float
    compiling: int | None = None
    """The kernel, if this is its compilation."""


class Reached(NamedTuple):
    """With these verdicts all up to here is reported, and no attempt is under way."""

    call: int
    step: int
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True)
class DifferingPages:
    step: int
    allocation: int
    first_page: int
    hashes: Hashes
    contents: bytes


class DeviceLost(Exception):
    """The device is unusable after a fault that has been reported: a new worker must go on."""


Message = DeviceInfo | Attempt | Reached | DifferingPages | Divergence
