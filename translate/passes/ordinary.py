"""Drop the instructions that every target takes, for a caller that only asks whether a kernel lowers."""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure, leaves, order_of
from zluda_trace.translate.passes.liveness import find_liveness
from zluda_trace.translate.passes.plan import Plan


def drop_ordinary_instructions(plan: Plan) -> None:
    """The dry run has passed them. What is left is of no use as code."""
    for routine in plan.routines.values():
        for block in routine.blocks:
            block.instructions = [each for each in block.instructions if not _is_ordinary(each)]
        find_liveness(routine)


def _is_ordinary(instruction: ptx.Instruction) -> bool:
    """Arithmetic or a weak access, which names no variable, function or special register."""
    is_weak_access = instruction.opcode in ("ld", "st") and order_of(instruction.modifiers) == "weak"
    return (is_weak_access or is_pure(instruction)) and all(
        isinstance(operand, (ptx.Register, ptx.Immediate))
        or (isinstance(operand, ptx.Address) and isinstance(operand.base, ptx.Register))
        for operand in leaves(instruction.operands)
    )
