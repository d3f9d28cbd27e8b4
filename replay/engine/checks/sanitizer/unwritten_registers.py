"""Finding a register that a kernel reads before it writes it: an uninitialised variable in its source.

On NVIDIA's GPUs it holds whatever an earlier thread left there, and in our code it holds zero. Most kernels
have some path that would read one, so only a result that changes with its first value is evidence.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.replay.engine.checks.sanitizer.findings import REMEMBERED_KERNELS, plan_of
from zluda_trace.replay.sourcecode import KernelSource

_OTHER_VALUES = {1: "1", 16: "0x3c01", 32: "0x3f800001", 64: "0x3ff0000000000001"}
"""By width: about 1 as a float, and odd as an integer."""


class _Suspect(NamedTuple):
    register: ptx.Register
    declared: int
    """Where its declaration ends, in the module's text."""
    reader: ptx.Instruction


class Unwritten(NamedTuple):
    sentence: str
    line: int
    """Where such a register is first read."""


def find_unwritten(source: KernelSource, changes_result: Callable[[str], bool]) -> Unwritten | None:
    """Names such a register. `changes_result` runs the kernel as another text has it."""
    suspects = _suspects(source)
    if not suspects or not changes_result(_starting_otherwise(source, suspects)):
        return None
    while half := len(suspects) // 2:
        first_matters = changes_result(_starting_otherwise(source, suspects[:half]))
        suspects = suspects[:half] if first_matters else suspects[half:]
    register, _, reader = suspects[0]
    if not changes_result(_starting_otherwise(source, suspects)):
        return Unwritten(
            "the result depends on registers that the kernel reads before it writes them", reader.line
        )
    sentence = (
        f"the result depends on what {register.name} holds before the kernel writes it, "
        f"as with an uninitialised variable; it is first read at line {reader.line}"
    )
    return Unwritten(sentence, reader.line)


@lru_cache(REMEMBERED_KERNELS)
def _suspects(source: KernelSource) -> tuple[_Suspect, ...]:
    found = []
    for routine in plan_of(source).routines.values():
        function = routine.function
        readers = {r.key: i for i in reversed(function.body.instructions) for r in ptx.reads(i)}
        for register in routine.registers_in(routine.blocks[0].live_in):
            plain = register.key == register.name and ptx.TYPE_BITS[register.type] in _OTHER_VALUES
            end = function.body.declaration_ends.get(register.name.rstrip("0123456789"))
            if plain and register.key in readers and end:
                found.append(_Suspect(register, end, readers[register.key]))
    return tuple(found)


@lru_cache(REMEMBERED_KERNELS)
def _starting_otherwise(source: KernelSource, suspects: tuple[_Suspect, ...]) -> str:
    moves = []
    for register, position, _ in suspects:
        bits = ptx.TYPE_BITS[register.type]
        moves.append(
            (position, f"mov.{'pred' if bits == 1 else f'b{bits}'} {register.name}, {_OTHER_VALUES[bits]};")
        )
    return source.with_insertions(moves)
