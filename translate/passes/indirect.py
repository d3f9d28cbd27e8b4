"""Turn indirect calls and branches into comparisons and direct ones.

So no target jumps to an address that the program made, and a function pointer can be any number that the
loader likes, such as the one it had when the program was recorded.
"""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import has_destination
from zluda_trace.translate.passes.rewrite import Names, Statement, branch, derived, skip_unless_guard


def resolve_indirect(function: ptx.Function, reach: ptx.Reach, names: Names) -> list[Statement]:
    result: list[Statement] = []
    for statement in function.body.statements:
        if isinstance(statement, ptx.Label) or statement.opcode not in ("call", "brx"):
            result.append(statement)
            continue
        after = names.label()
        if statement.opcode == "call":
            choices = _calls(statement, reach.callees[statement], after, names)
        else:
            choices = _branches(statement, function.body, names)
        if choices is None:
            result.append(statement)
            continue
        result += [*skip_unless_guard(statement, after), *choices, derived(statement, "trap"), after]
    return result


def _calls(
    call: ptx.Instruction, callees: list[ptx.Function], after: ptx.Label, names: Names
) -> list[Statement] | None:
    results = call.operands[: has_destination(call)]
    pointer, *rest = call.operands[len(results) :] or (None,)
    if not isinstance(pointer, ptx.Register):
        return None
    arguments = [operand for operand in rest if isinstance(operand, ptx.Group)]
    chain: list[Statement] = []
    for callee in callees:
        other, following, name = names.register("pred"), names.label(), ptx.FunctionRef(callee.name)
        chain += [
            derived(call, "setp.ne.u64", other, pointer, name),
            branch(call, following, other),
            derived(call, "call", *results, name, *arguments),
            branch(call, after),
            following,
        ]
    return chain


def _branches(brx: ptx.Instruction, body: ptx.Body, names: Names) -> list[Statement] | None:
    table = brx.operands[1] if len(brx.operands) == 2 else None
    if not isinstance(table, ptx.LabelRef) or table.name not in body.targets:
        return None
    chain: list[Statement] = []
    for number, label in enumerate(body.targets[table.name]):
        taken = names.register("pred")
        chain += [
            derived(brx, "setp.eq.u32", taken, brx.operands[0], ptx.Immediate(number)),
            derived(brx, "bra", label, guard=taken),
        ]
    return chain
