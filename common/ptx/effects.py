"""What each instruction reads, writes and may wait on. Passes, targets and `explain` all ask here."""

from collections.abc import Iterable, Iterator
from enum import Flag, auto
from functools import lru_cache

from zluda_trace.common.ptx.syntax import (
    MEMORY_SPACES,
    Address,
    FunctionRef,
    Group,
    Instruction,
    Operand,
    Pair,
    Register,
    Vector,
)


class Effect(Flag):
    NONE = 0
    LOAD = auto()
    STORE = auto()
    STORE_OPERAND = auto()
    """What it stores at its address is the operand that follows, or is combined with it."""
    ATOMIC = auto()
    """Its load and its store are one step."""
    POLL = auto()
    """It may see what another thread is writing now."""
    FENCE = auto()
    """It orders the thread's other accesses."""
    SLEEP = auto()
    IMAGE = auto()
    """It goes through a texture or surface object."""
    SAMPLE = auto()
    """It reads a texture at coordinates, which may be filtered."""
    SPREAD = auto()
    """The memory that it reaches is more than one operand's worth at its address."""
    MEET = auto()
    """It waits for other lanes of the warp."""
    EXCHANGE = auto()
    """Its result comes from other threads' registers."""
    SYNC = auto()
    """It does nothing but wait for other lanes."""
    BARRIER = auto()
    """It waits for other warps, or they wait for it."""
    TIMING = auto()
    """Its result tells of the order in which threads ran."""
    CONTROL = auto()
    STACK = auto()
    """It reads or moves the top of the stack."""
    CARRY = auto()
    """It reads the carry flag."""
    ACCUMULATE = auto()
    """Its first operand is read as well as written."""
    NO_RESULT = auto()
    """Its first operand is only read."""


_UPDATE = Effect.LOAD | Effect.STORE | Effect.ATOMIC
_TABLE = {
    "ld|ldu|tensor#load": Effect.LOAD,
    "st bulk": Effect.STORE | Effect.SPREAD,
    "st": Effect.STORE | Effect.STORE_OPERAND,
    "atom": _UPDATE | Effect.STORE_OPERAND | Effect.POLL | Effect.TIMING,
    "red": _UPDATE | Effect.STORE_OPERAND,
    "multimem ld_reduce": Effect.LOAD,
    "multimem st": Effect.STORE | Effect.STORE_OPERAND,
    "multimem": _UPDATE | Effect.STORE_OPERAND,
    "cp commit_group|wait_group|wait_all|prefetch": Effect.NO_RESULT,
    "cp mbarrier": _UPDATE | Effect.FENCE,
    "cp reduce": _UPDATE | Effect.SPREAD,
    "cp bulk": Effect.LOAD | Effect.STORE | Effect.SPREAD,
    "cp": Effect.LOAD | Effect.STORE,
    "ldmatrix": Effect.LOAD | Effect.SPREAD | Effect.MEET | Effect.EXCHANGE,
    "stmatrix": Effect.STORE | Effect.SPREAD | Effect.MEET,
    "wmma load": Effect.LOAD | Effect.SPREAD,
    "wmma store": Effect.STORE | Effect.SPREAD,
    "wgmma mma_async": Effect.LOAD | Effect.SPREAD | Effect.MEET | Effect.EXCHANGE | Effect.ACCUMULATE,
    "wgmma": Effect.MEET | Effect.SYNC | Effect.NO_RESULT,
    "tcgen05": Effect.LOAD | Effect.STORE | Effect.SPREAD | Effect.MEET | Effect.FENCE,
    "tensormap": Effect.LOAD | Effect.STORE | Effect.SPREAD | Effect.FENCE,
    "clusterlaunchcontrol try_cancel": _UPDATE | Effect.SPREAD | Effect.TIMING,
    "tex|tld4": Effect.LOAD | Effect.IMAGE | Effect.SAMPLE,
    "suld": Effect.LOAD | Effect.IMAGE,
    "sust": Effect.STORE | Effect.IMAGE,
    "sured": _UPDATE | Effect.IMAGE,
    "txq|suq": Effect.IMAGE,
    "mbarrier inval|pending_count": Effect.NONE,
    "mbarrier init": Effect.STORE,
    "mbarrier test_wait|try_wait": Effect.LOAD | Effect.POLL | Effect.FENCE | Effect.TIMING,
    "mbarrier": _UPDATE | Effect.POLL | Effect.FENCE | Effect.TIMING,
    "membar|fence": Effect.FENCE,
    "nanosleep": Effect.SLEEP | Effect.NO_RESULT,
    "bar warp": Effect.MEET | Effect.SYNC | Effect.NO_RESULT,
    "bar|barrier red": Effect.MEET | Effect.BARRIER | Effect.EXCHANGE,
    "bar|barrier": Effect.MEET | Effect.BARRIER | Effect.NO_RESULT,
    "shfl|vote|match|redux|mma|wmma|movmatrix": Effect.MEET | Effect.EXCHANGE,
    "elect": Effect.MEET | Effect.TIMING,
    "activemask": Effect.TIMING,
    "bra|brx": Effect.CONTROL | Effect.NO_RESULT,
    "call|ret|exit|trap|brkpt": Effect.CONTROL,
    "alloca|stacksave": Effect.STACK,
    "stackrestore": Effect.STACK | Effect.NO_RESULT,
    "addc|subc|madc": Effect.CARRY,
    "pmevent|setmaxnreg": Effect.NO_RESULT,
}
"""Opcodes, then modifiers of which the instruction must have one. The first row that fits counts, and an
instruction that has none only computes its result from its operands."""
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_FENCING_ORDERS = ("acquire", "release", "acq_rel", "sc")
_COHERENT_HINTS = {"cg": "relaxed", "cv": "volatile", "wt": "volatile"}
"""NVIDIA's assembler makes accesses that pass by the first cache into coherent ones, and code from before PTX
had a memory model talks between blocks with them."""
_IMPURE = ~(Effect.CARRY | Effect.NO_RESULT)
_MORE_THAN_A_LOAD = Effect.STORE | Effect.IMAGE | Effect.SPREAD | Effect.TIMING


