"""Loads and stores for a whole warp.

Where the address is affine (`passes/affine.py`), one scalar test shows that all 32 lanes fall inside one
mapping and are aligned, and the access is a plain vector load or store. For global memory the test is against
the access's *site*, which remembers the last mapping that it used. Everything else goes to the runtime: other
addresses, a site that misses, a warp at the edge of its buffer, and so every fault.

Local memory is interleaved by words, as on a GPU, so that one local address is one vector.
"""

from collections.abc import Callable, Sequence
from ctypes import sizeof
from dataclasses import dataclass
from typing import TYPE_CHECKING

from zluda_trace.translate import ptx
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import LIKELY, WARP, Value, bits, mangle
from zluda_trace.translate.passes import affine
from zluda_trace.translate.passes.affine import UNIFORM, Shape
from zluda_trace.translate.targets.cpu import abi, lanes
from zluda_trace.translate.targets.cpu.lanes import Affine, advance, permute, read, to_lanes, to_mask, write

if TYPE_CHECKING:
    from zluda_trace.translate.targets.cpu.target import CpuTarget

INVARIANT = ", !invariant.load !{}"
_FEW = 4
"""So many distinct addresses are loaded one by one."""
_SPARSEST = 4
"""A vector access may span this many times the bytes that its lanes use."""


@dataclass
class _Request:
    """An access in the form that the runtime takes: elements of 8 bytes at most, and of 4 or more if
    several."""

    space: str
    base: Value
    offset: int
    type: str
    count: int
    mask: Value
    site: int
    access: Access

    @property
    def element(self) -> int:
        return bits(self.type) // 8

    @property
    def size(self) -> int:
        return self.element * self.count

    @property
    def shape(self) -> Shape | None:
        return self.base.shape if isinstance(self.base, Affine) else UNIFORM if self.base.lanes == 1 else None


