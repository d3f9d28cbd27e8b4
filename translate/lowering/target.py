"""What a target supplies to the rules. One instance lowers one kernel.

Warps have 32 lanes everywhere. On a machine with wider waves, lane numbers and masks are those of the
thread's own 32. `members` is always an `i32` mask of the lanes that take part, as in `shfl.sync`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.syntax import OPAQUE_TYPES
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.function import FunctionState
from zluda_trace.translate.lowering.ir import WARP, Builder, Unit, Value
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.expansions.code import RESERVED_SHARED
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.symbols import GRID_WORKSPACE

WIDE_SPECIALS = ("clock64", "globaltimer")
IDENTITIES = {"and": -1, "umin": -1, "smin": 0x7FFFFFFF, "smax": 0x80000000}
"""Of the reductions whose identity is not 0."""
_HARDWARE = re.compile(r"n?(tid|ctaid)\.[xyz]|laneid|dynamic_smem_size|clock64|globaltimer")
_SPECIAL_ALIASES = {f"{n}clusterid.{axis}": f"{n}ctaid.{axis}" for n in ("", "n") for axis in "xyz"}
_SPECIAL_CONSTANTS = {
    **{f"cluster_ctaid.{axis}": 0 for axis in "xyz"},
    **{f"cluster_nctaid.{axis}": 1 for axis in "xyz"},
    **{f"envreg{n}": 0 for n in (0, *range(3, 32))},
    "cluster_ctarank": 0,
    "cluster_nctarank": 1,
    "is_explicit_cluster": 0,
    "gridid": 1,
    "smid": 0,
    "nsmid": 1,
    "nwarpid": 64,
}
"""Unless a target says otherwise, each block is a cluster of its own. All run on multiprocessor 0."""

_RESERVED_OFFSETS = {
    f"reserved_smem_offset_{name}": offset
    for name, offset in {"begin": 0, "0": 0, "1": 256, "end": 1024, "cap": 1024}.items()
}
_DERIVED: dict[str, Callable[["Target"], Value]] = {
    "warpid": lambda t: t.thread_index() >> 5,
    "lanemask_eq": lambda t: 1 << t.special("laneid"),
    "lanemask_lt": lambda t: (1 << t.special("laneid")) - 1,
    "lanemask_le": lambda t: (2 << t.special("laneid")) - 1,
    "lanemask_ge": lambda t: -1 << t.special("laneid"),
    "lanemask_gt": lambda t: -2 << t.special("laneid"),
    "clock": lambda t: t.special("clock64").resize(32),
    "clock_hi": lambda t: t.special("clock64").split(32)[1],
    "globaltimer_lo": lambda t: t.special("globaltimer").resize(32),
    "globaltimer_hi": lambda t: t.special("globaltimer").split(32)[1],
    "total_smem_size": lambda t: t.special("dynamic_smem_size") + t.plan.shared_bytes,
    "envreg1": lambda t: t.symbol(GRID_WORKSPACE).split(32)[1],
    "envreg2": lambda t: t.symbol(GRID_WORKSPACE).resize(32),
}


def combine(name: str, a: Value, b: Value) -> Value:
    """One step of `Target.fold`."""
    return a.b.intrinsic(name, a, b) if name.endswith(("min", "max")) else a.b.binary(name, a, b)


class Barrier(NamedTuple):
    number: Value
    """0 to 15."""
    threads: Value | None
    """How many it waits for; None for all that have not exited."""
    wait: bool = True
    """False for `bar.arrive`."""
    vote: Value | None = None
    """For `bar.red`: the `i1` to count."""


class Target(ABC):
    windows: ClassVar[Mapping[str, int]] = {"shared": 1 << 56, "local": 2 << 56, "param": 3 << 56}
    """Where generic addresses show each space: above any address that a program can have."""
    window_bits = 56
    flushes = False
    """Whether the machine flushes the subnormals of all f32 arithmetic in this kernel."""
    flow: FunctionState

    def __init__(self, plan: Plan) -> None:
        self.plan: Plan = plan
        self.unit = Unit()

    @property
    def b(self) -> Builder:
        return self.flow.b

    @abstractmethod
    def make_flow(self, routine: Routine) -> FunctionState: ...

    def finish(self) -> str:
        """The whole module, when all functions are lowered."""
        return str(self.unit)

    # Special registers and addresses

    def special(self, name: str) -> Value:
        name = _SPECIAL_ALIASES.get(name, name)
        if _HARDWARE.fullmatch(name):
            return self.hardware_register(name)
        if name in _DERIVED:
            return _DERIVED[name](self)
        if name in _RESERVED_OFFSETS:
            return self.address_of(RESERVED_SHARED).resize(32) + _RESERVED_OFFSETS[name]
        if name in _SPECIAL_CONSTANTS:
            return self.b.const("i32", _SPECIAL_CONSTANTS[name])
        raise Unsupported(f"unsupported special register %{name}")

    @abstractmethod
    def hardware_register(self, name: str) -> Value:
        """`tid`, `ntid`, `ctaid` or `nctaid` with `.x`, `.y` or `.z`, `laneid` or `dynamic_smem_size` as an
        `i32`; `clock64` or `globaltimer` as an `i64`."""

    def thread_index(self) -> Value:
        """The thread's number in its block."""
        x, y, z = (self.special(f"tid.{axis}") for axis in "xyz")
        return (z * self.special("ntid.y") + y) * self.special("ntid.x") + x

    def symbol(self, name: str) -> Value:
        """A program address that is known only at launch: see `translate/symbols.py`."""
        return self.symbol_at(self.plan.symbol_index(name))

    @abstractmethod
    def symbol_at(self, index: int) -> Value:
        """One `i64` of the table that `SymbolTable.packed(plan.symbols)` gives."""

    def address_of(self, variable: ptx.Variable) -> Value:
        """An `i64` address in the variable's own space. That of a reference is its handle."""
        if variable.type == "samplerref" or (variable.type in OPAQUE_TYPES and variable.space != "global"):
            raise Unsupported("separate samplers, and references that are parameters, are not supported")
        if variable.space in ("global", "const"):
            return self.symbol(self.plan.symbol_name(variable))
        offset = self.plan.offset_of(variable)
        return self.variable_address(variable) if offset is None else self.b.const("i64", offset)

    @abstractmethod
    def variable_address(self, variable: ptx.Variable) -> Value:
        """`address_of` where `plan.space_of(variable)` is `local`."""

    def to_generic(self, space: str, address: Value) -> Value:
        """From one of `windows`; all `i64`. Global and constant addresses are generic already."""
        return address + self.windows[space]

    def from_generic(self, space: str, address: Value) -> Value:
        return address - self.windows[space]

    def in_space(self, space: str, address: Value) -> Value:
        return (address >> self.window_bits).eq(self.windows[space] >> self.window_bits)

    # Memory

    @abstractmethod
    def load(self, access: Access) -> list[Value]: ...

    @abstractmethod
    def store(self, access: Access, values: Sequence[Value]) -> None: ...

    def load_params(self, variables: Iterable[ptx.Variable]) -> list[Value]:
        """Arguments or results as the `i32`s that cross a call: see `passes.calls`."""
        return [self.load(access)[0] for access in self._param_words(variables)]

    def store_params(self, variables: Iterable[ptx.Variable], words: Sequence[Value]) -> None:
        for access, word in zip(self._param_words(variables), words, strict=True):
            self.store(access, [word])

    def _param_words(self, variables: Iterable[ptx.Variable]) -> list[Access]:
        space_of = self.plan.space_of
        return [Access(space_of(v), v, offset, "i32") for v in variables for offset in range(0, v.size, 4)]

    @abstractmethod
    def atomic(self, access: Access, update: Update) -> Value:
        """Returns the old value."""

    @abstractmethod
    def fence(self, order: str, scope: str) -> None:
        """`order` is `sc`, `acq_rel`, `acquire` or `release`."""

    def allocate(self, size: Value, align: int) -> Value:
        """`alloca`: an `i64` local address."""
        raise Unsupported("alloca is not supported on this target")

    def save_stack(self) -> Value:
        raise Unsupported("stacksave is not supported on this target")

    def restore_stack(self, mark: Value) -> None:
        raise Unsupported("stackrestore is not supported on this target")

    # Threads together

    @abstractmethod
    def barrier(self, barrier: Barrier) -> Value | None:
        """With a `vote`, returns how many threads voted true, as an `i32`."""

    def cluster_barrier(self, wait: bool) -> None:
        """`barrier.cluster.arrive`, or `wait`. This and the next two are right for clusters of one block."""
        if wait:
            self.barrier(Barrier(self.b.const("i32", 0), None))

    def in_block(self, address: Value, rank: Value) -> Value:
        """The same place in the shared memory of that block of the cluster."""
        return address

    def rank_of(self, address: Value) -> Value:
        return self.b.const("i32", 0)

    @abstractmethod
    def sync_warp(self, members: Value) -> None: ...

    @abstractmethod
    def active(self) -> Value:
        """The mask of the lanes that are running this instruction together."""

    @abstractmethod
    def ballot(self, predicate: Value, members: Value) -> Value:
        """The mask of the `members` that have not exited and whose `predicate` holds."""

    @abstractmethod
    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        """The `i32` `value` of `lane`, which is 0 to 31. With no `members`, the whole warp takes part."""

    def fold(self, name: str, value: Value, members: Value) -> Value:
        """The members' `i32` values combined by `add`, `and`, `or`, `xor`, `smin`, `smax`, `umin` or
        `umax`."""
        b, present = self.b, self.ballot(self.b.const("i1", 1), members)
        identity = IDENTITIES.get(name, 0)
        total = b.const("i32", identity)
        for lane in range(WARP):
            other = self.shuffle(value, b.const("i32", lane), members)
            other = (present & 1 << lane).ne(0).select(other, identity)
            total = combine(name, total, other)
        return total

    @abstractmethod
    def match(self, value: Value, members: Value) -> Value:
        """The mask of the members whose `i32` `value` equals this lane's."""

    # The rest

    def approximate(self, name: str, *operands: Value) -> Value | None:
        """The machine's own form of an approximate instruction such as `ex2.approx.ftz.f32`, if it has one
        that keeps within the manual's bounds. Otherwise the rule computes it."""
        return None

    def exact(self, name: str, *operands: Value) -> Value | None:
        """The machine's own faster form of an instruction such as `div.u32`, if it has one with the same
        bits."""
        return None

    def half_product(
        self, left: Sequence[Value], right: Sequence[Value], totals: Sequence[Value], to_half: bool
    ) -> list[Value] | None:
        """The machine's own faster `mma.m16n8k16` on f16, if it has one with the same bits. All are `float`s,
        in the order of their registers. A sum is truncated, or if it is to become an f16, rounded to odd."""
        return None

    def each(self, body: Callable[..., Value], rows: Sequence[Sequence[Value]]) -> list[Value]:
        """`body(*row)` for each row. It is long, and has no effects, so a target may make a loop of it."""
        return [body(*row) for row in rows]

    def gather_operands(self, values: list[Value]) -> list[Value]:
        """As the function for a matrix product must get them: see `subroutine.py`."""
        return values

    def cut_block(self, results: Iterable[Value]) -> None:  # noqa: B027
        """A stretch of code with no branch has grown long. A target whose compiler minds may end it here."""

    def pause(self, nanoseconds: Value) -> None:  # noqa: B027
        """`nanosleep`: the thread is waiting for another."""

    @abstractmethod
    def trap(self) -> None:
        """End the launch with a fault at `flow.line`. Lowering goes on in an open block."""

    @abstractmethod
    def service(self, name: str, arguments: Sequence[Value]) -> Value:
        """One of `passes.calls.SERVICES`. Arguments and result are `i64`, and pointers are generic."""