@lru_cache(maxsize=1 << 14)
def effects_of(opcode: str, modifiers: tuple[str, ...]) -> Effect:
    found = next((effects for row, effects in _TABLE.items() if _fits(row, opcode, modifiers)), Effect.NONE)
    if found & (Effect.LOAD | Effect.STORE):
        order = order_of(modifiers)
        if order != "weak" and Effect.STORE not in found:
            found |= Effect.POLL
        if order in _FENCING_ORDERS:
            found |= Effect.FENCE
    return found


def _fits(row: str, opcode: str, modifiers: tuple[str, ...]) -> bool:
    opcodes, _, wanted = row.partition(" ")
    return opcode in opcodes.split("|") and (not wanted or any(m in modifiers for m in wanted.split("|")))


def has(instruction: Instruction, effects: Effect) -> bool:
    """Whether it has any of them."""
    if instruction.effect_bits is None:
        instruction.effect_bits = effects_of(instruction.opcode, instruction.modifiers).value
    return instruction.effect_bits & effects._value_ != 0


def is_pure(instruction: Instruction) -> bool:
    """Whether its results follow from its operands alone, and it does nothing else."""
    return not has(instruction, _IMPURE)


def is_plain_load(instruction: Instruction) -> bool:
    """Whether it only reads registers' worth of memory at its second operand, each lane for itself."""
    return has(instruction, Effect.LOAD) and not has(instruction, _MORE_THAN_A_LOAD)


def order_of(modifiers: tuple[str, ...]) -> str:
    """The memory order of an access: the one that it names, or the one that its cache hint amounts to."""
    named = next((modifier for modifier in modifiers if modifier in _ORDERS), "weak")
    if named != "weak" or "nc" in modifiers or space_of(modifiers) not in ("generic", "global"):
        return named
    return next((_COHERENT_HINTS[modifier] for modifier in modifiers if modifier in _COHERENT_HINTS), named)


def spaces_of(modifiers: tuple[str, ...]) -> list[str]:
    """Those that are named, or else `generic`. A copy names its destination's, then its source's."""
    named = (modifier.partition("::")[0] for modifier in modifiers)
    return [name for name in named if name in MEMORY_SPACES] or ["generic"]


def space_of(modifiers: tuple[str, ...]) -> str:
    return spaces_of(modifiers)[0]


def addresses_of(instruction: Instruction) -> list[Address]:
    """A copy has its destination's, then its source's."""
    return [operand for operand in instruction.operands if isinstance(operand, Address)]


def callee_of(instruction: Instruction) -> str:
    """The function that a direct call enters, or else nothing."""
    operands = instruction.operands if instruction.opcode == "call" else ()
    return next((operand.name for operand in operands if isinstance(operand, FunctionRef)), "")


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
    if instruction.opcode == "call":
        return isinstance(instruction.operands[0], Group)
    return not has(instruction, Effect.NO_RESULT)


def writes(instruction: Instruction) -> list[Register]:
    if instruction.registers_written is None:
        instruction.registers_written = _registers(instruction.operands[: has_destination(instruction)])
    return [*instruction.registers_written]


def reads(instruction: Instruction) -> list[Register]:
    """In the order written, without the guard."""
    if instruction.registers_read is None:
        first = has_destination(instruction) and not has(instruction, Effect.ACCUMULATE)
        instruction.registers_read = _registers(instruction.operands[first:])
    return [*instruction.registers_read]


def _registers(operands: Iterable[Operand]) -> tuple[Register, ...]:
    return tuple([leaf for leaf in leaves(operands) if isinstance(leaf, Register)])
