"""Turn `cp.async.bulk` and `cp.reduce.async.bulk` into loops, which the issuing thread runs at once.

The forms with tensor maps or multicast are left as they are, and have no rule.
"""

from zluda_trace.common import ptx
from zluda_trace.translate.passes.rewrite import Names, Statement, branch, derived, skip_unless_guard

_SIGNAL = "mbarrier::complete_tx::bytes"
_SPACES = ("global", "shared::cta", "shared::cluster")
_KNOWN = {"async", "bulk", "reduce", "bulk_group", "L2::cache_hint", _SIGNAL, *_SPACES}
_REDUCTIONS = {"add", "min", "max", "inc", "dec", "and", "or", "xor", "noftz", *ptx.TYPE_BITS}


def expand_bulk_copies(statements: list[Statement], names: Names) -> list[Statement]:
    return [new for statement in statements for new in _loop(statement, names) or [statement]]


def _loop(copy: Statement, names: Names) -> list[Statement] | None:
    if isinstance(copy, ptx.Label) or copy.opcode != "cp":
        return None
    modifiers = copy.modifiers
    spaces = [modifier for modifier in modifiers if modifier in _SPACES]
    reduction = [modifier for modifier in modifiers if modifier not in _KNOWN]
    well_formed = (
        bool(copy.types) and _REDUCTIONS.issuperset(reduction) if "reduce" in modifiers else not reduction
    )
    if "bulk" not in modifiers or len(spaces) != 2 or not well_formed:
        return None
    if len(copy.operands) < 3 + (_SIGNAL in modifiers):
        return None
    again, done, after = names.label(), names.label(), names.label()
    code = skip_unless_guard(copy, after)

    def emit(name: str, *operands: ptx.Operand) -> None:
        code.append(derived(copy, name, *operands))

    pointers = []
    for address in copy.operands[:2]:
        if not isinstance(address, ptx.Address) or address.base is None:
            return None
        pointers.append(ptx.Address(pointer := names.register("b64"), address.offset))
        if isinstance(address.base, ptx.Variable):
            emit("mov.u64", pointer, ptx.VariableRef(address.base))
        else:
            emit(f"cvt.u64.u{ptx.TYPE_BITS[address.base.type]}", pointer, address.base)
    left, finished = names.register("b32"), names.register("pred")
    emit("mov.u32", left, copy.operands[2])
    code.append(again)
    emit("setp.le.s32", finished, left, ptx.Immediate(0))
    code.append(branch(copy, done, finished))
    width = ptx.TYPE_BITS[copy.types[-1]] if reduction else 128
    if reduction:
        value = names.register(f"b{width}")
        emit(f"ld.{spaces[1]}.b{width}", value, pointers[1])
        emit(".".join(["red", spaces[0], *reduction]), pointers[0], value)
    else:
        words = ptx.Vector(tuple(names.register("b32") for _ in range(4)))
        emit(f"ld.{spaces[1]}.v4.b32", words, pointers[1])
        emit(f"st.{spaces[0]}.v4.b32", pointers[0], words)
    for address in pointers:
        assert isinstance(address.base, ptx.Register)
        emit("add.u64", address.base, address.base, ptx.Immediate(width // 8))
    emit("sub.s32", left, left, ptx.Immediate(width // 8))
    code += [branch(copy, again), done]
    if _SIGNAL in modifiers:
        emit("mbarrier.complete_tx.shared.b64", copy.operands[3], copy.operands[2])
    return [*code, after]
