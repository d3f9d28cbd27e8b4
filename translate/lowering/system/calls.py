"""Calls, and the other ways out of straight code. Branches and returns end blocks, so they have no rule."""

from collections.abc import Sequence

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.op import Op, Source
from zluda_trace.translate.lowering.rules import Unsupported, rule
from zluda_trace.translate.passes.calls import SERVICES, word_count


@rule("call {uni}")
def call(op: Op) -> None:
    target = op.target
    position = int(isinstance(op.operand(0), ptx.Group))
    name = op.operand(position)
    if not isinstance(name, ptx.FunctionRef):
        raise Unsupported("a call needs a function")
    function = target.plan.module.functions[name.name]
    callee = target.plan.routines.get(name.name)
    if function.is_kernel:
        raise Unsupported("a kernel cannot be called")
    if callee is None and len(function.signature.params) != SERVICES.get(name.name):
        raise Unsupported(f"the function {name.name} is not defined in this module")
    results = _variables(op.operands[:position], function.signature.results)
    arguments = _variables(op.operands[position + 1 : position + 2], function.signature.params)
    if any(target.plan.space_of(variable) != "local" for variable in results):
        raise Unsupported("a call cannot write to the kernel's parameters")
    if callee:
        words = target.flow.call(callee, target.load_params(arguments))
    elif all(0 < variable.size <= 8 for variable in (*arguments, *results)) and len(results) < 2:
        values = [op.b.join(target.load_params([variable])).resize(64) for variable in arguments]
        words = target.service(name.name, values).split(32)[: word_count(results)]
    else:
        raise Unsupported(f"{name.name} is declared with the wrong parameters")
    target.store_params(results, words)


def _variables(group: Sequence[Source], formals: Sequence[ptx.Variable]) -> list[ptx.Variable]:
    items = group[0].items if group and isinstance(group[0], ptx.Group) else ()
    variables = [item.variable for item in items if isinstance(item, ptx.VariableRef)]
    if [word_count([variable]) for variable in variables] != [word_count([formal]) for formal in formals]:
        raise Unsupported("the call does not fit the function's parameters")
    return variables


@rule("trap|brkpt")
def trap(op: Op) -> None:
    op.target.trap()


@rule("nanosleep u32")
def sleep(op: Op) -> None:
    op.target.pause(op.source(0))
