"""Code for `sm_1x` flushes f32 subnormals with no `.ftz`, also when it is compiled for a later GPU."""

from zluda_trace.common import ptx
from zluda_trace.translate.passes.rewrite import Statement, derived

_TARGETS = ("sm_10", "sm_11", "sm_12", "sm_13")
_FLUSHING = "add sub mul mad div abs neg min max rcp sqrt rsqrt sin cos lg2 ex2 set setp slct"
_LAST_THAT_KEEPS_DOUBLES = (1, 4)
"""Up to this version, a conversion to or from f64 does not flush."""


def spell_out_flushing(module: ptx.Module, statements: list[Statement]) -> list[Statement]:
    if module.target not in _TARGETS:
        return statements
    return [
        _with_ftz(each)
        if isinstance(each, ptx.Instruction) and "ftz" not in each.modifiers and _flushes(module, each)
        else each
        for each in statements
    ]


def _with_ftz(instruction: ptx.Instruction) -> ptx.Instruction:
    """In its usual place, since a target may write the instruction as it is."""
    words = list(instruction.modifiers)
    words.insert(next(at for at, word in enumerate(words) if word == "sat" or word in ptx.TYPE_BITS), "ftz")
    name = ".".join((instruction.opcode, *words))
    return derived(instruction, name, *instruction.operands, guard=instruction.guard)


def _flushes(module: ptx.Module, instruction: ptx.Instruction) -> bool:
    types = [modifier for modifier in instruction.modifiers if modifier in ptx.TYPE_BITS]
    if instruction.opcode == "cvt":
        return "f32" in types and ("f64" not in types or module.version > _LAST_THAT_KEEPS_DOUBLES)
    return instruction.opcode in _FLUSHING.split() and types[-1:] == ["f32"]
