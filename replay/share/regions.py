"""Giving a launch other addresses than it was recorded with, as a stand-alone program must."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zluda_trace.common.ranges import RangeMap
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.share.copying import Copy
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, consecutive, hash_pages
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter

NEAR = 2 << 20
"""How far outside an allocation a pointer to it may stand."""
_SHIFT = 17 << 21


@dataclass
class Region:
    """Addresses that move as one."""

    number: int
    address: int
    size: int
    members: list[r.Allocation]


class Pointer(NamedTuple):
    offset: int
    region: int
    region_offset: int


class Layout:
    """Allocations within `2 * slack` of each other share a region. With no slack, each is alone."""

    def __init__(self, allocations: AllocationMap, slack: int) -> None:
        """The driver places a variable, so it is alone."""
        self.regions = RangeMap[Region]()
        self._slack = slack
        for each in allocations:
            last = self.regions[-1] if self.regions else None
            near = last and each.address - (last.address + last.size) < 2 * slack
            if last and near and not (each.name or last.members[0].name):
                last.size = each.address + each.size - last.address
                last.members.append(each)
            else:
                self.regions.add(Region(len(self.regions), each.address, each.size, [each]))

    @property
    def members(self) -> list[r.Allocation]:
        return [member for region in self.regions for member in region.members]

    def pointers(self, data: bytes) -> Iterator[Pointer]:
        """Any eight bytes of `data` that point into a region, just past it, or within the slack of it."""
        if not self.regions:
            return
        slack, last = self._slack, self.regions[-1]
        low, high = max(1, self.regions[0].address - slack), last.address + last.size + slack
        for skip in range(min(8, len(data) - 7)):
            words = np.frombuffer(data, np.uint64, (len(data) - skip) // 8, skip)
            for index in np.flatnonzero((words >= low) & (words <= high)).tolist():
                region = self.regions.nearest(address := int(words[index]))
                if region and -slack <= address - region.address <= region.size + slack:
                    yield Pointer(skip + 8 * index, region.number, address - region.address)


def write_relocated(trace: Trace, step: r.Step, layout: Layout, path: Path) -> None:
    """The excerpt of one launch as it would be if each region were somewhere else, and all of its pointers
    with it. If that replays as the excerpt does, the layout has found every pointer that matters."""

    def shift(region: int) -> int:
        return (region + 1) * _SHIFT

    def relocated(data: bytes) -> tuple[bytearray, list[int]]:
        changed, pages = bytearray(data), set()
        for offset, region, within in layout.pointers(data):
            address = layout.regions[region].address + shift(region) + within
            changed[offset : offset + 8] = address.to_bytes(8, "little")
            pages |= {offset // PAGE_SIZE, (offset + 7) // PAGE_SIZE}
        return changed, sorted(pages)

    memory, launch = RecordedMemory(trace), trace.get(r.Launch, step.launch)
    with TraceWriter(path) as writer:
        Copy(trace, writer, Privacy()).everything()
        writer.put(
            step._replace(launch=writer.launch_id(launch._replace(params=bytes(relocated(launch.params)[0]))))
        )
        for number, region in enumerate(layout.regions):
            for allocation in region.members:
                writer.put(allocation._replace(address=allocation.address + shift(number)))
                for moment in (step.id - 1, step.id):
                    data, pages = relocated(memory.read(allocation, moment))
                    for first, stop in consecutive(np.array(pages, np.int64)):
                        piece = bytes(data[first * PAGE_SIZE : stop * PAGE_SIZE])
                        writer.add_write(moment, allocation.id, first, hash_pages(piece), piece)
        writer.close(complete=True)
