"""A memory access, as rules describe it to a target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx import effects
from zluda_trace.translate.lowering.ir import Value, bits
from zluda_trace.translate.lowering.op import Op, Source
from zluda_trace.translate.lowering.rules import Unsupported

SPACES = "global|shared|shared::cta|shared::cluster|local|const|param|param::entry|param::func"
ORDERS = "weak|volatile|relaxed|acquire|release|acq_rel|sc"
SCOPES = "cta|cluster|gpu|sys"


@dataclass
class Access:
    """`count` consecutive elements at `base + offset`, aligned to their whole size."""

    space: str
    """`generic`, `global`, `shared`, `local`, `const`, or `param` for the kernel's parameters. A device
    function's parameters, and the arguments of calls, are `local`."""
    base: Value | ptx.Variable
    """An `i32` or `i64` address in `space`, or a variable of that space."""
    offset: int
    type: str
    """`i8` to `i128`."""
    count: int = 1
    order: str = "weak"
    """One of `ORDERS`. Unless it is `weak`, no thread may see a part of each 16 bytes without the rest. PTX
    promises that only of scalars, but the hardware keeps vectors whole too, and CUB's scans count on it."""
    scope: str = "gpu"
    invariant: bool = False
    """The kernel does not write this memory."""
    where: Value | None = None
    """Lanes where this `i1` is false touch nothing, and load zeros."""
    unread: int = 0
    """So many elements at the end of a load are never used. NVIDIA's compiler widens loads so, also past the
    end of an array."""

    @property
    def size(self) -> int:
        return bits(self.type) // 8 * self.count


class Update(NamedTuple):
    """What an atomic operation does."""

    name: str
    """`add`, `and`, `or`, `xor`, `xchg`, `min`, `max`, `umin`, `umax`, `uinc_wrap` or `udec_wrap` as in
    LLVM's `atomicrmw`; `cas`; or another name, such as `add.f32`, that is unique to what `combine` does."""
    combine: Callable[..., Value]
    """From the old value and the operands to the new value, all integers. Any target can fall back on it."""
    operands: tuple[Value, ...]


def space_of(op: Op) -> str:
    return effects.space_of(op.modifiers)


def access_to(op: Op, operand: Source, type: str, count: int = 1, space: str | None = None) -> Access:
    """The access to an `[address]` operand, in the space, order and scope that the instruction names."""
    if not isinstance(operand, ptx.Address) or operand.more:
        raise Unsupported("expected an address")
    space = space or space_of(op)
    base: Value | ptx.Variable
    if isinstance(operand.base, ptx.Variable):
        base = operand.base
        if space not in ("generic", base.space):
            raise Unsupported(f"{base.name} is not in the .{space} space")
        space = op.target.plan.space_of(base)
    elif operand.base is None:
        base = op.b.const("i64", 0)
    elif ptx.TYPE_BITS[operand.base.type] in (32, 64):
        base = op.target.flow.address(operand.base)
    else:
        raise Unsupported("an address must have 32 or 64 bits")
    order, scope = effects.order_of(op.modifiers), op.choice(SCOPES, "gpu")
    return Access(space, base, operand.offset, type, count, order, scope, op.has("nc"))
