"""What both sides of `host.py` say of a processor and of a GPU."""

from typing import NamedTuple

VENDORS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}
"""By their numbers on the PCI bus."""


class Processor(NamedTuple):
    name: str
    features: frozenset[str]
    """As compilers spell them."""


class GraphicsCard(NamedTuple):
    vendor: str
    name: str
    driver: str
    """Its name and version; empty if it has none."""
    problem: str = ""
    """Why this user cannot use it, and what to do."""
