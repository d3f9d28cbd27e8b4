"""Find the variable or the pointer parameter that an address is computed from.

An access can then be held to that object's bounds, also where it would land inside its neighbour. The order
of instructions is ignored, so a register that is given addresses from two objects has no origin.
"""

from collections import Counter, defaultdict
from enum import Enum, auto

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure
from zluda_trace.translate.passes.blocks import Routine

Origin = ptx.Variable | int
"""A variable, or the offset of a pointer in the kernel's parameters."""


class _Kind(Enum):
    NUMBER = auto()
    """It owes nothing to an address that is followed here."""
    MIXED = auto()


_State = Origin | _Kind


def find_origins(routine: Routine) -> dict[str, Origin]:
    """By the key of each register that has one."""
    instructions = list(routine.instructions)
    pointers = _parameter_loads(routine, instructions)
    users: dict[str, list[ptx.Instruction]] = defaultdict(list)
    for instruction in instructions:
        for register in ptx.reads(instruction):
            users[register.key].append(instruction)
    states: dict[str, _State] = {}
    pending = instructions[::-1]
    while pending:
        instruction = pending.pop()
        if (result := _result(instruction, states, pointers)) is None:
            continue
        for register in ptx.writes(instruction):
            old = states.get(register.key)
            if (new := result if old in (None, result) else _Kind.MIXED) != old:
                states[register.key] = new
                pending += users[register.key]
    return {key: state for key, state in states.items() if not isinstance(state, _Kind)}


def _parameter_loads(routine: Routine, instructions: list[ptx.Instruction]) -> dict[str, int]:
    """The registers that only ever hold one 64-bit parameter, and its offset."""
    params = routine.function.signature.params if routine.function.is_kernel else ()
    counts = Counter(register.key for instruction in instructions for register in ptx.writes(instruction))
    found = {}
    for instruction in instructions:
        match instruction.opcode, instruction.operands:
            case "ld", (ptx.Register(key=key), ptx.Address(base=ptx.Variable() as base, offset=offset)):
                is_whole = ptx.TYPE_BITS[instruction.types[-1]] == 64 and 0 <= offset <= base.size - 8
                if base in params and is_whole and counts[key] == 1:
                    found[key] = base.offset + offset
    return found


def _result(
    instruction: ptx.Instruction, states: dict[str, _State], pointers: dict[str, int]
) -> _State | None:
    """None while an operand is still unknown."""
    opcode, operands = instruction.opcode, instruction.operands[1:]
    if not is_pure(instruction) or opcode == "setp":
        return _Kind.NUMBER
    is_pointer = opcode == "cvta" and "global" in instruction.modifiers
    if is_pointer and isinstance(operands[0], ptx.Register) and operands[0].key in pointers:
        return pointers[operands[0].key]
    if any(register.key not in states for register in ptx.reads(instruction)):
        return None
    sources = [_state(operand, states) for operand in operands]
    addresses = [n for n, state in enumerate(sources) if state is not _Kind.NUMBER]
    if not addresses:
        return _Kind.NUMBER
    if opcode == "selp" and sources[0] == sources[1]:
        return sources[0]
    carried = {"mov": [0], "cvta": [0], "cvt": [0], "sub": [0], "add": [0, 1], "mad": [2]}.get(opcode, [])
    is_scalar = isinstance(instruction.operands[0], ptx.Register)
    return (
        sources[addresses[0]]
        if is_scalar and len(addresses) == 1 and addresses[0] in carried
        else _Kind.MIXED
    )


def _state(operand: ptx.Operand, states: dict[str, _State]) -> _State:
    match operand:
        case ptx.Register():
            return states[operand.key]
        case ptx.VariableRef():
            return operand.variable
        case ptx.Vector() if all(_state(item, states) is _Kind.NUMBER for item in operand.items):
            return _Kind.NUMBER
        case ptx.Immediate() | ptx.Special():
            return _Kind.NUMBER
    return _Kind.MIXED
