"""Turn the guard of any instruction with an effect into a branch around it.

Targets then see guards only on pure instructions, where a guard is a `select`.
"""

from dataclasses import replace

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure, writes
from zluda_trace.translate.passes.rewrite import Names, Statement, skip_unless_guard


def expand_guards(statements: list[Statement], names: Names) -> list[Statement]:
    result: list[Statement] = []
    open_guard: ptx.Register | None = None
    for statement in statements:
        if isinstance(statement, ptx.Label) or not statement.guard or not _needs_branch(statement):
            result.append(statement)
            open_guard = None
            continue
        if statement.guard == open_guard:
            after = result.pop()
        else:
            after = names.label()
            result += skip_unless_guard(statement, after)
        result += [replace(statement, guard=None), after]
        overwritten = any(register.key == statement.guard.key for register in writes(statement))
        open_guard = None if overwritten else statement.guard
    return result


def _needs_branch(instruction: ptx.Instruction) -> bool:
    return instruction.opcode != "bra" and not is_pure(instruction)
