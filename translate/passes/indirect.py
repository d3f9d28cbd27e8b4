"""Turn indirect calls and branches into comparisons and direct ones.

So no target jumps to an address that the program made, and a function pointer can be any number that the
loader likes, such as the one it had when the program was recorded.
"""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import has_destination
from zluda_trace.translate.passes.rewrite import Names, Statement, derived, negated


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
        if statement.guard:
            result.append(derived(statement, "bra", ptx.LabelRef(after.name), guard=negated(statement.guard)))
        result += [*choices, derived(statement, "trap"), after]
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
            derived(call, "bra", ptx.LabelRef(following.name), guard=other),
            derived(call, "call", *results, name, *arguments),
            derived(call, "bra", ptx.LabelRef(after.name)),
            following,
        ]
    return chain


def _branches(branch: ptx.Instruction, body: ptx.Body, names: Names) -> list[Statement] | None:
    table = branch.operands[1] if len(branch.operands) == 2 else None
    if not isinstance(table, ptx.LabelRef) or table.name not in body.targets:
        return None
    chain: list[Statement] = []
    for number, label in enumerate(body.targets[table.name]):
        taken = names.register("pred")
        chain += [
            derived(branch, "setp.eq.u32", taken, branch.operands[0], ptx.Immediate(number)),
            derived(branch, "bra", label, guard=taken),
        ]
    return chain
