"""Decide whether a machine may flush all f32 subnormals of a kernel, which then gets `.ftz` for nothing."""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure
from zluda_trace.translate.passes.plan import Plan

_RANGE_OF_F32 = {"f32", "f32x2", "bf16", "bf16x2"}
_ONLY_BITS = ("mov", "selp", "copysign", "testp", "abs", "neg", "tanh")
"""They hand on a subnormal as it is."""
_DIRECTED = {"rz", "rm", "rp"}


def flushes_everywhere(plan: Plan) -> bool:
    instructions = [i for routine in plan.routines.values() for i in routine.instructions]
    floats = [i for i in instructions if is_pure(i) and not _RANGE_OF_F32.isdisjoint(i.modifiers)]
    return any(map(_flushes, floats)) and not any(map(_needs_subnormals, floats))


def _flushes(instruction: ptx.Instruction) -> bool:
    return "ftz" in instruction.modifiers and "approx" not in instruction.modifiers


def _needs_subnormals(instruction: ptx.Instruction) -> bool:
    modifiers = set(instruction.modifiers)
    if instruction.opcode != "cvt":
        # Directed rounding goes by the sign of an error, which may be subnormal.
        flushed = "ftz" in modifiers and modifiers.isdisjoint(_DIRECTED)
        return not flushed and instruction.opcode not in _ONLY_BITS
    to, source = [modifier for modifier in instruction.modifiers if modifier in ptx.TYPE_BITS][:2]
    if "f64" in modifiers:
        return "ftz" not in modifiers or not modifiers.isdisjoint(_DIRECTED)
    rounds_up = not modifiers.isdisjoint(("rm", "rp", "rmi", "rpi"))
    return "ftz" not in modifiers and source in _RANGE_OF_F32 and (rounds_up or to == source)
