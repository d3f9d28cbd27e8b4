"""The memory that recorded calls work on when they are made again.

It is apart from the memory that operations are judged in, so a copy that goes wrong affects no launch. Its
contents do not matter. So that a program which fills the card can be replayed, only the blocks used last are
held: another is allocated again, by the recorded call, when a later call names it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from zluda_trace.common.ranges import RangeMap
from zluda_trace.executor.interface import Unresolved

HELD_BYTES = 256 << 20


@dataclass(eq=False)
class Block:
    address: int
    """As recorded."""
    size: int
    native: int | None = None
    allocate: Callable[[], int] | None = None
    """Gives a new `native`. Raises `Unresolved`."""
    free: Callable[[int], object] | None = None


class CallMemory:
    def __init__(self) -> None:
        self._blocks = RangeMap[Block]()
        self.find = self._blocks.find
        self._held: dict[Block, None] = {}
        """Those that can be given up, the one used longest ago first."""
        self._held_bytes = 0

    def add(self, block: Block) -> None:
        """Any block that it overlaps ended with its context."""
        blocks = self._blocks
        while old := blocks.find(block.address, max(block.size, 1)) or blocks.starting_at(block.address):
            self.remove(old.address)
            if old.free and old.native is not None:
                old.free(old.native)
        blocks.add(block)
        self._hold(block)

    def remove(self, address: int) -> None:
        """Forget the block that starts here, which its own call has freed."""
        if block := self._blocks.starting_at(address):
            self._blocks.remove(block)
            self._drop(block)

    def native(self, address: int, size: int = 1) -> int:
        """Where these bytes are here, until the next `trim`. Raises `Unresolved`."""
        block = self.find(address)
        if block is None or address + size > block.address + block.size:
            raise Unresolved("it names memory that no call made here has allocated")
        self._drop(block)
        if block.native is None:
            if block.allocate is None:
                raise Unresolved("the call that allocated its memory failed or was not made")
            block.native = block.allocate()
        self._hold(block)
        return block.native + address - block.address

    def trim(self) -> None:
        while self._held_bytes > HELD_BYTES:
            self._drop(block := next(iter(self._held)))
            assert block.free
            assert block.native is not None
            block.free(block.native)
            block.native = None

    def _hold(self, block: Block) -> None:
        if block.free and block.native is not None:
            self._held[block] = None
            self._held_bytes += block.size

    def _drop(self, block: Block) -> None:
        if block in self._held:
            del self._held[block]
            self._held_bytes -= block.size
