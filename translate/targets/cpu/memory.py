"""Loads and stores for a whole warp.

Where the address is affine (`passes/affine.py`), one scalar test shows that all 32 lanes fall inside one
mapping and are aligned, and the access is a plain vector load or store. For global memory the test is against
the access's *site*, which remembers the last mapping that it used. Other addresses are tested against a guess
(`passes/speculation.py`). Everything else goes to the runtime: a wrong guess, a site that misses, a warp at
the edge of its buffer, and so every fault.

Local memory is interleaved by words, as on a GPU, so that one local address is one vector.
"""

from collections.abc import Callable, Sequence
from ctypes import sizeof
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import LIKELY, WARP, Builder, Value, bits, regroup
from zluda_trace.translate.passes import affine
from zluda_trace.translate.passes.affine import UNIFORM, Shape
from zluda_trace.translate.targets.cpu import abi, lanes, patterns
from zluda_trace.translate.targets.cpu.flow import WarpFlow
from zluda_trace.translate.targets.cpu.lanes import (
    INVARIANT,
    Affine,
    SpeculatedAddress,
    advance,
    read,
    to_lanes,
    to_mask,
    write,
)

_LINE = 64


@dataclass
class Request:
    """An access in the form that the runtime takes: elements of 8 bytes at most, and of 4 or more if
    several."""

    space: str
    base: Value
    type: str
    count: int
    mask: Value
    site: int
    writing: bool
    access: Access

    @property
    def element(self) -> int:
        return bits(self.type) // 8

    @property
    def size(self) -> int:
        return self.element * self.count

    @property
    def address_bits(self) -> int:
        return 32 if self.space in abi.WINDOWS else 64


class Part(NamedTuple):
    """Consecutive lanes that are tested and accessed together: usually the whole warp."""

    first: int
    offset: int
    """From their base to the lowest of their places."""
    indices: list[int]
    """As `patterns.py` takes them. A warp that agrees on the address has just one."""


@dataclass
class Tables:
    """What the functions of one kernel share."""

    sites: dict[tuple[str, str, bool], int] = field(default_factory=dict)
    slow_paths: dict[object, str] = field(default_factory=dict)


