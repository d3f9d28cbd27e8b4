"""One calling convention for all targets.

Every argument and result is a `.param` variable in the thread's local memory, and crosses the call as 32-bit
words. This pass gives such a variable to whatever PTX passes in a register or as a constant.
"""

from collections.abc import Iterable
from dataclasses import replace

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import callee_of
from zluda_trace.translate.passes.rewrite import Names, Statement, derived

SERVICES = {"vprintf": 2, "malloc": 1, "free": 1, "__assertfail": 5}
"""The functions that a driver supplies, and how many arguments each takes."""
MAX_PARAMETER_BYTES = 1 << 15


def in_memory(variables: Iterable[ptx.Variable]) -> tuple[ptx.Variable, ...]:
    return tuple(replace(v, space="param") if v.space == "reg" else v for v in variables)


def pass_in_memory(function: ptx.Function, statements: list[Statement], names: Names) -> list[Statement]:
    origin = ptx.Instruction("ret", (), (), line=function.line)

    def moves(opcode: str, variables: Iterable[ptx.Variable]) -> list[Statement]:
        return [_move(origin, opcode, _register(v), *in_memory([v])) for v in variables if v.space == "reg"]

    result = moves("ld", function.signature.params)
    for statement in [*statements, origin]:
        if isinstance(statement, ptx.Instruction) and statement.opcode == "call":
            result += _call(function.module, statement, names)
        elif isinstance(statement, ptx.Instruction) and statement.opcode == "ret":
            result += [*moves("st", function.signature.results), statement]
        else:
            result.append(statement)
    return result


def _call(module: ptx.Module, call: ptx.Instruction, names: Names) -> list[ptx.Instruction]:
    callee = module.functions.get(callee_of(call))
    if callee is None or callee.body.problems:
        return [call]
    signature = callee.signature
    before, after, operands = [], [], list(call.operands)
    for position, group in enumerate(call.operands):
        if not isinstance(group, ptx.Group):
            continue
        items = list(group.items)
        formals = signature.params if position else signature.results
        for number, (item, formal) in enumerate(zip(group.items, formals, strict=False)):
            if not isinstance(item, ptx.VariableRef) or item.variable.space != "param":
                variable = replace(
                    names.parameter(formal.size), type=formal.type, dimensions=formal.dimensions
                )
                items[number] = ptx.VariableRef(variable)
                if position:
                    before.append(_move(call, "st", item, variable))
                else:
                    after.append(_move(call, "ld", item, variable))
        operands[position] = ptx.Group(tuple(items))
    return [*before, replace(call, operands=tuple(operands)), *after]


def _register(variable: ptx.Variable) -> ptx.Operand:
    names = [f"{variable.name}.{e}" for e in "xyzw"[: variable.dimensions[-1]]] if variable.dimensions else []
    elements = tuple(ptx.Register(name, variable.type, name) for name in names)
    return ptx.Vector(elements) if elements else ptx.Register(variable.name, variable.type, variable.name)


def _move(
    origin: ptx.Instruction, opcode: str, value: ptx.Operand, variable: ptx.Variable
) -> ptx.Instruction:
    vector = f".v{len(value.items)}" if isinstance(value, ptx.Vector) else ""
    operands = (value, ptx.Address(variable)) if opcode == "ld" else (ptx.Address(variable), value)
    guard = origin.guard if origin.opcode == "call" else None
    return derived(origin, f"{opcode}.param{vector}.{variable.type}", *operands, guard=guard)


def word_count(variables: Iterable[ptx.Variable]) -> int:
    return sum((variable.size + 3) // 4 for variable in variables)
