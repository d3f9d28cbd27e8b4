"""Find the parts of a kernel in which lanes need a scheduler, where the rest can do without.

A region begins at the end of a block that all of a wave's lanes run together, and holds all that follows up
to the next barriers and the kernel's end. So a lane outside it has either ended, or is at a barrier that
nobody can pass before those inside arrive. Either way no lane inside can be waiting for it, in a program that
ends on NVIDIA. Other waves are run by the hardware.
"""

from dataclasses import dataclass

from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu.convergence import BARRIER, Convergence
from zluda_trace.translate.targets.gpu.divergence import parting_branches
from zluda_trace.translate.targets.gpu.graph import Graph, closure
from zluda_trace.translate.targets.gpu.merge_barriers import is_barrier


@dataclass(frozen=True)
class Region:
    starts: list[Block]
    """The successors of its entry through which lanes come in."""
    blocks: set[Block]
    """It has its own copy of these, since other paths may lead to them too."""


@dataclass(frozen=True)
class Regions:
    entered_from: dict[Block, Region]
    outside: set[Block]
    """The blocks that run with no scheduler."""


def find_regions(plan: Plan, routine: Routine, convergence: Convergence) -> Regions | None:
    """None if the whole kernel has to be scheduled. Needs `split_at_barriers`."""
    if convergence.needs_rounds or BARRIER in convergence.ambiguous:
        return None
    graph = Graph(routine.blocks)
    branches = parting_branches(plan, routine, graph)
    apart: set[Block] = set().union(*branches.values())
    partings = {branch for found in convergence.ambiguous.values() for branch in found}
    waiting: set[Block] = set()
    for loop in graph.loops:
        if (loop.latch, loop.header) in convergence.spinning:
            # A turn that passes a barrier has let every lane run, unless some were left behind before it.
            if not apart.isdisjoint(block for block in loop.blocks if is_barrier(block)):
                return None
            back = closure([loop.latch], lambda block: () if is_barrier(block) else graph.predecessors[block])
            waiting |= back & _up_to_barriers([loop.header]) if loop.header in back else set()
    inside = closure(
        waiting | (partings & apart), lambda block: apart.intersection(graph.predecessors[block])
    )
    if any(map(is_barrier, inside)):
        return None

    def starts(block: Block) -> list[Block]:
        found = [successor for successor in block.successors if successor in inside]
        return block.successors if block in partings or (found and block in branches) else found

    regions: dict[Block, Region] = {}

    def following(block: Block) -> list[Block]:
        if not (first := starts(block)):
            return block.successors
        regions[block] = Region(first, _up_to_barriers(first))
        exits = (successor for each in (block, *regions[block].blocks) for successor in each.successors)
        return [*filter(is_barrier, exits), *(s for s in block.successors if s not in first)]

    outside = closure(routine.blocks[:1], following)
    copied = sum(len(block.instructions) for region in regions.values() for block in region.blocks)
    if copied > 2 * sum(len(block.instructions) for block in routine.blocks):
        return None
    return Regions({block: regions[block] for block in routine.blocks if block in regions}, outside)


def _up_to_barriers(starts: list[Block]) -> set[Block]:
    reached = closure(starts, lambda block: () if is_barrier(block) else block.successors)
    return {block for block in reached if not is_barrier(block)}
