"""Loops and post-dominators of a routine's blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from zluda_trace.translate.passes.blocks import Block

Node = TypeVar("Node")


@dataclass(frozen=True)
class Loop:
    """One edge that closes a cycle, and the blocks of that cycle."""

    latch: Block
    header: Block
    blocks: set[Block]
    irreducible: bool


def closure(
    starts: Iterable[Node], edges: Callable[[Node], Iterable[Node]], stop: Node | None = None
) -> set[Node]:
    """All that `edges` lead to from `starts` without entering `stop`."""
    found = {node for node in starts if node is not stop}
    pending = list(found)
    while pending:
        for node in edges(pending.pop()):
            if node not in found and node is not stop:
                found.add(node)
                pending.append(node)
    return found


def postorder(root: Block, edges: Callable[[Block], Iterable[Block]]) -> Iterator[Block]:
    seen, stack = {root}, [(root, iter(edges(root)))]
    while stack:
        following = next((block for block in stack[-1][1] if block not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(edges(following))))


class Graph:
    def __init__(self, blocks: list[Block]) -> None:
        self.postorder = list(postorder(blocks[0], lambda block: block.successors))
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
        for block in blocks:
            for successor in block.successors:
                self.predecessors[successor].append(block)
        rank = {block: number for number, block in enumerate(self.postorder)}
        self.loops: list[Loop] = []
        for latch in self.postorder:
            for header in latch.successors:
                if rank[header] >= rank[latch]:
                    inside = self.leading_to([latch], header) | {header}
                    self.loops.append(Loop(latch, header, inside, blocks[0] in inside))

    def leading_to(self, blocks: Iterable[Block], stop: Block | None = None) -> set[Block]:
        return closure(blocks, self.predecessors.__getitem__, stop)

    def post_dominators(self, among: set[Block]) -> dict[Block, Block]:
        """Each block's immediate post-dominator, when threads that leave `among` are not waited for.

        `among` holds all predecessors of its blocks. Paths that never reconverge do so in a block of no
        routine.
        """
        end = Block()
        after = {block: [s for s in block.successors if s in among] or [end] for block in among}
        ending = self.leading_to(block for block in among if after[block] == [end])
        for loop in self.loops:  # The last first, since earlier ones end through it.
            if loop.latch in among and loop.latch not in ending:
                after[loop.latch].append(end)
                ending |= self.leading_to([loop.latch])
        last = [block for block in self.postorder if end in after.get(block, ())]
        order = list(postorder(end, lambda block: last if block is end else self.predecessors[block]))
        rank = {block: number for number, block in enumerate(order)}
        parent, changed = {end: end}, True
        while changed:
            changed = False
            for block in reversed(order[:-1]):
                common, *others = (following for following in after[block] if following in parent)
                for other in others:
                    while common is not other:
                        common, other = sorted((common, other), key=rank.__getitem__)
                        common = parent[common]
                changed |= parent.get(block) is not common
                parent[block] = common
        return parent
