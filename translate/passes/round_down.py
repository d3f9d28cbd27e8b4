"""Make the `fma.rm` in every `expf` cheap, for machines that only round to nearest.

It adds a large constant to a small multiple of a saturated number. The sum is then so near the constant that
their difference is exact, and one more FMA gives the sign of the error. The general rule needs doubles for
that.
"""

import struct

from zluda_trace.common import ptx
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.liveness import Makers
from zluda_trace.translate.passes.rewrite import derived

_NAMES = ("fma.rm.f32", "fma.rm.ftz.f32")
_NEAREST, _ERROR = (ptx.Register(name, "b32", name) for name in ("nearest sum", "error of sum"))


def simplify_rounding_down(routine: Routine) -> None:
    if not any(i.opcode == "fma" and i.name in _NAMES for i in routine.instructions):
        return
    maker = Makers(routine).only

    def constant(operand: ptx.Operand) -> float:
        """0 if it is not known."""
        if (move := maker(operand)) and move.opcode == "mov":
            operand = move.operands[1]
        if isinstance(operand, ptx.Immediate) and operand.kind == "f32":
            return float(struct.unpack("f", struct.pack("I", operand.value))[0])
        return 0

    def fits(fma: ptx.Instruction) -> bool:
        _, x, factor, addend = fma.operands
        saturates = (made := maker(x)) and "sat" in made.modifiers and _types(made) == {"f32"}
        return bool(saturates) and 1 <= constant(factor) <= constant(addend) / 2 < 2**100

    for block in routine.blocks:
        block.instructions = [
            each
            for i in block.instructions
            for each in (_expanded(i) if i.name in _NAMES and fits(i) else [i])
        ]


def _types(instruction: ptx.Instruction) -> set[str]:
    return {modifier for modifier in instruction.modifiers if modifier in ptx.TYPE_BITS}


def _expanded(fma: ptx.Instruction) -> list[ptx.Instruction]:
    (result, x, factor, addend), nearest = fma.operands, fma.name.replace(".rm", ".rn")
    return [
        derived(fma, nearest, _NEAREST, x, factor, addend),
        derived(fma, nearest.replace("fma", "sub"), _ERROR, addend, _NEAREST),
        derived(fma, nearest, _ERROR, x, factor, _ERROR),
        derived(fma, "shr.s32", _ERROR, _ERROR, ptx.Immediate(31)),
        derived(fma, "add.s32", result, _NEAREST, _ERROR, guard=fma.guard),
    ]
