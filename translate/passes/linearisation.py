"""Work out where a warp's other lanes may be while it runs each block.

A warp always runs the earliest block at which some lane waits. After a branch on which its lanes may differ,
it runs the earlier side while the other lanes wait. A branch on which they agree stays a plain branch. This
is the partial linearisation of Moll and Hack (PLDI 2018).

Sets of blocks are integers, with one bit for each index.
"""

from collections.abc import Iterator, Set

from zluda_trace.translate.passes.blocks import Block, Routine, members


class Linearisation:
    def __init__(self, routine: Routine, divergent: Set[Block]) -> None:
        """`routine` has been through `order_blocks`."""
        self.blocks = routine.blocks
        self.divergent = divergent
        self.waiting = [0] * len(self.blocks)
        """For each block, the later blocks at which lanes may wait while it runs."""
        self.uncertain = 0
        """The blocks that may be reached with no lane to run them."""
        self._live: dict[int, int] = {}
        unsettled = (1 << len(self.blocks)) - 1
        while unsettled:
            index = earliest(unsettled)
            unsettled &= unsettled - 1
            for candidates, certain in self._outcomes(self.blocks[index]):
                first, rest = earliest(candidates), candidates & candidates - 1
                self.uncertain |= 1 << first & ~certain
                if rest & ~self.waiting[first]:
                    self.waiting[first] |= rest
                    unsettled |= 1 << first

    def _outcomes(self, block: Block) -> Iterator[tuple[int, int]]:
        """Where lanes may wait after `block`, and where some surely do, for each way that it can end."""
        waiting = self.waiting[block.index]
        targets = [1 << successor.index for successor in block.successors if not successor.only_leaves]
        if waiting:
            yield waiting, 0
        if block not in self.divergent:
            yield from ((waiting | target, target) for target in targets)
        elif targets:
            yield waiting | targets[0] | targets[-1], 0

    def live_in_waiting(self, block: Block) -> int:
        """The registers that waiting lanes still need, and that `block` must leave alone in those lanes."""
        waiting = self.waiting[block.index]
        if waiting not in self._live:
            self._live[waiting] = 0
            for index in members(waiting):
                self._live[waiting] |= self.blocks[index].live_in
        return self._live[waiting]


def earliest(blocks: int) -> int:
    return (blocks & -blocks).bit_length() - 1
