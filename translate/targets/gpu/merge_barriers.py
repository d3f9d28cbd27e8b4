"""Make one barrier of those on the sides of a branch, so that lanes need no scheduler to meet there.

    if (c) { A; barrier; B } else { C; barrier; D }

becomes

    if (c) A else C;  barrier;  if (c) B else D
"""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import find_liveness
from zluda_trace.translate.passes.rewrite import derived
from zluda_trace.translate.targets.gpu.divergence import Branches
from zluda_trace.translate.targets.gpu.graph import Graph, closure

_MOVES = {1: "mov.pred", 16: "mov.b16", 32: "mov.b32", 64: "mov.b64"}


def is_barrier(block: Block) -> bool:
    """After `split_at_barriers`."""
    return bool(block.instructions) and has(block.instructions[0], Effect.BARRIER)


def split_at_barriers(routine: Routine) -> None:
    """Put each barrier at the start of a block."""
    blocks = []
    for block in routine.blocks:
        tails = []
        for at in reversed(range(1, len(block.instructions))):
            if has(barrier := block.instructions[at], Effect.BARRIER):
                tail = Block(
                    block.instructions[at:], block.successors, block.condition, block.exits, block.line
                )
                del block.instructions[at:]
                block.successors, block.condition, block.exits, block.line = [tail], None, False, barrier.line
                tails.append(tail)
        blocks += [block, *reversed(tails)]
    routine.blocks = blocks
    _renumber(routine)


def merge_barriers(routine: Routine, branches: Branches) -> bool:
    """The first barriers after each of the branches, where every path has one. Says whether any were."""
    predecessors = Graph(routine.blocks).predecessors
    changed: set[Block] = set()
    for branch, apart in branches.items():
        if branch in apart or branch in changed or not changed.isdisjoint(apart):
            continue
        reached = closure(branch.successors, lambda block: () if is_barrier(block) else block.successors)
        sites = sorted(filter(is_barrier, reached), key=lambda block: block.index)
        before = reached.difference(sites)
        after = _within(apart, sites)
        if (
            sites[1:]
            and reached <= apart
            and all(block.successors for block in before)
            and all(p is branch or p in before for block in reached for p in predecessors[block])
            and all(_is_same(site.instructions[0], sites[0].instructions[0]) for site in sites)
        ):
            meeting = _meet(routine, [branch, *before], sites)
            rest = [block for block in routine.blocks if block not in before and block not in after]
            at = rest.index(branch) + 1
            first, last = ([block for block in routine.blocks if block in part] for part in (before, after))
            routine.blocks = [*rest[:at], *first, *meeting, *last, *rest[at:]]
            changed |= {branch, *apart}
    if changed:
        _renumber(routine)
    return bool(changed)


def _within(blocks: set[Block], starts: list[Block]) -> set[Block]:
    return closure(starts, lambda block: blocks.intersection(block.successors))


def _is_same(barrier: ptx.Instruction, other: ptx.Instruction) -> bool:
    constant = all(isinstance(operand, ptx.Immediate) for operand in barrier.operands)
    return constant and (barrier.name, barrier.operands) == (other.name, other.operands)


def _meet(routine: Routine, before: list[Block], sites: list[Block]) -> list[Block]:
    """New blocks: one for each site that notes the way back to it, the barrier, and the branches back."""
    barrier = sites[0].instructions[0]
    names = (f"way {number} of {len(routine.blocks)}" for number in range(len(sites) - 1))
    ways = [ptx.Register(name, "pred", name) for name in names]
    choices = [Block([], [site], way, line=barrier.line) for site, way in zip(sites, ways, strict=False)]
    for choice, otherwise in zip(choices, [*choices[1:], sites[-1]], strict=True):
        choice.successors.append(otherwise)
    choices[0].instructions.append(barrier)
    live = 0
    for site in sites:
        live |= site.live_in
    notes = {}
    for number, site in enumerate(sites):
        del site.instructions[0]
        # What only the other sides need would otherwise be live all the way from the kernel's start.
        values = [(register, 0) for register in routine.registers_in(live & ~site.live_in)]
        values += [(way, int(each == number)) for each, way in enumerate(ways)]
        moves = [
            derived(barrier, move, register, ptx.Immediate(value))
            for register, value in values
            if (move := _MOVES.get(ptx.TYPE_BITS.get(register.type, 0)))
        ]
        notes[site] = Block(moves, [choices[0]], line=barrier.line)
    for block in before:
        block.successors = [notes.get(successor, successor) for successor in block.successors]
    return [*notes.values(), *choices]


def _renumber(routine: Routine) -> None:
    for index, block in enumerate(routine.blocks):
        block.index = index
    find_liveness(routine)
