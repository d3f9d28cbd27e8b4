"""What a kernel's PTX says about its outputs: their types, their pointers and their tolerance.

A store's own type says little: compilers store floats as `b32` and zeros as `u32`. So two kinds of fact flow
through the registers until nothing changes: which parameter an address grew from, and what type of
arithmetic made a value. The analysis ignores control flow.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from zluda_trace.replay.compare.elements import DTYPES, FLOATS, FROM_PTX
from zluda_trace.replay.compare.tolerance import Earned
from zluda_trace.translate import ptx
from zluda_trace.translate.ptx.effects import leaves

Origin = int | str
"""The offset of a pointer in the parameter buffer, or the name of a variable."""
LOADED: Origin = "(loaded from memory)"

_MOVES = {"mov", "selp", "slct", "shfl", "prmt", "and", "or", "xor", "lop3", "movmatrix"}
_ADDRESS_MATH = {"mov", "selp", "cvta", "cvt", "add", "sub", "mad", "and", "or"}
_ON_CHIP = ("shared", "local", "param")
_CLOCKS = {"clock", "clock64", "clock_hi", "globaltimer", "globaltimer_lo", "globaltimer_hi"}


@dataclass(frozen=True)
class Store:
    origins: frozenset[Origin]
    declared: str
    computed: frozenset[str]
    """The types of the arithmetic that the value may come from. Empty for constants and copies."""


@dataclass(frozen=True)
class Traits:
    stores: tuple[Store, ...] = ()
    earned: Earned = field(default_factory=Earned)
    reads_clock: bool = False
    chases_pointers: bool = True
    """It may reach memory that no parameter points into."""

    @classmethod
    def of(cls, module: ptx.Module, kernel: ptx.Function) -> "Traits":
        reached = ptx.reach(module, kernel)
        flow = _Flow(kernel)
        for function in reached.functions:
            for instruction in function.body.instructions:
                flow.add(function, instruction)
        operands = leaves(operand for instruction in reached.instructions for operand in instruction.operands)
        reads_clock = any(isinstance(o, ptx.Special) and o.name in _CLOCKS for o in operands)
        stores, chases_pointers = flow.solve()
        return cls(stores, Earned.by(reached.instructions), reads_clock, chases_pointers)

    @property
    def hints(self) -> list[str]:
        return [
            *(["the kernel adds floats atomically"] if "float-atomic" in self.earned.kinds else []),
            *(["the kernel reads a clock"] if self.reads_clock else []),
        ]

    def stores_through(self, origins: Iterable[Origin]) -> list[Store]:
        return [store for store in self.stores if not store.origins.isdisjoint(origins)]


def dtype_of(stores: Iterable[Store]) -> str | None:
    """The type that these stores write. Where floats and integers mix it is the integer, the stricter."""
    stores = list(stores)
    types = {dtype for store in stores for dtype in _types_of(store)} or {store.declared for store in stores}
    if not types:
        return None
    if len(types) == 1:
        return types.pop()
    integers = types - FLOATS.keys() or {f"uint{8 * DTYPES[dtype].itemsize}" for dtype in types}
    return max(sorted(integers, reverse=True), key=lambda dtype: DTYPES[dtype].itemsize)


def _types_of(store: Store) -> set[str]:
    if store.declared in FLOATS:
        return {store.declared}
    size = DTYPES[store.declared].itemsize
    floats = {dtype for dtype in store.computed if dtype in FLOATS and DTYPES[dtype].itemsize <= size}
    if floats and floats == store.computed:
        return floats
    if any(dtype.startswith("int") for dtype in store.computed):
        return {f"int{8 * size}"}
    return {store.declared} if store.computed else set()


class _Graph:
    """Facts about nodes, and the edges along which they spread."""

    def __init__(self) -> None:
        self.facts: defaultdict[Hashable, set[Origin]] = defaultdict(set)
        self._edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)

    def link(self, sources: Iterable[Hashable], targets: list[Hashable]) -> None:
        for source in sources:
            self._edges[source] += targets

    def state(self, targets: Iterable[Hashable], fact: Origin) -> None:
        for target in targets:
            self.facts[target].add(fact)

    def spread(self) -> None:
        work = list(self.facts)
        while work:
            source = work.pop()
            for target in self._edges[source]:
                if not self.facts[source] <= self.facts[target]:
                    self.facts[target] |= self.facts[source]
                    work.append(target)


class _Flow:
    def __init__(self, kernel: ptx.Function) -> None:
        self._params = set() if kernel.body.problems else set(kernel.signature.params)
        self._kernel = kernel
        self._origins = _Graph()
        self._types = _Graph()
        self._stores: list[tuple[Hashable, str, list[Hashable]]] = []
        self._accessed: list[Hashable] = []

    def add(self, function: ptx.Function, instruction: ptx.Instruction) -> None:
        def nodes(operands: Iterable[ptx.Operand]) -> list[Hashable]:
            return [(function.name, r.key) for r in leaves(operands) if isinstance(r, ptx.Register)]

        opcode, operands = instruction.opcode, instruction.operands
        written = [r for r in ptx.writes(instruction) if r.type != "pred"]
        targets = nodes(written)
        sources = nodes(r for r in ptx.reads(instruction) if r.type != "pred")
        dtype = next((FROM_PTX[name] for name in instruction.types if name in FROM_PTX), None)
        address = next((operand for operand in operands if isinstance(operand, ptx.Address)), None)
        if dtype is None:
            return
        if address and opcode not in ("tex", "tld4"):
            values = nodes(operands[operands.index(address) + 1 :])
            self._add_access(function, instruction, address, dtype, targets, values)
            return
        if opcode in _ADDRESS_MATH:
            # In `mad`, only the addend can be a pointer.
            self._origins.link(nodes(operands[3:]) if opcode == "mad" else sources, targets)
            for operand in operands[1:]:
                if isinstance(operand, ptx.VariableRef):
                    self._origins.state(targets, operand.variable.name)
        if opcode in _MOVES and dtype not in FLOATS:
            self._types.link(nodes(operands[1:2]) if opcode == "shfl" else sources, targets)
        else:
            self._types.state(targets, dtype)

    def _add_access(
        self,
        function: ptx.Function,
        instruction: ptx.Instruction,
        address: ptx.Address,
        dtype: str,
        targets: list[Hashable],
        values: list[Hashable],
    ) -> None:
        space = next((s for s in _ON_CHIP for m in instruction.modifiers if m.startswith(s)), None)
        base = address.base
        if base in self._params and function is self._kernel:
            assert isinstance(base, ptx.Variable)
            for position, target in enumerate(targets if DTYPES[dtype].itemsize == 8 else ()):
                self._origins.state([target], base.offset + address.offset + 8 * position)
            return
        if dtype in FLOATS:
            self._types.state([*targets, *([space] if space and values else [])], dtype)
        elif space:
            self._types.link([space], targets)
            self._types.link(values, [space])
        if DTYPES[dtype].itemsize == 8 and dtype not in FLOATS:
            self._origins.state(targets, LOADED)
        if space:
            return
        node: Hashable = (function.name, base.key) if isinstance(base, ptx.Register) else base
        if isinstance(base, ptx.Variable):
            self._origins.state([node], base.name)
        self._accessed.append(node)
        if values:
            self._stores.append((node, dtype, values))

    def solve(self) -> tuple[tuple[Store, ...], bool]:
        self._origins.spread()
        self._types.spread()
        stores = {
            Store(
                frozenset(self._origins.facts[node] or {LOADED}),
                dtype,
                frozenset(str(fact) for value in values for fact in self._types.facts[value]),
            ): None
            for node, dtype, values in self._stores
        }
        return tuple(stores), any(
            LOADED in (self._origins.facts[node] or {LOADED}) for node in self._accessed
        )
