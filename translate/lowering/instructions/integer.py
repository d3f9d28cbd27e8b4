"""Integer arithmetic."""

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

INTEGERS = "u16|u32|u64|s16|s32|s64"


@rule(f"add|sub {INTEGERS}")
def add(op: Op) -> Value:
    a, b = op.sources(2)
    return a + b if op.opcode == "add" else a - b


@rule(f"mul|mad lo|wide {INTEGERS}")
def multiply(op: Op) -> Value:
    a, b = op.source(1), op.source(2)
    if op.has("wide"):
        a, b = a.resize(2 * a.bits, op.signed), b.resize(2 * b.bits, op.signed)
    return a * b + op.source(3, f"b{a.bits}") if op.opcode == "mad" else a * b
