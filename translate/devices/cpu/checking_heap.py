"""`malloc` and `free` under the sanitizer. Blocks lie apart and are never reused, so that both kinds of bad
access show. Each launch starts with an empty heap, since a trace does not hold the heap's contents."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.gaps import round_up
from zluda_trace.common.ranges import RangeMap
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.cpu.services import HEAP_BYTES, Heap, ServiceFault

START = 0x2800_0000_0000
"""Far from the plain device's heap, to which a trace's pointers may lead."""
_UNALLOCATED = 4
_GAP, _GUARD = 64, 1 << 16


@dataclass
class HeapBlock:
    address: int
    size: int
    line: int
    """Of the call of `malloc`."""
    freed: bool = False


class CheckingHeap(Heap):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.blocks = RangeMap[HeapBlock]()
        self.marks: NDArray[np.uint8] | None = None
        """The runtime's `enum Byte` for each byte."""
        self.has_freed_earlier = False
        """Whether any launch has freed what it did not allocate."""
        self._top = self._guarded = 0

    def prepare(self) -> None:
        if self.marks is not None:
            self._device.unmap(START)
        self._device.map(HEAP_BYTES, START, label="the device heap")
        self.blocks, self.marks = RangeMap(), np.zeros(HEAP_BYTES, np.uint8)
        self._top, self._guarded = _GAP, 0

    def allocate(self, size: int, line: int) -> int:
        start, end = self._top, self._top + size
        if self.marks is None or end + _GUARD > HEAP_BYTES:
            return 0
        self.marks[self._guarded : end + _GUARD] = _UNALLOCATED
        self.marks[start:end] = 0
        self._top, self._guarded = round_up(end + _GAP, _GAP), end + _GUARD
        self.blocks.add(HeapBlock(START + start, size, line))
        return START + start

    def release(self, start: int) -> None:
        """A pointer from elsewhere may be an earlier launch's."""
        if self.marks is None or not holds(start):
            self.has_freed_earlier = True
            return
        if not (block := self.blocks.starting_at(start)) or block.freed:
            what = "is free already" if block else "malloc did not return"
            raise ServiceFault("out-of-bounds", f"free({start:#x}), which {what}")
        block.freed = True
        self.marks[start - START :][: block.size] = _UNALLOCATED


def holds(address: int) -> bool:
    return 0 <= address - START < HEAP_BYTES
