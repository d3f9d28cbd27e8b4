"""A matrix product as a call. It is hundreds of lines of IR, and a kernel may have a thousand of them."""

import hashlib

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import leaves
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.targets.scalar import ScalarFlow, ScalarTarget


def call_as_function(target: ScalarTarget, op: Op) -> None:
    """One function serves each form of instruction. Its lanes must be converged, and it touches no memory."""
    caller = target.flow
    destination, *sources = (operand for operand in op.operands if not isinstance(operand, Value))
    outputs = [r for r in leaves([destination]) if isinstance(r, ptx.Register)]
    inputs = {r.key: r for r in leaves(sources) if isinstance(r, ptx.Register)}
    if not inputs:
        return op.run()
    numbers = {key: number for number, key in enumerate(inputs)}
    form = [
        *((o.type, False) if isinstance(o, ptx.Register) else o for o in leaves([destination])),
        *((o.type, numbers[o.key]) if isinstance(o, ptx.Register) else o for o in leaves(sources)),
    ]
    name = ".".join([op.opcode, hashlib.sha256(repr((op.modifiers, form)).encode()).hexdigest()[:16]])

    def body(*params: Value) -> Value:
        flow = target.flow = ScalarFlow(target, caller.routine)
        flow.b, flow.values = params[0].b, dict(zip(inputs, params, strict=True))
        inner = Op(target, flow.b, op.opcode, op.modifiers, op.operands)
        inner.run()
        target.flow = caller
        return flow.b.structure([value for _, value in inner.writes])

    results = op.b.outline(name, body, *map(caller.get, inputs.values()), attributes="convergent")
    for number, register in enumerate(outputs):
        op.writes.append((register, op.b.emit(storage(register), 1, f"extractvalue {results}, {number}")))
    return None
