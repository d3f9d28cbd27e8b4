"""Where the System V calling convention for x86-64 puts a function's arguments.

A *location* numbers an eight-byte place: 0 to 5 are the integer registers, 6 to 13 the low halves of the
vector registers, and from 14 on come the words of the stack. marshal.h numbers them alike.
"""

from functools import cache
from typing import NamedTuple

from zluda_trace.tracer.api.model import Function, Type

FIRST_VECTOR, FIRST_STACK = 6, 14


class Placement(NamedTuple):
    locations: list[tuple[int, ...]]
    """For each parameter, where its eight-byte parts are."""
    stack_words: int
    hidden_result: bool
    """The caller passes, at location 0, the address for the returned structure."""
    float_result: bool
    """The result is in xmm0 and xmm1, not in rax."""


def vector_parts(kind: Type) -> list[bool]:
    """For each eight bytes, whether they hold only floats."""
    whole = {offset // 8 for offset, leaf in kind.leaves if leaf.kind != "float"}
    return [n not in whole for n in range(-(-kind.size // 8))]


@cache
def place(function: Function) -> Placement:
    hidden_result = function.returns.size > 16
    integers = list(range(hidden_result, FIRST_VECTOR))
    vectors = list(range(FIRST_VECTOR, FIRST_STACK))
    locations, stack = [], FIRST_STACK
    for param in function.params:
        parts = -(-param.type.size // 8)
        if parts <= 2:
            kinds = vector_parts(param.type)
            if kinds.count(False) <= len(integers) and kinds.count(True) <= len(vectors):
                locations.append(tuple((vectors if is_vector else integers).pop(0) for is_vector in kinds))
                continue
        locations.append(tuple(range(stack, stack + parts)))
        stack += parts
    floats = {leaf.kind for _, leaf in function.returns.leaves} == {"float"}
    return Placement(locations, stack - FIRST_STACK, hidden_result, floats and not hidden_result)
