"""How far a recording has come."""

from typing import NamedTuple

from zluda_trace.tracer.format.occasions import Occasion


class Progress(NamedTuple):
    seconds: float
    calls: int
    launches: int
    captured: int
    """The launches, and the library calls that show none, whose memory was captured."""
    file_bytes: int
    is_budget_spent: bool
    held_bytes: int
    """By the flight recorder."""
    occasions: list[Occasion]
