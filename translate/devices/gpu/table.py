"""Program addresses on a GPU that cannot map them: compiled code translates each global access.

    native = address + table[slot(address >> 21)]

PTX accesses are aligned, so none crosses a page. The table is direct-mapped and spans 2 TiB. A program's
ranges are far apart but small, so two of its pages rarely want one slot; when they do, another `salt` moves
each 2 TiB area of addresses to another place in the table. The slot of an unmapped page holds 0, and an
access through it faults on the GPU like any wild pointer.
"""

import struct

from zluda_trace.translate.devices.gpu.pages import Chunk, Pages, consecutive_runs, page_numbers
from zluda_trace.translate.devices.gpu.runtime import Runtime
from zluda_trace.translate.errors import OutOfMemory
from zluda_trace.translate.targets.gpu.abi import PAGE_BITS, SLOT_BITS

SLOTS = 1 << SLOT_BITS
SALTS = [0x9E377 * n % SLOTS for n in range(1, 65)]
ALIGNMENT = 4096
"""Native and program addresses agree in their low bits, whatever the runtime's allocator does."""


def slot(page: int, salt: int) -> int:
    return (page + (page >> SLOT_BITS) * salt) % SLOTS


class PageTable(Pages):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.runtime = runtime
        self.salt = SALTS[0]
        self.native = runtime.allocate(SLOTS * 8)
        runtime.set_bytes(self.native, 0, SLOTS * 8)
        self._taken: set[int] = set()
        self._allocations: dict[int, int] = {}

    def create(self, address: int, size: int) -> int:
        pages = page_numbers(address, size)
        if any(slot(page, self.salt) in self._taken for page in pages):
            self._resalt([*self.chunks, *pages])
        allocation = self.runtime.allocate(size)
        if allocation % ALIGNMENT:
            self.runtime.free(allocation)
            allocation = self.runtime.allocate(size + ALIGNMENT)
        native = allocation + -allocation % ALIGNMENT
        self._allocations[address] = allocation
        self._enter(Chunk(address, size, native))
        return native

    def destroy(self, chunk: Chunk) -> None:
        self._erase(chunk)
        self.runtime.free(self._allocations.pop(chunk.address))

    def close(self) -> None:
        super().close()
        self.runtime.free(self.native)

    def _resalt(self, pages: list[int]) -> None:
        for salt in SALTS:
            if len({slot(page, salt) for page in pages}) == len(pages):
                break
        else:
            raise OutOfMemory(f"{len(pages) << PAGE_BITS} bytes of addresses do not fit the page table")
        chunks = set(self.chunks.values())
        for chunk in chunks:
            self._erase(chunk)
        self.salt = salt
        for chunk in chunks:
            self._enter(chunk)

    def _enter(self, chunk: Chunk) -> None:
        self._taken.update(self._store(chunk, chunk.native - chunk.address))

    def _erase(self, chunk: Chunk) -> None:
        self._taken.difference_update(self._store(chunk, 0))

    def _store(self, chunk: Chunk, offset: int) -> list[int]:
        slots = [slot(page, self.salt) for page in page_numbers(chunk.address, chunk.size)]
        for run in consecutive_runs(slots):
            self.runtime.upload(self.native + run.start * 8, struct.pack("<Q", offset % 2**64) * len(run))
        return slots
