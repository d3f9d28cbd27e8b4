"""Which bytes of device memory anything has written. Other kinds of memory count as written."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.system.memory import zero_pages
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.engine.device.memory_sync import MemorySync
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format import records as r
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices.cpu.checking import WRITTEN_BEFORE

_LARGE = 1 << 26
Marks = NDArray[np.uint8]
"""One for each byte, and zero where nothing has written."""


def _zeros(size: int) -> Marks:
    """A GPU's allocation may be larger than this machine's memory, and mostly untouched."""
    try:
        return np.zeros(size, np.uint8) if size < _LARGE else np.frombuffer(zero_pages(size), np.uint8)
    except OSError as error:
        raise ReplayError(f"there is no memory to follow an allocation of {size:,} bytes: {error}") from None


class WrittenBytes:
    def __init__(self, memory: MemorySync) -> None:
        self._memory = memory
        self.marks: dict[int, Marks] = {}
        """Of the allocations that are followed, until they are wholly written."""
        self._missing: dict[int, int] = {}
        self._complete: set[int] = set()
        """Those that a copy of unwritten bytes would bring back."""

    def follow(self, allocation: r.Allocation) -> None:
        if allocation.kind == "device" and not (allocation.detail or {}).get("shared"):
            self.marks[allocation.id] = _zeros(allocation.size)
            self._missing[allocation.id] = allocation.size

    def drop(self, allocations: Iterable[int]) -> None:
        """From here on, they count as written."""
        for number in allocations:
            self.marks.pop(number, None)
            self._missing.pop(number, None)
            self._complete.discard(number)

    def views(self, span: Span) -> Iterator[tuple[int, int, Marks]]:
        """For each followed allocation in the span: its id, and the offset in the span of these marks."""
        for allocation in self._memory.live.overlapping(*span):
            if (marks := self.marks.get(allocation.id)) is not None:
                start = max(span.address, allocation.address) - allocation.address
                end = span.address + span.size - allocation.address
                yield allocation.id, allocation.address + start - span.address, marks[start:end]

    def read(self, span: Span) -> Marks:
        marks = np.full(span.size, WRITTEN_BEFORE, np.uint8)
        for _, offset, view in self.views(span):
            marks[offset : offset + len(view)] = view
        return marks

    def unwritten(self, box: Box) -> NDArray[np.bool_]:
        """For each byte of its span: whether that is in the box, and nothing has written it."""
        marks = self.read(box.span)
        if box.dense:
            return np.logical_not(marks)
        found = np.zeros(len(marks), np.bool_)
        box.within(found.data)[...] = box.within(marks.data) == 0
        return found

    def write(self, span: Span, marks: Marks | None = None) -> None:
        """With no `marks`, all of it is written."""
        for number, offset, view in list(self.views(span)):
            if marks is None and len(view) == len(self.marks[number]):
                self._missing[number] = 0
            else:
                before = np.count_nonzero(view)
                view[:] = WRITTEN_BEFORE if marks is None else marks[offset : offset + len(view)] != 0
                self._missing[number] -= int(np.count_nonzero(view) - before)
            if not self._missing[number]:
                self.drop([number])
                self._complete.add(number)

    def transfer(self, target: Box, source: Box | None) -> None:
        """A copy takes along what is unwritten."""
        if source and all(view.all() for _, _, view in self.views(source.span)):
            source = None
        for allocation in self._memory.live.overlapping(*target.span) if source else ():
            if allocation.id in self._complete:
                self.marks[allocation.id] = np.full(allocation.size, WRITTEN_BEFORE, np.uint8)
                self._missing[allocation.id] = 0
                self._complete.remove(allocation.id)
        if not any(self.views(target.span)):
            return
        if target.dense and not source:
            self.write(target.span)
            return
        marks = bytearray(self.read(target.span))
        target.within(marks)[...] = (
            source.within(self.read(source.span).tobytes()) if source else WRITTEN_BEFORE
        )
        self.write(target.span, np.frombuffer(marks, np.uint8))

    def take_back(self, spans: Iterable[Span]) -> list[tuple[Span, Marks]]:
        """Undo the marks of the run that has written these spans, and give them for `write`."""
        taken = []
        for span in spans:
            for _, offset, view in self.views(span):
                taken.append((Span(span.address + offset, len(view)), view.copy()))
                view &= WRITTEN_BEFORE
        return taken
