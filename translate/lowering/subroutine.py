"""A matrix product as a call. It is hundreds of lines of IR, and a kernel may have a thousand of them."""

import hashlib

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import leaves
from zluda_trace.translate.lowering.function import FunctionState, storage
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op


def is_product(op: Op) -> bool:
    return "mma" in (op.opcode, *op.modifiers[:1])


def call_as_function(op: Op, flow: FunctionState) -> None:
    """One function serves each form of instruction. Its lanes must be converged, and it touches no memory.

    `flow` is a spare one, to lower it with.
    """
    target = op.target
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
        target.flow = flow
        flow.b, flow.values = params[0].b, dict(zip(inputs, params, strict=True))
        inner = Op(target, flow.b, op.opcode, op.modifiers, op.operands)
        inner.run()
        target.flow = caller
        return flow.b.structure([value for _, value in inner.writes])

    arguments = target.gather_operands([caller.get(register) for register in inputs.values()])
    results, lanes = op.b.outline(name, body, *arguments, attributes="convergent"), arguments[0].lanes
    for number, register in enumerate(outputs):
        op.writes.append((register, op.b.emit(storage(register), lanes, f"extractvalue {results}, {number}")))
    return None
