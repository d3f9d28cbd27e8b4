"""The program's unified address space: which addresses are CUDA's, and of what kind."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from zluda_trace.common.ranges import RangeMap
from zluda_trace.executor.model.addresses import BLOCK, Addresses, SpacedAddresses, alignment_for, padded_size
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.model.context import Context
from zluda_trace.executor.model.placement import Placement, placement_for
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.translate.device import ArrayShape
from zluda_trace.translate.devices import forgives
from zluda_trace.translate.errors import DeviceError, OutOfMemory

Kind = Literal["device", "pool", "graph", "mapped", "global", "array", "managed", "pinned", "registered"]
HOST_KINDS = ("pinned", "registered")


@dataclass(eq=False)
class Allocation:
    kind: Kind
    address: int
    size: int
    context: Context | None = None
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
    free: Callable[[], None] = field(init=False, repr=False)
    """Undoes what `Memory` did to make it."""

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def shared(self) -> bool:
        """The program can reach it too."""
        return self.kind in HOST_KINDS or self.kind == "managed"


class Memory:
    def __init__(self, process: ProcessBase) -> None:
        self._process = process
        self._lock = threading.RLock()
        self._allocations: RangeMap[Allocation] = RangeMap()
        self._placement: Placement | None = None
        addresses = SpacedAddresses if forgives() else Addresses
        self.addresses = addresses(lambda size, alignment: process.caller.reserve(size, alignment))
        self._ids = itertools.count(1)
        self.used = 0

    @property
    def placement(self) -> Placement:
        with self._lock:
            if not self._placement:
                self._placement = placement_for(self._process.device, self._process.caller, self.addresses)
            return self._placement

    def is_device_address(self, address: int) -> bool:
        """It is or was. A replay cannot tell."""
        return self._process.is_live and self.placement.is_device_address(address)

    def find(self, address: int) -> Allocation | None:
        with self._lock:
            return self._allocations.find(address)

    def within(self, address: int, size: int) -> list[Allocation]:
        """The allocations that overlap a range."""
        with self._lock:
            return self._allocations.overlapping(address, size)

    def add(self, allocation: Allocation, release: Callable[[], None] | None = None) -> Allocation:
        """Whatever it overlaps is forgotten: in a replay, that was freed by a call that we did not see."""
        allocation.free = partial(self._free, allocation, release)
        with self._lock:
            for stale in self.within(allocation.address, allocation.size):
                self.forget(stale)
            self._allocations.add(allocation)
            allocation.id = next(self._ids)
        if allocation.context:
            allocation.context.owned[allocation] = allocation.free
        return allocation

    def forget(self, allocation: Allocation) -> bool:
        with self._lock:
            if self._allocations.starting_at(allocation.address) is not allocation:
                return False
            self._allocations.remove(allocation)
        self._process.repeats.revoke(allocation)
        if allocation.context:
            allocation.context.owned.pop(allocation, None)
        return True

    def charge(self, size: int) -> None:
        """Count `size` more bytes, or fewer, against the device's capacity."""
        with self._lock:
            require(self.used + size <= self._process.device.info.memory_bytes, Status.OUT_OF_MEMORY)
            self.used += size

    def allocate(
        self,
        kind: Kind,
        size: int,
        context: Context | None,
        label: str = "",
        shape: ArrayShape | None = None,
    ) -> Allocation:
        """Device memory. The padding after it can be read, as on a GPU."""
        placement, padded = self.placement, padded_size(size)
        self.charge(padded)
        try:
            address = (
                placement.allocate_array(shape, size, padded)
                if shape
                else placement.allocate(kind, padded, label)
            )
        except (OutOfMemory, CudaError):
            self.charge(-padded)
            raise CudaError(Status.OUT_OF_MEMORY) from None

        def release() -> None:
            placement.free(kind, address, padded)
            self.charge(-padded)

        return self.add(Allocation(kind, address, size, context), release)

    def share(
        self, kind: Kind, size: int, context: Context | None, flags: int = 0, address: int | None = None
    ) -> Allocation:
        """Memory that the program and its kernels reach at one address: new, or its own at `address`."""
        caller = self._process.caller
        require(size < 1 << 44, Status.OUT_OF_MEMORY)
        mapped = size if address else padded_size(size)
        try:
            start, view = self.placement.share(mapped, address, max(alignment_for(size), BLOCK))
        except OSError:
            raise CudaError(Status.INVALID_VALUE if address else Status.OUT_OF_MEMORY) from None
        try:
            self._process.device.map(mapped, start, host=view[:mapped], label=f"{kind} memory")
        except DeviceError as error:
            caller.unshare(start)
            if isinstance(error, OutOfMemory):
                raise CudaError(Status.OUT_OF_MEMORY) from None
            raise

        def release() -> None:
            self._process.device.unmap(start)
            caller.unshare(start)

        return self.add(Allocation(kind, start, size, context, flags), release)

    def _free(self, allocation: Allocation, release: Callable[[], None] | None) -> None:
        if self.forget(allocation) and release:
            release()
