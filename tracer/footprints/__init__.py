"""Footprints: the addresses that a launch or a library call may write, worked out before it runs.

A footprint may be too large, but never too small. Where no bound can be shown there is none, and the recorder
looks everywhere.
"""

from typing import Protocol

Ranges = list[tuple[int, int]]
"""Each is an address and a size."""
MOST_BYTES = 1 << 36
"""A longer range bounds nothing."""


class Footprint(Protocol):
    @property
    def mask(self) -> bytes:
        """0xFF for each byte of the arguments that matters, and 0 for the others."""

    def ranges(self, arguments: bytes, shape: tuple[int, ...]) -> Ranges | None:
        """`shape` is a launch's grid and block. None if there is no bound with these arguments."""
