"""Naming an address as an allocation and an offset.

Addresses are used again after a free, so the answer depends on the step. The allocations that are live during
a stretch of steps are fetched together, and reading on through a trace fetches only the newly born.
"""

from typing import NamedTuple

import numpy as np
from sqlalchemy import or_

from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Allocation
from zluda_trace.tracer.format.schema import table

_STRETCH = 1024
_SOON = 4
"""A call's own steps follow this closely: what they allocate is the call's to name."""
_LOWEST, _HIGHEST = 1 << 12, 1 << 62


class Place(NamedTuple):
    allocation: Allocation
    offset: int

    def __str__(self) -> str:
        return allocation_name(self.allocation) + (f"+{self.offset:#x}" if self.offset else "")


def allocation_name(allocation: Allocation) -> str:
    kind = "alloc" if allocation.kind == "device" else allocation.kind
    return allocation.name or f"{kind}{allocation.id}"


class _Stretch:
    def __init__(self, number: int, allocations: list[Allocation]) -> None:
        self.number = number
        self.allocations = [a for a in allocations if 0 < a.address < _HIGHEST and 0 < a.size < _HIGHEST]
        self.starts = np.array([a.address for a in self.allocations], np.int64)
        self.ends = self.starts + np.array([a.size for a in self.allocations], np.int64)


class Places:
    """It may be used from several threads."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._latest: _Stretch | None = None

    def place(self, address: int, process: int, step: int) -> Place | None:
        """Where `address` is once `step` is over, or else in what is about to be allocated."""
        if not _LOWEST <= address < _HIGHEST:
            return None
        stretch = self._stretch(step // _STRETCH)
        for index in np.flatnonzero((stretch.starts <= address) & (address < stretch.ends)).tolist():
            found = stretch.allocations[index]
            gone = found.died is not None and found.died <= step
            if found.process == process and found.born <= step + _SOON and not gone:
                return Place(found, address - found.address)
        return None

    def _stretch(self, number: int) -> _Stretch:
        latest, c = self._latest, table(Allocation).c
        if latest and latest.number == number:
            return latest
        first, last = number * _STRETCH, (number + 1) * _STRETCH + _SOON
        if latest and latest.number == number - 1:
            kept = [a for a in latest.allocations if a.died is None or a.died > first]
            found = kept + self._trace.find(Allocation, c.born > first + _SOON, c.born <= last, order=c.born)
        else:
            alive = or_(c.died.is_(None), c.died > first)
            found = self._trace.find(Allocation, c.born <= last, alive, order=c.born)
        self._latest = latest = _Stretch(number, found)
        return latest
