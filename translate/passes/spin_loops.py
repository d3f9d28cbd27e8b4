"""Find the loops that may be waiting for another thread, which every target must then let run."""

from collections.abc import Collection, Iterator
from functools import reduce
from operator import or_

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, addresses_of, callee_of, has, leaves
from zluda_trace.translate.passes.blocks import Block
from zluda_trace.translate.passes.liveness import definitions
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.passes.taint import Taint

_PRIVATE = frozenset({"local", "param"})
_SHARED_WITH_OTHERS = frozenset({"global", "shared"})


def may_spin(plan: Plan, loop: Collection[Block], through: Collection[str] = _SHARED_WITH_OTHERS) -> bool:
    """Whether it sleeps, or has a branch that depends on what it has polled.

    The value is followed through the stack, as a debug build needs, and `through` these spaces from the
    thread that polls to those that it tells.
    """
    instructions = [instruction for block in loop for instruction in block.instructions]
    called = reduce(or_, (plan.called_effects(i) for i in instructions if i.opcode == "call"), Effect.NONE)
    if called & (Effect.POLL | Effect.SLEEP) or any(has(i, Effect.SLEEP) for i in instructions):
        return True
    sources = set(_polls(plan, instructions, Effect.FENCE in called))
    if not sources:
        return False
    followed = _PRIVATE.union(through)
    taint, reached = Taint(instructions), set[str]()
    while True:
        keys = taint.spread(sources)
        holding = {
            space
            for i in instructions
            if i in sources or any(register.key in keys for register in ptx.reads(i))
            for space in plan.spaces_written(i) & followed
        }
        if holding <= reached:
            return any(block.condition and block.condition.key in keys for block in loop)
        reached |= _PRIVATE | holding if holding & _PRIVATE else holding  # Calls pass it between the two.
        sources |= {i for i in instructions if plan.spaces_read(i) & reached}


def _polls(plan: Plan, instructions: list[ptx.Instruction], calls_fence: bool) -> Iterator[ptx.Instruction]:
    """Plain loads count too: after a fence, and of one address in a loop that has nothing else to do."""
    fenced = calls_fence or any(has(i, Effect.FENCE) for i in instructions)
    idle = not any(
        plan.spaces_written(i) & _SHARED_WITH_OTHERS and not has(i, Effect.LOAD) for i in instructions
    )
    if not fenced and not idle:
        yield from (instruction for instruction in instructions if has(instruction, Effect.POLL))
        return
    changing = {register.key for instruction in instructions for register in definitions(instruction)}
    for instruction in instructions:
        if has(instruction, Effect.POLL) or (fenced and callee_of(instruction)):
            yield instruction
        elif plan.spaces_read(instruction) & _SHARED_WITH_OTHERS and "nc" not in instruction.modifiers:
            addresses = addresses_of(instruction)
            moves = any(isinstance(r, ptx.Register) and r.key in changing for r in leaves(addresses[-1:]))
            if fenced or not moves:
                yield instruction