class Memory:
    def __init__(self, target: "CpuTarget") -> None:
        self.target = target
        self.sites: dict[tuple[str, str, bool], int] = {}

    def load(self, access: Access) -> list[Value]:
        request = self._request(access, writing=False)
        places = self._places(request)
        if places is None:
            values = self._slow_load(request, WARP)
        else:
            width = 1 if len(places) == 1 and request.space != "local" else WARP
            values = self._checked(
                request,
                places,
                lambda at: self._read(request, at, places),
                lambda: self._slow_load(request, width),
            )
        if access.where is not None:
            values = [access.where.select(value, 0) for value in values]
        return _regroup(values, bits(access.type))

    def store(self, access: Access, values: Sequence[Value]) -> None:
        request = self._request(access, writing=True)
        values = _regroup(values, bits(request.type))
        places = self._places(request)

        def slow() -> list[Value]:
            self._put_rows(values)
            self._call("store", request)
            return []

        if places is None or not self._can_write(request, places):
            slow()
        else:
            self._checked(
                request, places, lambda at: self._write(request, at, places, values), slow, writing=True
            )

    def atomic(self, access: Access, update: Update) -> Value:
        b, request = self.target.b, self._request(access, writing=True)
        native = abi.NATIVE_UPDATES.index(update.name) if update.name in abi.NATIVE_UPDATES else 0
        combine = "ptr null"
        if not native:

            def on_words(old: Value, operand: Value) -> Value:
                width = bits(access.type)
                return update.combine(old.resize(width), operand.resize(width)).resize(64)

            word = b.const("i64", 0)
            combine = f"ptr @{b.function(f'update.{update.name}.{access.type}', on_words, [word, word]).text}"
        self._put_rows(_regroup(update.operands, bits(request.type)))
        self._call("atomic", request, f"i32 {native}", combine)
        return b.join(self._rows(request))

    def _request(self, access: Access, writing: bool) -> _Request:
        target, base = self.target, access.base
        space = "global" if access.space == "const" else access.space
        key = target.flow.site_key or f"line {target.flow.line}"
        if isinstance(base, ptx.Variable):
            key, base = base.name, target.address_of(base)
        if base.constant is not None:
            base = Affine(base, affine.known(base.constant, 64))
        size = access.size
        element = min(bits(access.type) // 8, 8) if bits(access.type) >= 32 else min(size, 4)
        mask = target.flow.mask if access.where is None else target.flow.mask & to_mask(access.where)
        site = 0
        if space not in abi.WINDOWS:
            site = self.sites.setdefault((target.flow.routine.symbol, key, writing), len(self.sites))
        return _Request(space, base, access.offset, f"i{element * 8}", size // element, mask, site, access)

    def _places(self, request: _Request) -> list[int] | None:
        """The lanes' offsets, or one offset if they agree; None if the runtime must do the access."""
        shape = request.shape
        if shape is None or (request.space not in abi.WINDOWS and request.base.type != "i64"):
            return None
        if request.space == "generic" and self.target.generic_may_be_local and not shape.offsets:
            return None
        if not shape.offsets:
            return None if shape.wrap else [0]
        aligned = not any((offset - shape.offsets[0]) % request.size for offset in shape.offsets)
        near = max(shape.offsets) - min(shape.offsets) < 1 << 30
        return list(shape.offsets) if aligned and near and request.space != "local" else None

    # The test

    def _checked(
        self,
        request: _Request,
        places: list[int],
        fast: Callable[[Value], list[Value]],
        slow: Callable[[], list[Value]],
        writing: bool = False,
    ) -> list[Value]:
        """`fast` gets the host address of the lowest place, or for local memory the local address."""
        shape, low = request.shape or UNIFORM, min(places)
        span = max(places) - low + request.size
        base = request.base.base if isinstance(request.base, Affine) else request.base
        if request.space in abi.WINDOWS:
            address = (base.resize(32) + (request.offset + low)).resize(64)
            tests, locate = self._in_window(request, address, request.offset + low, span)
        else:
            address = base + (request.offset + low)
            tests, locate = self._in_site(request, address, span, writing)
        if (1 << shape.zeros | request.offset + low) & request.size - 1:
            tests.append((address & request.size - 1).eq(0))
        if writing and request.access.where is not None:
            tests.append(request.mask.ne(0))
        if writing and len(places) > 1 and not self._can_mask(request):
            tests.append(request.mask.eq(-1))
        if not tests:
            return fast(locate())
        passed = tests[0]
        for test in tests[1:]:
            passed &= test
        return self.target.b.either(passed, lambda: fast(locate()), slow, LIKELY)

    def _in_window(
        self, request: _Request, address: Value, offset: int, span: int
    ) -> tuple[list[Value], Callable[[], Value]]:
        target, space = self.target, request.space
        sure = {
            "shared": target.plan.shared_bytes,
            "local": target.frames.local_bytes,
            "param": target.param_bytes,
        }
        tests = []
        if offset < 0 or (request.shape or UNIFORM).top + offset + span > sure[space]:
            size = target.fixed("shared_size").resize(64) if space == "shared" else sure[space]
            tests.append((address + span).ule(size))
        if space == "local":
            return tests, lambda: address
        return tests, lambda: advance(target.pointer("params" if space == "param" else space), address)

    def _in_site(
        self, request: _Request, address: Value, span: int, writing: bool
    ) -> tuple[list[Value], Callable[[], Value]]:
        site = self._site(request)
        relative, size = address - read(site, "i64"), read(advance(site, abi.Site.size.offset), "i64")
        end = relative + span
        tests = [relative.ult(size), end.ule(size)]
        base = request.base
        if isinstance(base, Affine) and base.shape.wrap and base.room is not None:
            tests.append(base.room.uge(max(base.shape.wrap.offsets)))

        def locate() -> Value:
            host = read(advance(site, abi.Site.host.offset), "ptr")
            if writing:
                dirty = read(advance(site, abi.Site.dirty.offset), "ptr")
                for edge in [relative, end - 1] if span > 1 else [relative]:
                    write(advance(dirty, edge >> abi.PAGE_BITS), self.target.b.const("i8", 1))
            return advance(host, relative)

        return tests, locate

    def _site(self, request: _Request) -> Value:
        return advance(self.target.pointer("sites"), request.site * sizeof(abi.Site))

    # The fast way

    def _read(self, request: _Request, at: Value, places: list[int]) -> list[Value]:
        b, type, parts = self.target.b, request.type, range(request.count)
        if request.space == "local":
            return self._read_local(request, at)
        if request.access.order != "weak":
            b.do('fence syncscope("singlethread") seq_cst')
        if len(places) == 1:
            marks = INVARIANT if request.space == "param" else ""
            return [read(advance(at, n * request.element), type, 1, marks) for n in parts]
        indices = [(place - min(places)) // request.element for place in places]
        distinct, length = sorted(set(indices)), max(indices) + request.count
        if len(distinct) <= _FEW:
            order = [distinct.index(index) for index in indices]
            return [permute(self._collect(at, type, [i + n for i in distinct]), order) for n in parts]
        if length <= _SPARSEST * WARP * request.count:
            whole = read(at, type, length)
            return [permute(whole, [index + n for index in indices]) for n in parts]
        if runs := _runs(indices, request.count):
            return self._read_runs(request, at, runs)
        name, every = f"llvm.masked.gather.{mangle(type, WARP)}.v32p0", b.widen(b.const("i1", 1), WARP)
        pointers = [advance(at, b.vector("i32", [(i + n) * request.element for i in indices])) for n in parts]
        return [b.call(name, type, p, every, Value(b, type, "poison", WARP), lanes=WARP) for p in pointers]

    def _collect(self, at: Value, type: str, indices: list[int]) -> Value:
        b = self.target.b
        vector = Value(b, type, "poison", len(indices))
        for n, index in enumerate(indices):
            element = read(advance(at, index * bits(type) // 8), type)
            vector = b.emit(type, len(indices), f"insertelement {vector}, {element}, i32 {n}")
        return vector

    def _read_runs(self, request: _Request, at: Value, starts: list[int]) -> list[Value]:
        length = WARP // len(starts) * request.count
        runs = [read(advance(at, start * request.element), request.type, length) for start in starts]
        whole = lanes.concatenate(runs)
        return [permute(whole, range(n, whole.lanes, request.count)) for n in range(request.count)]

    def _can_mask(self, request: _Request) -> bool:
        """AVX2 has no masked store of bytes or halves."""
        return self.target.machine.avx512 or request.element >= 4

    def _can_write(self, request: _Request, places: list[int]) -> bool:
        if len(places) == 1:
            return True
        span = max(places) - min(places) + request.size
        if len(set(places)) < WARP or (request.space != "shared" and span > 1 << abi.PAGE_BITS):
            return False
        if not self._can_mask(request):
            return span == WARP * request.size
        return span <= _SPARSEST * WARP * request.size or (
            self.target.machine.avx512 and request.element >= 4
        )

    def _write(self, request: _Request, at: Value, places: list[int], values: Sequence[Value]) -> list[Value]:
        b = self.target.b
        if request.space == "local":
            self._write_local(request, at, values)
            return []
        if request.access.order != "weak":
            b.do('fence syncscope("singlethread") seq_cst')
        if len(places) == 1:
            winner = self._winner(request.mask) if any(value.lanes > 1 for value in values) else request.mask
            for n, value in enumerate(values):
                write(advance(at, n * request.element), lanes.at_lane(value, winner))
            return []
        indices = [(place - min(places)) // request.element for place in places]
        values, active = [b.widen(value, WARP) for value in values], to_lanes(request.mask)
        length = max(indices) + request.count
        if length > _SPARSEST * WARP * request.count:
            for n, value in enumerate(values):
                pointers = advance(at, b.vector("i32", [(index + n) * request.element for index in indices]))
                b.call(
                    f"llvm.masked.scatter.{mangle(request.type, WARP)}.v32p0", "void", value, pointers, active
                )
            return []
        sources = {index + n: (n, lane) for lane, index in enumerate(indices) for n in range(request.count)}
        laid_out = [sources.get(position, (0, WARP)) for position in range(length + -length % 16)]
        whole = permute(lanes.concatenate(values), [n * WARP + lane % WARP for n, lane in laid_out])
        write(at, whole, permute(active, [lane for _, lane in laid_out]) if self._can_mask(request) else None)
        return []

    def _winner(self, mask: Value) -> Value:
        """The lane whose value stays when all write to one place."""
        b = self.target.b
        first, last = (
            b.intrinsic("cttz", mask, extra="i1 false"),
            b.intrinsic("ctlz", mask, extra="i1 false") ^ 31,
        )
        return self.target.fixed("reversed").ne(0).select(last, first) & 31

    def _local_words(self, request: _Request, address: Value) -> list[Value]:
        first = advance(self.target.pointer("local"), (address >> 2) * (4 * WARP))
        return [advance(first, n * 4 * WARP) for n in range((request.size + 3) // 4)]

    def _read_local(self, request: _Request, address: Value) -> list[Value]:
        words = [read(pointer, "i32", WARP) for pointer in self._local_words(request, address)]
        if request.size < 4:
            return [(words[0] >> (address & 3) * 8).resize(request.size * 8)]
        return _regroup(words, bits(request.type))

    def _write_local(self, request: _Request, address: Value, values: Sequence[Value]) -> None:
        b, pointers = self.target.b, self._local_words(request, address)
        if request.size < 4:
            shift = (address.resize(32) & 3) * 8
            kept = read(pointers[0], "i32", WARP) & ~((1 << request.size * 8) - 1 << shift)
            values = [kept | values[0].resize(32) << shift]
        alone = not (self.target.flow.others_may_wait or self.target.splits) and request.access.where is None
        for pointer, word in zip(pointers, _regroup(values, 32), strict=True):
            write(pointer, b.widen(word, WARP), None if alone else to_lanes(request.mask))

    # The runtime's way

    def _call(self, name: str, request: _Request, *more: str) -> None:
        target, base = self.target, request.base
        addresses = base.spread() if isinstance(base, Affine) else base
        addresses = addresses.resize(32 if request.space in abi.WINDOWS else 64)
        write(target.pointer("scratch"), target.b.widen(addresses, WARP))
        how = f"i32 {abi.describe(request.space, request.element, request.count)}"
        target.runtime(name, "void", request.mask, how, self._site(request), f"i64 {request.offset}", *more)

    def _slow_load(self, request: _Request, width: int) -> list[Value]:
        self._call("load", request)
        rows = self._rows(request)
        return rows if width == WARP else [lanes.first_active(row, request.mask) for row in rows]

    def row(self, number: int = 0, element: int = 4) -> Value:
        return advance(self.target.pointer("scratch"), abi.Scratch.data.offset + number * WARP * element)

    def _rows(self, request: _Request) -> list[Value]:
        return [read(self.row(n, request.element), request.type, WARP) for n in range(request.count)]

    def _put_rows(self, values: Sequence[Value]) -> None:
        for n, value in enumerate(values):
            write(self.row(n, value.bits // 8), self.target.b.widen(value, WARP))


def _regroup(values: Sequence[Value], width: int) -> list[Value]:
    """The same bits in integers of another width."""
    own = values[0].bits
    if own >= width:
        return [part for value in values for part in value.split(width)]
    return [values[0].b.join(values[n : n + width // own]) for n in range(0, len(values), width // own)]


def _runs(indices: list[int], count: int) -> list[int] | None:
    """Where each run starts, if the lanes form a few equal runs of consecutive elements."""
    for length in (16, 8, 4):
        if all(
            index == indices[lane - lane % length] + lane % length * count
            for lane, index in enumerate(indices)
        ):
            return indices[::length]
    return None
