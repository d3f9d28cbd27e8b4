"""Guess the offsets of addresses that `shapes.py` cannot prove affine. The code tests each guess first.

Most such addresses are affine on nearly every run. A loop counter varies only in that lanes *could* leave the
loop in different iterations, and `index / width` is the same in all lanes except where a warp straddles two
rows.
"""

from zluda_trace.common import ptx
from zluda_trace.translate.passes.affine import UNIFORM, Shape
from zluda_trace.translate.passes.blocks import Block
from zluda_trace.translate.passes.linearisation import Linearisation
from zluda_trace.translate.passes.shapes import Shapes

_KEEP_OFFSETS = ("rem", "min", "max", "selp")


class Speculation(Shapes):
    """The same analysis, supposing that lanes stay together, nothing overflows and bases are aligned."""

    def _live_in_waiting(self, linear: Linearisation, block: Block) -> int:
        return 0

    def _of_register(self, register: ptx.Register) -> Shape | None:
        shape = super()._of_register(register)
        return shape._replace(wrap=None, zeros=64, top=0) if shape and shape.offsets else shape

    def _result(self, instruction: ptx.Instruction) -> Shape | None:
        shape = super()._result(instruction)
        opcode, operands = instruction.opcode, instruction.operands
        if shape or len(operands) < 3 or not instruction.types or instruction.types[-1][0] not in "bus":
            return shape
        a, b = self._of(operands[1]), self._of(operands[2])
        if opcode in _KEEP_OFFSETS and a and b:
            return Shape(a.offsets or b.offsets, rows=a.rows or b.rows)
        divides = opcode == "div" or (opcode == "mul" and "hi" in instruction.modifiers)
        return UNIFORM if divides and a and b and b.flat else None
