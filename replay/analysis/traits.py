"""What a kernel's PTX says about its outputs: their types, their pointers and their tolerance.

A store's own type says little: compilers store floats as `b32` and zeros as `u32`. So two kinds of fact flow
through the registers until nothing changes: which parameter an address grew from, and what type of
arithmetic made a value. The analysis ignores control flow. `strides` adds where each store falls.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, addresses_of, has, leaves, spaces_of
from zluda_trace.common.ptx.syntax import TYPE_BITS
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, FROM_PTX
from zluda_trace.replay.analysis.strides import Strided, Strides
from zluda_trace.replay.analysis.tolerance import Earned

Origin = int | str
"""The offset of a pointer in the parameter buffer, or the name of a variable."""
LOADED: Origin = "(loaded from memory)"

_OPAQUE = "(no float's arithmetic or constant)"
_SMALLEST_NORMAL_BITS = 1 << 23
_MAP_ALIGNMENT = 64
_MOVES = {"mov", "selp", "slct", "shfl", "prmt", "and", "or", "xor", "lop3", "movmatrix"}
_ADDRESS_MATH = {"mov", "selp", "cvta", "cvt", "add", "sub", "mad", "and", "or"}
_ON_CHIP = ("shared", "local", "param")
_CLOCKS = {"clock", "clock64", "clock_hi", "globaltimer", "globaltimer_lo", "globaltimer_hi"}


@dataclass(frozen=True)
class Store:
    """Of one value: a vector is several."""

    origins: frozenset[Origin]
    declared: str
    computed: frozenset[str]
    """The types of the arithmetic that the value may come from. Empty for constants and copies."""
    size: int
    offset: int
    stride: int
    """It writes `size` bytes at `offset` from its pointer, plus any multiple of this."""
    opaque: bool
    """With no arithmetic behind it, it may still be an integer: a copy, an index or a small constant."""

    @property
    def dtype(self) -> str | None:
        return dtype_of([self])


@dataclass(frozen=True)
class Traits:
    stores: tuple[Store, ...] = ()
    earned: Earned = field(default_factory=Earned)
    reads_clock: bool = False
    chases_pointers: bool = True
    """It may reach memory that no parameter points into."""
    reads_only_arguments: bool = False
    """It follows no pointer from memory, and uses no variable, texture or surface."""

    @classmethod
    def of(cls, module: ptx.Module, kernel: ptx.Function) -> "Traits":
        reached = ptx.reach(module, kernel)
        flow = _Flow(kernel)
        for function in reached.functions:
            for instruction in function.body.instructions:
                flow.add(function, instruction)
        operands = leaves(operand for instruction in reached.instructions for operand in instruction.operands)
        reads_clock = any(isinstance(o, ptx.Special) and o.name in _CLOCKS for o in operands)
        stores, origins = flow.solve()
        only_arguments = all(isinstance(origin, int) for origin in origins) and not any(
            has(i, Effect.IMAGE) and has(i, Effect.LOAD) for i in reached.instructions
        )
        return cls(stores, Earned.by(reached.instructions), reads_clock, LOADED in origins, only_arguments)

    @property
    def hints(self) -> list[str]:
        return [
            *(["the kernel adds floats atomically"] if "float-atomic" in self.earned.kinds else []),
            *(["the kernel reads a clock"] if self.reads_clock else []),
        ]

    def stores_through(self, origins: Iterable[Origin]) -> list[Store]:
        return [store for store in self.stores if not store.origins.isdisjoint(origins)]

    def floats_among(self, stores: Sequence[Store]) -> set[str]:
        """The float types that these stores may write. If all are copies, any that the kernel stores."""
        sources = self.stores if all(store.opaque for store in stores) else stores
        return {dtype for store in sources for dtype in _types_of(store) if dtype in FLOATS}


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
        self._functions: dict[str, ptx.Function] = {}
        self._stores: defaultdict[str, list[tuple[Hashable, ptx.Instruction, ptx.Address]]] = defaultdict(
            list
        )
        self._accessed: list[Hashable] = []
        self._copied_to: list[tuple[Hashable, ptx.Instruction]] = []

    def add(self, function: ptx.Function, instruction: ptx.Instruction) -> None:
        def nodes(operands: Iterable[ptx.Operand]) -> list[Hashable]:
            return [(function.name, r.key) for r in leaves(operands) if isinstance(r, ptx.Register)]

        opcode, operands = instruction.opcode, instruction.operands
        written = [r for r in ptx.writes(instruction) if r.type != "pred"]
        targets = nodes(written)
        sources = nodes(r for r in ptx.reads(instruction) if r.type != "pred")
        dtype = next((FROM_PTX[name] for name in instruction.types if name in FROM_PTX), None)
        address = next(iter(addresses_of(instruction)), None)
        if opcode == "cp":
            self._add_copy(function, instruction)
        if dtype is None or opcode == "cp":
            return
        if address and not has(instruction, Effect.SAMPLE):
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
            if any(map(_is_opaque, operands[1:])):
                self._types.state(targets, _OPAQUE)
        else:
            self._types.state(targets, dtype)

    def _add_copy(self, function: ptx.Function, instruction: ptx.Instruction) -> None:
        places = zip(spaces_of(instruction.modifiers), addresses_of(instruction), strict=False)
        for number, (space, address) in enumerate(places):
            if space == "global" and has(instruction, Effect.LOAD):
                node = self._pointer(function, address)
                self._accessed.append((node, "a tensor map's pointer") if address.more else node)
                self._copied_to += [(node, instruction)] * (number == 0)

    def _pointer(self, function: ptx.Function, address: ptx.Address) -> Hashable:
        base = address.base
        if isinstance(base, ptx.Variable):
            self._origins.state([base], base.name)
        return (function.name, base.key) if isinstance(base, ptx.Register) else base

    def _copied(self, node: Hashable, instruction: ptx.Instruction) -> Store:
        """It writes what the kernel has put in shared memory, unless it names a type."""
        origins = self._origins.facts[node]
        if "tensor" in instruction.modifiers:
            holders = [param for param in self._params if param.name in origins]
            origins = {
                at
                for param in holders
                for at in range(param.offset, param.offset + param.size, _MAP_ALIGNMENT)
            }
        computed = frozenset(map(str, self._types.facts["shared"])) - {_OPAQUE}
        usual = "uint64" if "float64" in computed else "uint32"
        dtype = next((FROM_PTX[name] for name in instruction.types), usual)
        size = DTYPES[dtype].itemsize
        return Store(frozenset(origins or {LOADED}), dtype, computed, size, 0, size, False)

    def _add_access(
        self,
        function: ptx.Function,
        instruction: ptx.Instruction,
        address: ptx.Address,
        dtype: str,
        targets: list[Hashable],
        values: list[Hashable],
    ) -> None:
        space = next((s for s in _ON_CHIP if s in spaces_of(instruction.modifiers)), None)
        base = address.base
        if dtype not in FLOATS and (not space or base in self._params):
            self._types.state(targets, _OPAQUE)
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
        self._accessed.append(node := self._pointer(function, address))
        if values or has(instruction, Effect.STORE_OPERAND):
            self._functions[function.name] = function
            self._stores[function.name].append((node, instruction, address))

    def solve(self) -> tuple[tuple[Store, ...], set[Origin]]:
        """The stores, and what the addresses of all accesses grew from."""
        self._origins.spread()
        self._types.spread()
        stores = dict.fromkeys(self._copied(*copy) for copy in self._copied_to)
        for name, accesses in self._stores.items():
            strides = Strides(self._functions[name], (address for _, _, address in accesses))
            for node, instruction, address in accesses:
                origins = frozenset(self._origins.facts[node] or {LOADED})
                stores |= dict.fromkeys(self._parts(name, origins, instruction, address, strides))
        return tuple(stores), {
            origin for node in self._accessed for origin in self._origins.facts[node] or {LOADED}
        }

    def _parts(
        self,
        function: str,
        origins: frozenset[Origin],
        instruction: ptx.Instruction,
        address: ptx.Address,
        strides: Strides,
    ) -> Iterator[Store]:
        """One for each element of a vector, and for each of the values that are packed into an element."""

        def facts(operands: Iterable[ptx.Operand]) -> set[str]:
            found = {_OPAQUE for operand in operands if _is_opaque(operand)}
            for leaf in leaves(operands):
                if isinstance(leaf, ptx.Register):
                    found.update(map(str, self._types.facts[function, leaf.key]))
            return found

        def unpacked(values: list[ptx.Operand], dtype: str, size: int, place: Strided) -> Iterator[Store]:
            computed = frozenset((found := facts(values)) - {_OPAQUE})
            halves = _halves(values, strides) if dtype not in FLOATS else ()
            if halves and any(2 * FLOATS[name].itemsize <= size for name in computed & FLOATS.keys()):
                part = size // len(halves)
                for number, half in enumerate(halves):
                    yield from unpacked([half], f"uint{8 * part}", part, place.plus(Strided(number * part)))
            else:
                yield Store(origins, dtype, computed, size, *place, found == {_OPAQUE})

        name = next(name for name in instruction.types if name in FROM_PTX)
        dtype, size = FROM_PTX[name], TYPE_BITS[name] // 8
        values = list(instruction.operands[instruction.operands.index(address) + 1 :])
        if not has(instruction, Effect.STORE_OPERAND):
            yield Store(origins, dtype, frozenset(facts(values) - {_OPAQUE}), size, 0, size, False)
            return
        vector = values[0] if values else None
        lanes = [[item] for item in vector.items] if isinstance(vector, ptx.Vector) else [values]
        place, width = strides.of(address), max(1, size * len(lanes))
        if place.stride % width:
            place = Strided(0, width)  # An access is aligned to its width.
        for number, lane in enumerate(lanes):
            yield from unpacked(lane, dtype, size, place.plus(Strided(number * size)))


def _is_opaque(operand: ptx.Operand) -> bool:
    """An index, or a constant that as a float would be subnormal."""
    if isinstance(operand, ptx.Immediate):
        return operand.kind == "int" and 0 < abs(operand.value) < _SMALLEST_NORMAL_BITS
    return isinstance(operand, ptx.Special)


def _halves(values: list[ptx.Operand], strides: Strides) -> tuple[ptx.Operand, ...]:
    """The two or four values that `mov` packed into this one, if that is all that it can hold."""
    match values:
        case [ptx.Register(key=key)] if (
            len(made := strides.definitions[key]) == 1 and made[0].opcode == "mov"
        ):
            packed = made[0].operands[-1]
            if isinstance(packed, ptx.Vector) and len(packed.items) in (2, 4):
                return packed.items
    return ()
