"""Which registers an instruction reads and writes."""

from collections.abc import Iterable, Iterator

from zluda_trace.translate.ptx.syntax import Address, Group, Instruction, Operand, Pair, Register, Vector

_NO_DESTINATION = frozenset({"bra", "brx", "nanosleep", "pmevent", "stackrestore", "setmaxnreg", "cp"})


def leaves(operands: Iterable[Operand]) -> Iterator[Operand]:
    """The operands with all brackets opened. An address is followed by its base register."""
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, Vector | Group):
            yield from leaves(operand.items)
        elif isinstance(operand, Pair):
            yield from leaves((operand.first, operand.second))
        else:
            yield operand
            if isinstance(operand, Address):
                if isinstance(operand.base, Register):
                    yield operand.base
                yield from leaves(operand.more)


def has_destination(instruction: Instruction) -> bool:
    """Whether the first operand is written."""
    if not instruction.operands or isinstance(instruction.operands[0], Address):
        return False
    if instruction.opcode in ("bar", "barrier"):
        return "red" in instruction.modifiers
    if instruction.opcode == "call":
        return isinstance(instruction.operands[0], Group)
    return instruction.opcode not in _NO_DESTINATION


def writes(instruction: Instruction) -> list[Register]:
    if not has_destination(instruction):
        return []
    return [leaf for leaf in leaves(instruction.operands[:1]) if isinstance(leaf, Register)]


def reads(instruction: Instruction) -> list[Register]:
    """In the order written, without the guard."""
    sources = instruction.operands[has_destination(instruction) :]
    return [leaf for leaf in leaves(sources) if isinstance(leaf, Register)]
