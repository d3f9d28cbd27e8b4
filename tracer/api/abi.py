"""Where the calling conventions for x86-64 put a function's arguments.

A *location* numbers an eight-byte place: 0 to 5 are the integer registers, 6 to 13 the low halves of the
vector registers, and from 14 on come the words of the stack. marshal.h numbers them alike. Under Microsoft's
convention the first six arguments have the integer locations, since registers.S puts them there.
"""

from functools import cache
from typing import NamedTuple

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.tracer.api.model import Function, Type

ABI = f"x86_64-{SYSTEM.lower()}"
"""That of the programs here. A call is stored alike under each."""
FIRST_VECTOR, FIRST_STACK = 6, 14
_MICROSOFT_REGISTERS, _MICROSOFT_SIZES = 4, (1, 2, 4, 8)


class Placement(NamedTuple):
    locations: list[tuple[int, ...]]
    """For each parameter, where its eight-byte parts are."""
    stack_words: int
    hidden_result: bool
    """The caller passes, at location 0, the address for the returned structure."""
    float_result: bool
    """The result is in xmm0 and xmm1, not in rax."""
    by_reference: frozenset[int] = frozenset()
    """The indices of the structures whose location has the address of a copy."""


def vector_parts(kind: Type) -> list[bool]:
    """For each eight bytes, whether they hold only floats."""
    whole = {offset // 8 for offset, leaf in kind.leaves if leaf.kind != "float"}
    return [n not in whole for n in range(-(-kind.size // 8))]


@cache
def place(function: Function) -> Placement:
    return place_microsoft(function) if SYSTEM == "Windows" else _place_system_v(function)


def place_microsoft(function: Function) -> Placement:
    def is_large(kind: Type) -> bool:
        return kind.is_record and kind.size not in _MICROSOFT_SIZES

    hidden_result = is_large(function.returns)
    locations: list[tuple[int, ...]] = []
    for position, param in enumerate(function.params, hidden_result):
        if param.type.kind == "float" and position < _MICROSOFT_REGISTERS:
            locations.append((FIRST_VECTOR + position,))
        else:
            locations.append(
                (position if position < FIRST_VECTOR else position - FIRST_VECTOR + FIRST_STACK,)
            )
    stack_words = max(hidden_result + len(locations) - FIRST_VECTOR, 0)
    by_reference = frozenset(param.index for param in function.params if is_large(param.type))
    return Placement(locations, stack_words, hidden_result, function.returns.kind == "float", by_reference)


def _place_system_v(function: Function) -> Placement:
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