class Memory:
    """The accesses of one function."""

    def __init__(self, flow: WarpFlow, tables: Tables) -> None:
        self.flow, self.b, self.kernel = flow, flow.b, flow.kernel
        self.sites, self._slow_paths = tables.sites, tables.slow_paths

    def load(self, access: Access) -> list[Value]:
        request = self._request(access, writing=False)
        parts = self._parts(request)

        proven = not isinstance(request.base, SpeculatedAddress)
        width = 1 if parts and len(parts[0].indices) == 1 and proven and request.space != "local" else WARP

        def fast(places: list[Value]) -> list[Value]:
            return [value.b.widen(value, width) for value in self._read(request, parts, places)]

        def slow() -> list[Value]:
            self._call("load", request, rare=bool(parts))
            if width == WARP:
                return self._rows(request)
            at = (lanes.first_lane(request.mask) * request.element).resize(64)
            rows = (self.row(n, request.element) for n in range(request.count))
            return [read(advance(row, at), request.type) for row in rows]

        values = self._checked(request, parts, fast, slow)
        if access.where is not None:
            values = [access.where.select(value, 0) for value in values]
        return regroup(values, bits(access.type))

    def store(self, access: Access, values: Sequence[Value]) -> None:
        request = self._request(access, writing=True)
        values = regroup(values, bits(request.type))
        parts = self._parts(request)
        if not all(self._can_write(request, part.indices) for part in parts):
            parts = []

        def slow() -> list[Value]:
            self._put_rows(values)
            self._call("store", request, rare=bool(parts))
            return []

        self._checked(request, parts, lambda at: self._write(request, parts, at, values), slow)

    def atomic(self, access: Access, update: Update) -> Value:
        b, request = self.b, self._request(access, writing=True)
        native = abi.NATIVE_UPDATES.index(update.name) if update.name in abi.NATIVE_UPDATES else 0
        combine = "ptr null"
        if not native:

            def on_words(old: Value, operand: Value) -> Value:
                width = bits(access.type)
                return update.combine(old.resize(width), operand.resize(width)).resize(64)

            word = b.const("i64", 0)
            combine = f"ptr @{b.function(f'update.{update.name}.{access.type}', on_words, [word, word]).text}"
        self._put_rows(regroup(update.operands, bits(request.type)))
        self._call("atomic", request, f"i32 {native}", combine)
        return b.join(self._rows(request))

    def _request(self, access: Access, writing: bool) -> Request:
        base = access.base
        space = "global" if access.space == "const" else access.space
        key = self.flow.site_key or f"line {self.flow.line}"
        if isinstance(base, ptx.Variable):
            key, base = base.name, self.flow.target.address_of(base)
        if base.lanes == 1 and not isinstance(base, Affine):
            base = Affine(base, UNIFORM if base.constant is None else affine.known(base.constant, 64))
        element = min(bits(access.type) // 8, 8) if bits(access.type) >= 32 else min(access.size, 4)
        if _is_indivisible(access):
            element = min(access.size, 8)
        mask = self.flow.mask if access.where is None else self.flow.mask & to_mask(access.where)
        site = 0
        if space not in abi.WINDOWS:
            site = self.sites.setdefault((self.flow.routine.symbol, key, writing), len(self.sites))
        return Request(space, base, f"i{element * 8}", access.size // element, mask, site, writing, access)

    def _parts(self, request: Request) -> list[Part]:
        """Empty if the runtime must do the access."""
        base, layout = request.base, self.kernel.layout
        if not isinstance(base, Affine) or (request.space not in abi.WINDOWS and base.type != "i64"):
            return []
        if _is_indivisible(request.access) or (self.kernel.quick and request.space not in ("param", "local")):
            return []
        if base.shape.uniform:
            is_per_lane = request.space == "generic" and "local" in self.flow.target.plan.generic_spaces
            return [] if is_per_lane else [Part(0, request.access.offset, [0])]
        if request.space == "local":
            return []
        widths = (WARP // layout.rows,) if base.shape.rows else (WARP, 16, 8)
        parts = _split_warp(base.shape.offsets or (0,) * WARP, request.element, request.count, widths)
        return [part._replace(offset=part.offset + request.access.offset) for part in parts]

    # The test

    def _checked(
        self,
        request: Request,
        parts: list[Part],
        fast: Callable[[list[Value]], list[Value]],
        slow: Callable[[], list[Value]],
    ) -> list[Value]:
        """`fast` gets the host address of each part, or for local memory the local address."""
        if not parts:
            return slow()
        assert isinstance(request.base, Affine)
        base, shape, b = request.base, request.base.shape, self.b
        tests = [base.holds] if isinstance(base, SpeculatedAddress) else []
        locators = []
        for part in parts:
            own = lanes.at_lane(base.base, b.const("i32", part.first * base.lanes // WARP))
            span = max(part.indices) * request.element + request.size
            if request.space in abi.WINDOWS:
                address = (own.resize(32) + part.offset).resize(64)
                locators.append(self._in_window(request, address, span, _upper_bound(shape, part), tests))
            else:
                address = own + part.offset
                locators.append(self._in_site(request, address, span, tests))
            if (1 << shape.zeros | part.offset) & request.size - 1:
                tests.append((address & request.size - 1).eq(0))
        if shape.wrap and base.headroom is not None and request.space not in abi.WINDOWS:
            tests.append(~b.any(base.headroom.ult(max(shape.wrap.offsets))))
        if request.writing and request.access.where is not None:
            tests.append(request.mask.ne(0))
        if request.writing and not shape.uniform and not self._can_mask(request):
            tests.append(request.mask.eq(-1))

        def go() -> list[Value]:
            if request.access.order != "weak":
                b.do('fence syncscope("singlethread") seq_cst')
            places = [locate() for locate in locators]
            for part, at in zip(parts, places, strict=True):
                self._prefetch(request, part, at)
            return fast(places)

        return b.either(reduce(Value.__and__, tests), go, slow, LIKELY) if tests else go()

    def _in_window(
        self, request: Request, address: Value, span: int, most: int, tests: list[Value]
    ) -> Callable[[], Value]:
        """`address` is known to be no more than `most`, which may spare the test."""
        plan, space = self.flow.target.plan, request.space
        sizes = {
            "shared": plan.shared_bytes,
            "local": self.flow.frames.local_bytes,
            "param": plan.kernel.signature.param_bytes,
        }
        if most + span > sizes[space]:
            size = self.flow.fixed("shared_size").resize(64) if space == "shared" else sizes[space]
            tests.append((address + span).ule(size))
        if space == "local":
            return lambda: address
        return lambda: advance(self.flow.pointer("params" if space == "param" else space), address)

    def _in_site(
        self, request: Request, address: Value, span: int, tests: list[Value]
    ) -> Callable[[], Value]:
        site = self._site(request)
        relative, size = address - read(site, "i64"), read(advance(site, abi.Site.size.offset), "i64")
        last = relative + (span - 1)
        tests.append(self.b.intrinsic("umax", relative, last).ult(size))

        def locate() -> Value:
            host = read(advance(site, abi.Site.host.offset), "ptr")
            if request.writing:
                dirty = read(advance(site, abi.Site.dirty.offset), "ptr")
                for edge in (relative, last):
                    write(advance(dirty, edge >> abi.PAGE_BITS), self.b.const("i8", 1))
            return advance(host, relative)

        return locate

    def _prefetch(self, request: Request, part: Part, at: Value) -> None:
        """What the same lanes will want two blocks on. The processor does not see a stream in so short
        runs."""
        block, size = self.kernel.block, len(part.indices) * request.size
        in_line = part.indices == list(range(0, len(part.indices) * request.count, request.count))
        if block and request.space not in abi.WINDOWS and in_line and request.size < size <= 2 * _LINE:
            for line in range(0, size, _LINE):
                ahead = advance(at, max(2 * block[0] * request.size, 2 * _LINE) + line)
                at.b.call("llvm.prefetch.p0", "void", ahead, "i32 0", "i32 3", "i32 1")

    def _site(self, request: Request) -> Value:
        return advance(self.flow.pointer("sites"), request.site * sizeof(abi.Site))

    # The fast path

    def _read(self, request: Request, parts: list[Part], places: list[Value]) -> list[Value]:
        if request.space == "local":
            words = [read(pointer, "i32", WARP) for pointer in self._local_words(request, places[0])]
            if request.size < 4:
                return [(words[0] >> (places[0] & 3) * 8).resize(request.size * 8)]
            return regroup(words, bits(request.type))
        if len(parts[0].indices) == 1:
            marks = INVARIANT if request.space == "param" else ""
            return [
                read(advance(places[0], n * request.element), request.type, 1, marks)
                for n in range(request.count)
            ]
        loaded = [
            patterns.load(at, request.type, request.count, p.indices)
            for p, at in zip(parts, places, strict=True)
        ]
        return [lanes.concatenate(vectors) for vectors in zip(*loaded, strict=True)]

    def _can_mask(self, request: Request) -> bool:
        """AVX2 has no masked store of bytes or halves."""
        return self.kernel.machine.avx512 or request.element >= 4

    def _can_write(self, request: Request, indices: list[int]) -> bool:
        if len(indices) == 1:
            return True
        length = max(indices) + request.count
        within_two_pages = request.space == "shared" or length * request.element <= 1 << abi.PAGE_BITS
        if len(set(indices)) < len(indices) or not within_two_pages:
            return False
        if not self._can_mask(request):
            return length == len(indices) * request.count
        return patterns.is_compact(indices, request.count) or (
            self.kernel.machine.avx512 and request.element >= 4
        )

    def _write(
        self, request: Request, parts: list[Part], places: list[Value], values: Sequence[Value]
    ) -> list[Value]:
        b, width = self.b, len(parts[0].indices)
        if request.space == "local":
            self._write_local(request, places[0], values)
        elif width == 1:
            lane = (
                self._storing_lane(request.mask) if any(value.lanes > 1 for value in values) else request.mask
            )
            for n, value in enumerate(values):
                write(advance(places[0], n * request.element), lanes.at_lane(value, lane))
        else:
            pieces = [lanes.pieces(b.widen(value, WARP), width) for value in values]

            def store(masked: bool) -> list[Value]:
                masks = lanes.pieces(to_lanes(request.mask), width) if masked else [None] * len(parts)
                for n, part in reversed(list(enumerate(parts))):
                    patterns.store(places[n], [piece[n] for piece in pieces], part.indices, masks[n])
                return []

            dense = all(max(p.indices) + request.count == width * request.count for p in parts)
            if self._can_mask(request) and dense and not self.kernel.machine.avx512:
                # AMD's processors take some 40 cycles over each masked store of AVX2.
                b.either(request.mask.eq(-1), lambda: store(False), lambda: store(True), LIKELY)
            else:
                store(self._can_mask(request))
        return []

    def _storing_lane(self, mask: Value) -> Value:
        """The lane whose value stays when all write to one place."""
        first, last = (mask.b.intrinsic(name, mask, extra="i1 false") for name in ("cttz", "ctlz"))
        return self.flow.fixed("reversed").ne(0).select(last ^ 31, first) & 31

    def _local_words(self, request: Request, address: Value) -> list[Value]:
        first = advance(self.flow.pointer("local"), (address >> 2) * (4 * WARP))
        return [advance(first, n * 4 * WARP) for n in range((request.size + 3) // 4)]

    def _write_local(self, request: Request, address: Value, values: Sequence[Value]) -> None:
        b, pointers = self.b, self._local_words(request, address)
        if request.size < 4:
            shift = (address.resize(32) & 3) * 8
            kept = read(pointers[0], "i32", WARP) & ~((1 << request.size * 8) - 1 << shift)
            values = [kept | values[0].resize(32) << shift]
        alone = not (self.flow.others_may_wait or self.kernel.splits) and request.access.where is None
        for pointer, word in zip(pointers, regroup(values, 32), strict=True):
            write(pointer, b.widen(word, WARP), None if alone else to_lanes(request.mask))

    # The slow path, through the runtime

    def _call(self, name: str, request: Request, *more: str, rare: bool = False) -> None:
        base = request.base
        if (
            (rare or (self.kernel.quick and not more))
            and isinstance(base, Affine)
            and not isinstance(base, SpeculatedAddress)
        ):
            scalars = [base.base, *([] if base.headroom is None else [base.headroom])]
            arguments = ["ptr %warp", f"i32 {self.flow.line}", *self._arguments(request), *scalars]
            symbol = self._slow_path(name, base.shape, scalars, request.address_bits)
            self.b.do(f"call preserve_mostcc void @{symbol}({', '.join(map(str, arguments))})")
        else:
            self._call_with_addresses(name, request, *more)

    def _call_with_addresses(self, name: str, request: Request, *more: str) -> None:
        """It may be in a branch, so the expanded address is not kept for other uses."""
        addresses = request.base.expand() if isinstance(request.base, Affine) else request.base
        write(self.flow.pointer("scratch"), self.b.widen(addresses.resize(request.address_bits), WARP))
        self.flow.runtime(name, "void", *self._arguments(request), *more)

    def _arguments(self, request: Request) -> list[Value | str]:
        paired = request.count > 1 and _is_indivisible(request.access)
        unread = request.access.unread * bits(request.access.type) // 8
        how = abi.describe(request.space, request.element, request.count, paired, unread)
        return [request.mask, f"i32 {how}", self._site(request), f"i64 {request.access.offset}"]

    def _slow_path(self, name: str, shape: Shape, scalars: list[Value], width: int) -> str:
        """A function that expands an affine address and calls the runtime, so that each use stays small."""
        key = (name, shape.offsets, shape.wrap, shape.rows, width, *(value.llvm_type for value in scalars))
        if key not in self._slow_paths:
            unit, symbol = self.b.unit, f"slow_path{len(self._slow_paths)}"
            b = Builder(unit)
            passed = ["ptr %warp", "i32 %line", "i32 %mask", "i32 %how", "ptr %site", "i64 %offset"]
            params = [Value(b, value.type, f"%a{n}", value.lanes) for n, value in enumerate(scalars)]
            addresses = Affine(params[0], shape, *params[1:]).expand().resize(width)
            scratch = read(advance(Value(b, "ptr", "%warp"), abi.Warp.scratch.offset), "ptr")
            write(scratch, b.widen(addresses, WARP))
            b.call(f"warp_{name}", "void", *passed, attributes="nounwind")
            b.do("ret void")
            header = f"internal preserve_mostcc void @{symbol}({', '.join([*passed, *map(str, params)])})"
            unit.add(symbol, b.define(f"{header} nounwind noinline cold {unit.attributes}"))
            self._slow_paths[key] = symbol
        return self._slow_paths[key]

    def row(self, number: int = 0, element: int = 4) -> Value:
        return advance(self.flow.pointer("scratch"), abi.Scratch.data.offset + number * WARP * element)

    def _rows(self, request: Request) -> list[Value]:
        return [read(self.row(n, request.element), request.type, WARP) for n in range(request.count)]

    def _put_rows(self, values: Sequence[Value]) -> None:
        for n, value in enumerate(values):
            write(self.row(n, value.bits // 8), self.b.widen(value, WARP))


def _is_indivisible(access: Access) -> bool:
    """Another core may be watching, and LLVM would feel free to move its parts one at a time."""
    has_parts = access.count > 1 or access.size > 4
    return has_parts and access.order != "weak" and access.space in ("generic", "global")


@lru_cache(maxsize=1024)
def _split_warp(offsets: tuple[int, ...], element: int, count: int, widths: tuple[int, ...]) -> list[Part]:
    """Into parts of the first width at which each is compact, or else of the first."""
    if (
        any((offset - offsets[0]) % (element * count) for offset in offsets)
        or max(offsets) - min(offsets) >> 30
    ):
        return []

    def part(first: int, width: int) -> Part:
        low = min(group := offsets[first : first + width])
        return Part(first, low, [(offset - low) // element for offset in group])

    choices = [[part(first, width) for first in range(0, WARP, width)] for width in widths]
    return next((c for c in choices if all(patterns.is_compact(p.indices, count) for p in c)), choices[0])


def _upper_bound(shape: Shape, part: Part) -> int:
    """A bound on a part's address in a window."""
    return (
        shape.top + part.offset
        if part.offset >= 0 or (shape.exact and shape.top >= -part.offset)
        else 1 << 32
    )
