"""Where the descriptor of a `wgmma` operand says that its elements are in shared memory."""

from zluda_trace.translate.lowering.instructions.tensor import swizzled
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule


@rule("wgmma#row {trans} b32")
def row_address(op: Op) -> Value:
    """From a descriptor, and the numbers of a block across the lines and along k: the address of the block's
    row that this lane gives to `ldmatrix`. A row runs along k, unless the operand is transposed."""
    (low, high), across, along = op.source(1, "b64").split(32), op.source(2), op.source(3)
    start, leading, stride = ((bits & 0x3FFF) << 4 for bits in (low, low >> 16, high))
    mode = -(high >> 30) & 3
    chunk, other = (across, along) if op.has("trans") else (along, across)
    if op.has("trans"):
        leading, stride = mode.eq(0).select(stride, leading), mode.eq(0).select(leading, stride)
    within_span = ((op.target.special("laneid") & 7) << mode) + (chunk & (1 << mode) - 1) << 4
    return swizzled(start + within_span + (chunk >> mode) * leading + other * stride, mode, high >> 17)
