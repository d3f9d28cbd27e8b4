"""Telling a thread that went round a barrier from one that returned before it."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import callee_of
from zluda_trace.replay.engine.checks.sanitizer.findings import REMEMBERED_KERNELS
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.plan import Plan


class _Place(NamedTuple):
    block: Block
    position: int


@lru_cache(16 * REMEMBERED_KERNELS)
def goes_round(plan: Plan, last: int, barrier: int, anywhere: bool) -> bool:
    """Of a thread that never came to the `barrier` line, and ran the line `last` before it ended.

    That line must come after the barrier, or with `anywhere` just not lead to it.
    """
    for routine in plan.routines.values():
        ends, barriers = (_places(plan, routine, line) for line in (last, barrier))
        pairs = list(product(ends, barriers))
        is_past = pairs and not any(_leads_to(end, each) for end, each in pairs)
        if is_past and (anywhere or any(_leads_to(each, end) for end, each in pairs)):
            return True
    return False


def _places(plan: Plan, routine: Routine, line: int) -> list[_Place]:
    """Where the line is in this routine, or is reached by a call."""
    holders: set[str] = set()

    def has_it(instruction: ptx.Instruction) -> bool:
        return instruction.line == line or (
            instruction.opcode == "call" and callee_of(instruction) in holders
        )

    while (
        more := {name for name, each in plan.routines.items() if any(map(has_it, each.instructions))}
        - holders
    ):
        holders |= more
    return [
        _Place(block, position)
        for block in routine.blocks
        for position, each in enumerate(block.instructions)
        if has_it(each)
    ]


def _leads_to(start: _Place, goal: _Place) -> bool:
    seen: set[Block] = set()
    pending = [start.block]
    while pending:
        fresh = set(pending.pop().successors) - seen
        seen |= fresh
        pending += fresh
    return goal.block in seen or (start.block is goal.block and start.position < goal.position)
