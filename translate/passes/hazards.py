"""Find the stores that may overwrite what another warp has yet to load, just after a barrier.

That is a race, but real programs are full of it, because a GPU always wins it: warps leave a barrier
together, so all their loads are issued before the first store that follows a load. Warps that run one
after another would lose it every time. So the CPU lets every warp reach such a store before any goes on.
"""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has, order_of, spaces_of
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.plan import Plan

_AFTER_BARRIER, _GLOBAL, _SHARED = 1, 2, 4
_ANYTHING = _AFTER_BARRIER | _GLOBAL | _SHARED
_SPACES = {"generic": _GLOBAL | _SHARED, "global": _GLOBAL, "shared": _SHARED}


def hazardous_stores(routine: Routine) -> set[ptx.Instruction]:
    """The first stores, on any path from a barrier, to a space that has been loaded from since."""
    found: set[ptx.Instruction] = set()
    entry = routine.blocks[0]
    states = {entry: 0 if routine.function.is_kernel else _ANYTHING}
    pending = [entry]
    while pending:
        block = pending.pop()
        state = states[block]
        for instruction in block.instructions:
            if instruction.opcode == "call":
                state = _ANYTHING
            elif has(instruction, Effect.BARRIER):
                state = _AFTER_BARRIER
            elif has(instruction, Effect.STORE) and state & _spaces(instruction, 0):
                found.add(instruction)
                state = 0
            elif state and has(instruction, Effect.LOAD) and not has(instruction, Effect.ATOMIC):
                state |= _spaces(instruction, -1)
        for successor in block.successors:
            if successor not in states or state & ~states[successor]:
                states[successor] = states.get(successor, 0) | state
                pending.append(successor)
    return found


def can_defer_stores(plan: Plan) -> bool:
    """Whether it loads from and stores to global memory, and nothing orders that between blocks.

    Blocks run the same race as warps do, and `devices/cpu/runtime/deferred.c` lets them win it.
    """
    instructions = [i for routine in plan.routines.values() for i in routine.instructions]
    stores = [i for i in instructions if "global" in plan.spaces_written(i)]
    return (
        bool(stores)
        and any("global" in plan.spaces_read(i) for i in instructions)
        and not any(has(i, Effect.FENCE | Effect.SLEEP) for i in instructions)
        and not any(has(i, Effect.ATOMIC) or order_of(i.modifiers) != "weak" for i in stores)
    )


def _spaces(instruction: ptx.Instruction, end: int) -> int:
    """`end` is 0 for where it stores, and -1 for where it loads."""
    return _SPACES.get(spaces_of(instruction.modifiers)[end], 0)
