"""The program's unified address space: which addresses are CUDA's, and of what kind.

Device addresses are cut from arenas that the program has reserved, so they never equal a host pointer. The
lowest free address is used first, so that addresses come back after a free as they do on a GPU.
"""

import threading
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from zluda_trace.replay.executor.status import Failure, Status, require
from zluda_trace.translate.device import ArrayShape
from zluda_trace.translate.errors import OutOfMemory

if TYPE_CHECKING:
    from zluda_trace.replay.executor.model.context import Context
    from zluda_trace.replay.executor.process import Process

ALIGNMENT = 512
ARENA_BYTES = 64 << 30

Kind = Literal["device", "pool", "graph", "mapped", "global", "array", "managed", "pinned", "registered"]
HOST_KINDS = ("pinned", "registered")


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


@dataclass(eq=False)
class Allocation:
    kind: Kind
    address: int
    size: int
    context: "Context | None" = None
    flags: int = 0
    owner: object = None
    """The pool that it came from, or the physical memory that is mapped here."""
    id: int = 0
    synchronous: bool = False
    """The pointer attribute `SYNC_MEMOPS`."""
    freeing: bool = False
    """It has been freed in stream order; or, for a graph's, its last use was a free."""
    advice: dict[int, int] = field(default_factory=dict)
    """For managed memory, by `CUmem_range_attribute`."""

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def shared(self) -> bool:
        """The program can reach it too."""
        return self.kind in HOST_KINDS or self.kind == "managed"


class Memory:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._lock = threading.RLock()
        self._starts: list[int] = []
        self._allocations: list[Allocation] = []
        self._arenas: list[tuple[int, int]] = []
        self._gaps: list[tuple[int, int]] = []
        self._count = 0
        self.used = 0

    def find(self, address: int) -> Allocation | None:
        with self._lock:
            index = bisect_right(self._starts, address) - 1
            found = self._allocations[index] if index >= 0 else None
        return found if found and address < found.end else None

    def within(self, address: int, size: int) -> list[Allocation]:
        """The allocations that overlap a range."""
        with self._lock:
            first = max(bisect_right(self._starts, address) - 1, 0)
            near = self._allocations[first : bisect_left(self._starts, address + size)]
        return [allocation for allocation in near if allocation.end > address]

    def in_arena(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._arenas)

    def add(self, allocation: Allocation) -> Allocation:
        """Whatever it overlaps is forgotten: in a replay, that was freed by a call that we did not see."""
        with self._lock:
            for stale in self.within(allocation.address, allocation.size):
                self.forget(stale)
            index = bisect_left(self._starts, allocation.address)
            self._starts.insert(index, allocation.address)
            self._allocations.insert(index, allocation)
            self._count += 1
            allocation.id = self._count
        if allocation.context:
            allocation.context.owned[allocation] = lambda: self.free(allocation)
        return allocation

    def forget(self, allocation: Allocation) -> bool:
        with self._lock:
            index = bisect_left(self._starts, allocation.address)
            if self._allocations[index : index + 1] != [allocation]:
                return False
            del self._starts[index], self._allocations[index]
        if allocation.context:
            allocation.context.owned.pop(allocation, None)
        return True

    def take_addresses(self, size: int, alignment: int = ALIGNMENT, wanted: int = 0) -> int:
        size = round_up(size, ALIGNMENT)
        with self._lock:
            if wanted % alignment or not any(start <= wanted <= end - size for start, end in self._gaps):
                wanted = 0
            for index, (start, end) in enumerate(self._gaps):
                address = wanted or round_up(start, alignment)
                if address + size <= end:
                    rest = ((start, address), (address + size, end))
                    self._gaps[index : index + 1] = [gap for gap in rest if gap[0] < gap[1]]
                    return address
            self._add_arena(round_up(size + alignment, 2 << 20))
            return self.take_addresses(size, alignment)

    def _add_arena(self, least: int) -> None:
        for size in (max(least, ARENA_BYTES), least):
            try:
                start = self._process.caller.reserve(size, 2 << 20)
            except OSError:
                continue
            self._arenas.append((start, start + size))
            return self.return_addresses(start, size)
        raise Failure(Status.OUT_OF_MEMORY)

    def return_addresses(self, address: int, size: int) -> None:
        start, end = address, address + round_up(size, ALIGNMENT)
        with self._lock:
            first = last = bisect_left(self._gaps, (start, end))
            if first and self._gaps[first - 1][1] == start:
                first -= 1
                start = self._gaps[first][0]
            if last < len(self._gaps) and self._gaps[last][0] == end:
                end = self._gaps[last][1]
                last += 1
            self._gaps[first:last] = [(start, end)]

    def charge(self, size: int) -> None:
        """Count `size` more bytes, or fewer, against the device's capacity."""
        with self._lock:
            require(self.used + size <= self._process.device.info.memory_bytes, Status.OUT_OF_MEMORY)
            self.used += size

    def allocate(
        self,
        kind: Kind,
        size: int,
        context: "Context | None",
        label: str = "",
        shape: ArrayShape | None = None,
    ) -> Allocation:
        """Device memory. The padding after it can be read, as on a GPU."""
        device, padded = self._process.device, round_up(size, ALIGNMENT)
        self.charge(padded)
        address = 0
        try:
            address = self.take_addresses(padded)
            if shape:
                device.map_array(shape, size, address)
            else:
                device.map(padded, address, label=label)
        except (OutOfMemory, Failure):
            self.charge(-padded)
            if address:
                self.return_addresses(address, padded)
            raise Failure(Status.OUT_OF_MEMORY) from None
        return self.add(Allocation(kind, address, size, context))

    def share(
        self, kind: Kind, size: int, context: "Context | None", flags: int = 0, address: int | None = None
    ) -> Allocation:
        """Memory that the program and its kernels reach at one address: new, or its own at `address`."""
        caller = self._process.caller
        require(size < 1 << 44, Status.OUT_OF_MEMORY)
        mapped = size if address else round_up(size, ALIGNMENT)
        try:
            start, view = caller.share(mapped, address)
        except OSError:
            raise Failure(Status.INVALID_VALUE if address else Status.OUT_OF_MEMORY) from None
        try:
            self._process.device.map(mapped, start, host=view[:mapped], label=f"{kind} memory")
        except OutOfMemory:
            caller.unshare(start)
            raise Failure(Status.OUT_OF_MEMORY) from None
        return self.add(Allocation(kind, start, size, context, flags))

    def free(self, allocation: Allocation) -> None:
        if not self.forget(allocation) or not self._process.live:
            return
        self._process.device.unmap(allocation.address)
        if allocation.shared:
            self._process.caller.unshare(allocation.address)
        else:
            self.charge(-round_up(allocation.size, ALIGNMENT))
            self.return_addresses(allocation.address, allocation.size)
