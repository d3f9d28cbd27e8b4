"""Find the stores that may overwrite what another warp has yet to load, just after a barrier.

That is a race, but real programs are full of it, because a GPU always wins it: warps leave a barrier
together, so all their loads are issued before the first store that follows a load. Warps that take turns
would lose it every time. So the CPU lets every warp get as far as such a store before any goes on.
"""

from zluda_trace.translate import ptx
from zluda_trace.translate.passes.blocks import Routine

_AFTER_BARRIER, _GLOBAL, _SHARED = 1, 2, 4
_ANYTHING = _AFTER_BARRIER | _GLOBAL | _SHARED
_SPACES = {"global": _GLOBAL, "shared": _SHARED, "local": 0, "param": 0, "const": 0}


def is_barrier(instruction: ptx.Instruction) -> bool:
    return instruction.opcode in ("bar", "barrier") and "warp" not in instruction.modifiers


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
            elif is_barrier(instruction):
                state = _AFTER_BARRIER
            elif state and instruction.opcode in ("ld", "ldmatrix"):
                state |= _spaces(instruction)
            elif instruction.opcode in ("st", "stmatrix", "atom", "red") and state & _spaces(instruction):
                found.add(instruction)
                state = 0
        for successor in block.successors:
            if successor not in states or state & ~states[successor]:
                states[successor] = states.get(successor, 0) | state
                pending.append(successor)
    return found


def _spaces(instruction: ptx.Instruction) -> int:
    named = (_SPACES.get(modifier.partition(":")[0]) for modifier in instruction.modifiers)
    return next((spaces for spaces in named if spaces is not None), _GLOBAL | _SHARED)
