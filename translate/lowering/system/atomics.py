"""Atomic operations and fences."""

from collections.abc import Callable
from dataclasses import replace

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.access import SCOPES, Update
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule
from zluda_trace.translate.lowering.system.memory import vector_length

_COMMON = (
    f"{{relaxed|acquire|release|acq_rel}} {{{SCOPES}}} {{global|shared|shared::cta|shared::cluster}} "
    "{L2::cache_hint}"
)
_FENCES = "sc|acq_rel|acquire|release"
_RESTRICTED = "sync_restrict::shared::cta|sync_restrict::shared::cluster"
_NAMES = {"inc": "uinc_wrap", "dec": "udec_wrap", "exch": "xchg"}
_COMBINE: dict[str, Callable[..., Value]] = {
    "add": lambda old, x: old + x,
    "and": lambda old, x: old & x,
    "or": lambda old, x: old | x,
    "xor": lambda old, x: old ^ x,
    "min": lambda old, x: old.slt(x).select(old, x),
    "max": lambda old, x: old.sgt(x).select(old, x),
    "umin": lambda old, x: old.ult(x).select(old, x),
    "umax": lambda old, x: old.ugt(x).select(old, x),
    "uinc_wrap": lambda old, x: old.uge(x).select(0, old + 1),
    "udec_wrap": lambda old, x: (old.eq(0) | old.ugt(x)).select(x, old - 1),
    "xchg": lambda old, x: x,
    "cas": lambda old, expected, new: old.eq(expected).select(new, old),
}


def integer_update(op: Op, *operands: Value) -> Update:
    name = op.choice("add|min|max|and|or|xor|inc|dec|exch|cas")
    name = f"u{name}" if name in ("min", "max") and not op.signed else _NAMES.get(name, name)
    return Update(name, _COMBINE[name], operands)


@rule(
    f"atom|red {_COMMON} add|min|max u32|s32|u64|s64",
    f"atom|red {_COMMON} and|or|xor b32|b64|u32|s32|u64|s64",
    f"atom|red {_COMMON} inc|dec u32",
    f"atom {_COMMON} exch|cas b16|b32|b64|b128|u32|s32|u64|s64",
)
def integer(op: Op) -> Value | None:
    first = int(op.opcode == "atom")
    operands = tuple(op.source(first + 1 + n) for n in range(2 if op.has("cas") else 1))
    old = op.target.atomic(op.access(first, operands[0].type), integer_update(op, *operands))
    return old if first else None


@rule(
    f"atom|red {_COMMON} add {{v2|v4}} f32|f64",
    "red global add #noftz f32",
    f"atom|red {_COMMON} add|min|max {{noftz}} {{v2|v4|v8}} f16|f16x2|bf16|bf16x2",
)
def floating(op: Op) -> None:
    """Each element of a vector is atomic by itself. `add.f32` flushes subnormals, except in shared memory."""
    first, count, width = int(op.opcode == "atom"), vector_length(op), ptx.TYPE_BITS[op.type]
    access = op.access(first, f"i{width}")
    keeps_subnormals = access.space == "shared" or op.has("#noftz")
    name = op.choice("add|min|max") + (".ftz" if op.type == "f32" and not keeps_subnormals else "")
    name = f"{name}.{op.type}"

    def combine(old: Value, operand: Value) -> Value:
        return op.apply(name.replace("add", "add.rn"), old, operand).as_int()

    for n, item in enumerate(op.items(first + 1, count)):
        element = replace(access, offset=access.offset + n * width // 8)
        old = op.target.atomic(element, Update(name, combine, (op.read(item, op.type).as_int(),)))
        if first:
            op.write(op.items(0, count)[n], old)


@rule(
    "membar cta|gl|sys",
    f"fence {{{_FENCES}}} {{mbarrier_init|{_RESTRICTED}}} {SCOPES}",
    f"fence proxy tensormap::generic|async::generic acquire|release {{{_RESTRICTED}}} {SCOPES}",
    "fence|membar proxy alias|async {global|shared::cta|shared::cluster}",
)
def fence(op: Op) -> None:
    order = op.choice(_FENCES, "sc" if op.opcode == "membar" else "acq_rel")
    op.target.fence(order, op.choice(SCOPES, "gpu"))
