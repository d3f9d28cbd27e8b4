"""A matrix product as a call. It is hundreds of lines of IR, and a kernel may have a thousand of them."""

import hashlib

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import leaves
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.targets.scalar import ScalarFlow, ScalarTarget


class Subroutines:
    """One function for each form of instruction. Its lanes must be together, and it must touch no memory."""

    def __init__(self, target: ScalarTarget) -> None:
        self._target = target
        self._results: dict[str, list[tuple[int, str]]] = {}
        """For each function, the place among the operands and the type of each value that it returns."""

    def run(self, op: Op) -> None:
        flow, b = self._target.flow, op.b
        written = [operand for operand in op.operands if not isinstance(operand, Value)]
        operands = list(leaves(written))
        inputs = {r.key: r for r in leaves(written[1:]) if isinstance(r, ptx.Register)}
        numbers = {key: number for number, key in enumerate(inputs)}
        outputs = len(list(leaves(written[:1])))
        form = [
            (operand.type, place >= outputs and numbers[operand.key])
            if isinstance(operand, ptx.Register)
            else operand
            for place, operand in enumerate(operands)
        ]
        name = ".".join([op.opcode, hashlib.sha256(repr((op.modifiers, form)).encode()).hexdigest()[:16]])
        if name not in self._results:
            self._define(name, op, list(inputs.values()), operands[:outputs])
        self._target.unit.count_call(name)
        results = self._results[name]
        returned = b.call(name, _structure(results), *map(flow.get, inputs.values()))
        for number, (place, type) in enumerate(results):
            register = operands[place]
            assert isinstance(register, ptx.Register)
            op.writes.append((register, b.emit(type, 1, f"extractvalue {returned}, {number}")))

    def _define(self, name: str, op: Op, inputs: list[ptx.Register], outputs: list[ptx.Operand]) -> None:
        target, caller = self._target, self._target.flow
        flow = target.flow = ScalarFlow(target, caller.routine)
        flow.values = {r.key: Value(flow.b, storage(r), f"%a{n}") for n, r in enumerate(inputs)}
        params = ", ".join(map(str, flow.values.values()))
        inner = Op(target, flow.b, op.opcode, op.modifiers, op.operands)
        inner.run()
        target.flow = caller
        places = [place for place, output in enumerate(outputs) if isinstance(output, ptx.Register)]
        results = [(place, value.type) for place, (_, value) in zip(places, inner.writes, strict=True)]
        whole = Value(flow.b, _structure(results), "poison")
        for number, (_, value) in enumerate(inner.writes):
            whole = flow.b.emit(whole.type, 1, f"insertvalue {whole}, {value}, {number}")
        flow.b.do(f"ret {whole}")
        target.unit.add_helper(name, flow.b, f"internal {whole.type} @{name}({params}) convergent nounwind")
        self._results[name] = results


def _structure(results: list[tuple[int, str]]) -> str:
    return "{" + ", ".join(type for _, type in results) + "}"
