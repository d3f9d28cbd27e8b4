"""All that a kernel can reach: the functions that it calls, and the variables that they name."""

from dataclasses import dataclass, field

from zluda_trace.common.ptx.effects import has_destination, leaves
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.common.ptx.module import Function, Module
from zluda_trace.common.ptx.syntax import (
    Address,
    FunctionRef,
    Instruction,
    PtxError,
    Register,
    Signature,
    Variable,
    VariableRef,
)


@dataclass
class Reach:
    functions: list[Function] = field(default_factory=list)
    """The kernel first. Functions that are only declared, such as `vprintf`, are here too."""
    variables: list[Variable] = field(default_factory=list)
    """The global, constant and shared variables that those functions name, wherever they are declared."""
    callees: dict[Instruction, list[Function]] = field(default_factory=dict)
    """For each call, the functions that it may enter."""
    problems: list[Blocker] = field(default_factory=list)

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for function in self.functions for instruction in function.body.instructions]

    def static_bytes(self, space: str) -> int:
        """The room that the variables of `space` take, laid end to end."""
        size = 0
        for variable in self.variables:
            if variable.space == space and variable.size:
                size += -size % variable.align + variable.size
        return size


def reach(module: Module, kernel: Function) -> Reach:
    """An indirect call may enter any function of its shape whose address the module takes."""
    found = Reach([kernel])
    seen = {kernel}
    variables: dict[Variable, None] = {}
    for function in found.functions:
        found.problems += function.body.problems
        for instruction in function.body.instructions:
            if instruction.opcode == "call":
                callees = found.callees[instruction] = _callees(module, function, instruction)
                found.functions += [callee for callee in callees if callee not in seen]
                seen.update(callees)
            for operand in leaves(instruction.operands):
                if isinstance(operand, Register):
                    continue
                if isinstance(operand, VariableRef):
                    variables[operand.variable] = None
                elif isinstance(operand, Address) and isinstance(operand.base, Variable):
                    variables[operand.base] = None
    found.variables = [v for v in variables if v.space in ("global", "const", "shared")]
    return found


def _callees(module: Module, caller: Function, call: Instruction) -> list[Function]:
    operands = call.operands[has_destination(call) :]
    if not operands:
        return []
    if isinstance(operands[0], FunctionRef):
        return [module.functions[operands[0].name]]
    label = getattr(operands[-1], "name", "")
    if label in caller.body.targets:
        return [module.functions[t.name] for t in caller.body.targets[label] if isinstance(t, FunctionRef)]
    prototype = caller.body.prototypes.get(label)
    return [f for f in module.address_taken if prototype is None or _fits(f, prototype)]


def _fits(function: Function, prototype: Signature) -> bool:
    def shape(signature: Signature) -> list[list[int]]:
        return [[variable.size for variable in part] for part in (signature.results, signature.params)]

    try:
        return shape(function.signature) == shape(prototype)
    except PtxError:
        return False
