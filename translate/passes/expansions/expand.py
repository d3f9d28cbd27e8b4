"""The pass that applies the expansions."""

from functools import lru_cache

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.passes.expansions import bulk, tensor, warpgroup  # noqa: F401
from zluda_trace.translate.passes.expansions.code import EXPANSIONS, Code
from zluda_trace.translate.passes.rewrite import Names, Statement, skip_unless_guard

find_expansion = lru_cache(maxsize=1 << 14)(EXPANSIONS.first)


def expand(statements: list[Statement], names: Names, problems: list[Blocker]) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, ptx.Label) or not (
            found := find_expansion(statement.opcode, statement.modifiers)
        ):
            result.append(statement)
            continue
        code, after = Code(statement, names), names.label()
        try:
            found.meaning(code)
        except ptx.PtxError as error:
            problems.append(Blocker(error.blocker.reason, statement.line, statement.text))
        else:
            result += [*skip_unless_guard(statement, after), *code.statements, after]
    return result
