"""A memory access, as rules describe it to a target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import Value, bits

SPACES = "global|shared|shared::cta|shared::cluster|local|const|param|param::entry|param::func"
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
    """As PTX names it. Unless it is `weak`, no thread may see a part of each 16 bytes without the rest. PTX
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
