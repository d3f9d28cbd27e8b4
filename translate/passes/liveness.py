"""Find the registers that are live at the edges of each block."""

from collections import defaultdict

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.translate.passes.blocks import Routine

CARRY = ptx.Register("carry", "pred", "carry flag")


def uses(instruction: ptx.Instruction) -> list[ptx.Register]:
    """With the guard and the carry flag."""
    found = ptx.reads(instruction)
    if has(instruction, Effect.CARRY):
        found.append(CARRY)
    if instruction.guard:
        found.append(instruction.guard)
    return found


def definitions(instruction: ptx.Instruction) -> list[ptx.Register]:
    return [*ptx.writes(instruction), CARRY] if "cc" in instruction.modifiers else ptx.writes(instruction)


class Makers:
    """The instructions that write each register of a routine."""

    def __init__(self, routine: Routine) -> None:
        self._by_key: dict[str, list[ptx.Instruction]] = defaultdict(list)
        for instruction in routine.instructions:
            for register in definitions(instruction):
                self._by_key[register.key].append(instruction)

    def all(self, key: str) -> list[ptx.Instruction]:
        return self._by_key[key]

    def only(self, operand: ptx.Operand) -> ptx.Instruction | None:
        found = self.all(operand.key) if isinstance(operand, ptx.Register) else []
        return found[0] if len(found) == 1 and not found[0].guard else None


def find_liveness(routine: Routine) -> None:
    routine.registers, routine.numbers = [], {}
    written = []
    for block in routine.blocks:
        defined: set[str] = set()
        exposed = []
        for instruction in block.instructions:
            results = definitions(instruction)
            read = uses(instruction) + results if instruction.guard else uses(instruction)
            routine.read.update([register.key for register in read])
            exposed += [register for register in read if register.key not in defined]
            defined.update([register.key for register in results])
        if block.condition and block.condition.key not in defined:
            exposed.append(block.condition)
        block.live_in = block.live_out = 0
        for register in exposed:
            if register.key not in routine.numbers:
                routine.numbers[register.key] = len(routine.registers)
                routine.registers.append(register._replace(negated=False, selector=""))
            block.live_in |= routine.bit(register)
        written.append(defined)
    killed = [sum(1 << routine.numbers[key] for key in keys if key in routine.numbers) for keys in written]
    changed = True
    while changed:
        changed = False
        for block, kills in zip(reversed(routine.blocks), reversed(killed), strict=True):
            live = 0
            for successor in block.successors:
                live |= successor.live_in
            if live != block.live_out:
                block.live_out, changed = live, True
                block.live_in |= live & ~kills
