"""Our own GEMM: the PTX for each kind of product, from the frame in tiled.ptx, and its launch."""

import struct
from collections.abc import Iterator
from math import log2, pi, sqrt
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from zluda_trace.translate.device import MAX_GRID, Launch
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64, I8, I32, DType
from zluda_trace.translate.mathlib.fused import GELU_CUBIC, Activation
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand
from zluda_trace.translate.mathlib.queued.addressing import Addressing, Layout, pack
from zluda_trace.translate.mathlib.queued.product import Matrix, Product

KERNEL = "library_gemm"
_THREADS, _DEPTH, _SMALL_TILE, _LARGE_TILE = 256, 8, 64, 128
_PADDING = 4
"""Elements after each row of a shared tile, so that a column of it lies in different banks."""
_HEAD = struct.Struct("<6I8sQ8sQ")
"""m, n, k, whether a zero alpha skips the product, whether a and b run along k, and then alpha and beta, each
as a value and as an address."""
_ALONG_K_AT, _SCALARS_AT = 16, 24
_OPERANDS = ("a", "b", "c", "d", "bias", "saved")
_STORED = {F16: "b16", BF16: "b16", F32: "f32", F64: "f64", I8: "s8", I32: "s32"}
_REGISTERS = _STORED | {I8: "s32"}
_NARROWER = {F32: {F16, BF16, F32, I8}, F64: {F64}, I32: {I8, I32}}
"""For each type of sums: the types that can be loaded into it."""


class Variant(NamedTuple):
    """All that a kernel is compiled for."""

    tile: int
    sums: DType
    scalars: DType
    operands: tuple[Layout | None, ...]
    activation: Activation | None


def plan(product: Product, multiprocessors: int) -> tuple[Variant, Launch] | None:
    """None for the types that the kernel lacks."""
    p = product
    sums = F32 if p.precision.accumulator == F16 else p.precision.accumulator
    matrices = (p.a, p.b.transposed(), p.c, p.d, p.bias, p.auxiliary)
    types = {each.dtype for each in (*matrices, p.alpha, p.beta) if each}
    if not types <= _NARROWER.get(sums, set()) or I8 in {each.dtype for each in matrices[2:] if each}:
        return None
    if p.activation and sums != F32:
        return None

    def blocks(tile: int) -> int:
        return -(-p.m // tile) * -(-p.n // tile) * p.count

    is_large = sums != F64 and min(p.m, p.n) > _SMALL_TILE and blocks(_LARGE_TILE) >= multiprocessors
    tile = _LARGE_TILE if is_large and (p.k or p.d.folding) else _SMALL_TILE
    if blocks(tile) > MAX_GRID[0]:
        return None
    layouts = tuple(Layout.of(each) if each else None for each in matrices)
    along_k = (_runs_along_k(each) for each in matrices[:2] if each)
    scalars = (*_scalar(p.alpha, sums), *_scalar(p.beta, sums))
    params = _HEAD.pack(p.m, p.n, p.k, p.skipped_at_zero, *along_k, *scalars)
    params += b"".join(pack(each) for each in matrices if each)
    launch = Launch((blocks(tile), 1, 1), (_THREADS, 1, 1), params)
    return Variant(tile, sums, p.alpha.dtype, layouts, p.activation), launch


def _runs_along_k(matrix: Matrix) -> bool:
    return abs(matrix.across) < abs(matrix.down)


def _scalar(scalar: Operand, sums: DType) -> tuple[bytes, int]:
    if isinstance(scalar, Array):
        return b"", scalar.address
    assert isinstance(scalar, HostValue)
    return scalar.values.astype(sums).tobytes(), 0


def _single(value: float) -> str:
    return f"0f{np.float32(value).view(np.uint32):08X}"


class Source:
    """The parts that tiled.ptx leaves open. b is addressed as its transpose, so a and b are read alike."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._sum = variant, _STORED[variant.sums]
        self._side, self._fetched = variant.tile // 16, range(variant.tile // 32)
        self._row_bytes = (variant.tile + _PADDING) * variant.sums.itemsize
        self._zero = {F32: _single(0), F64: "0d" + 16 * "0", I32: "0"}[variant.sums]
        self._times, self._fma = (
            ("mul.lo.s32", "mad.lo.s32")
            if variant.sums == I32
            else (f"mul.rn.{self._sum}", f"fma.rn.{self._sum}")
        )
        self._types: dict[str, DType] = {}
        self._ways: dict[str, Addressing] = {}
        self._param_bytes = _HEAD.size
        for name, layout in zip(_OPERANDS, variant.operands, strict=True):
            if layout:
                self._types[name] = layout.dtype
                self._ways[name] = layout.addressing(name, self._param_bytes)
                self._param_bytes += self._ways[name].param_bytes
        self._results = [self._ways[name] for name in _OPERANDS[2:] if name in self._ways]

    def text(self) -> str:
        variant = self._variant
        parts = {
            "scalars": self._scalars(),
            "clear": (f"mov.{self._sum} %sum{n}, {self._zero};" for n in range(self._side**2)),
            "prepare": self._prepare(),
            "fetch": self._fetch(),
            "stage": self._stage(),
            "multiply": self._multiply(),
            "locate": self._locate(),
            "store": self._store(),
        }
        return Template(Path(__file__).with_suffix(".ptx").read_text(encoding="utf-8")).substitute(
            {name: "\n".join(statements) for name, statements in parts.items()},
            param_bytes=self._param_bytes,
            shared_bytes=4 * _DEPTH * self._row_bytes,
            tile=variant.tile,
            side=self._side,
            sums=self._side**2,
            sum=self._sum,
            sum_bytes=variant.sums.itemsize,
            zero=self._zero,
            differs="ne" if variant.sums == I32 else "neu",
        )

    def _widen(self, target: str, raw: str, dtype: DType) -> str:
        if dtype == BF16:
            return f"cvt.u32.u16 %t, {raw}; shl.b32 %t, %t, 16; mov.b32 {target}, %t;"
        if dtype == F16:
            return f"cvt.f32.f16 {target}, {raw};"
        if dtype == I8 and self._variant.sums == F32:
            return f"cvt.rn.f32.s32 {target}, {raw};"
        return f"mov.{self._sum} {target}, {raw};"

    def _load(self, target: str, dtype: DType) -> str:
        """From `%address`."""
        if dtype.itemsize == 2:
            return f"ld.global.b16 %half, [%address]; {self._widen(target, '%half', dtype)}"
        return f"ld.global.{self._sum} {target}, [%address];"

    def _write(self, name: str, row: int) -> Iterator[str]:
        yield self._ways[name].address(row)
        if narrow := {F16: "f16", BF16: "bf16"}.get(self._types[name]):
            yield f"cvt.rn.{narrow}.f32 %half, %value; st.global.b16 [%address], %half;"
        else:
            yield f"st.global.{self._sum} [%address], %value;"

    def _read(self, name: str, row: int) -> Iterator[str]:
        yield self._ways[name].address(row)
        yield self._load("%other", self._types[name])

    def _scalars(self) -> Iterator[str]:
        for name, at in (("alpha", _SCALARS_AT), ("beta", _SCALARS_AT + 16)):
            yield f"ld.param.{self._sum} %{name}, [given+{at}]; ld.param.u64 %address, [given+{at + 8}];"
            yield f"setp.eq.u64 %p, %address, 0; @%p bra HAS_{name};"
            yield f"{self._load(f'%{name}', self._variant.scalars)}\nHAS_{name}:"

    def _prepare(self) -> Iterator[str]:
        """A thread fetches elements of one k, 32 rows apart. Neighbours fetch what lies side by side."""
        for which, (name, corner, size) in enumerate((("a", "%top", "%m"), ("b", "%left", "%n"))):
            way = self._ways[name]
            yield f".reg .b32 %{name}_k, %{name}_write; .reg .pred %{name}_found<4>;"
            yield f".reg .{_REGISTERS[self._types[name]]} %{name}_raw<4>;"
            yield way.begin()
            yield f"ld.param.u32 %t, [given+{_ALONG_K_AT + 4 * which}]; setp.ne.u32 %p, %t, 0;"
            yield f"and.b32 %t, %thread, 7; shr.u32 %at, %thread, 5; selp.u32 %{name}_k, %t, %at, %p;"
            yield "shr.u32 %t, %thread, 3; and.b32 %at, %thread, 31; selp.u32 %at, %t, %at, %p;"
            yield f"mov.u32 %t, tiles; mad.lo.u32 %t, %{name}_k, {self._row_bytes}, %t;"
            yield f"mad.lo.u32 %{name}_write, %at, {self._variant.sums.itemsize}, %t;"
            yield f"add.u32 %at, %at, {corner};"
            for n in self._fetched:
                yield f"add.u32 %index, %at, {32 * n}; sub.u32 %t, {size}, 1; min.u32 %index, %index, %t;"
                yield way.row(n, "%index")

    def _fetch(self) -> Iterator[str]:
        for name in "ab":
            yield f"add.u32 %index, %start, %{name}_k;"
            yield from (f"setp.lt.u32 %{name}_found{n}, %index, %k;" for n in self._fetched)
            yield "sub.u32 %t, %k, 1; min.u32 %index, %index, %t;"
            yield self._ways[name].column("%index")
            for n in self._fetched:
                yield self._ways[name].address(n, f"%{name}_found{n}")
                yield f"ld.global.{_STORED[self._types[name]]} %{name}_raw{n}, [%address];"

    def _stage(self) -> Iterator[str]:
        for which, name in enumerate("ab"):
            yield f"add.u32 %at, %{name}_write, %buffer;"
            for n in self._fetched:
                offset = which * _DEPTH * self._row_bytes + 32 * n * self._variant.sums.itemsize
                yield self._widen("%value", f"%{name}_raw{n}", self._types[name])
                yield f"selp.{self._sum} %value, %value, {self._zero}, %{name}_found{n};"
                yield f"st.shared.{self._sum} [%at+{offset}], %value;"

    def _multiply(self) -> Iterator[str]:
        side, size = self._side, self._variant.sums.itemsize
        width = 16 // size
        for k in range(_DEPTH):
            for which, name in enumerate("ab"):
                yield f"add.u32 %at, %{name}_read, %buffer;"
                for first in range(0, side, width):
                    offset = (which * _DEPTH + k) * self._row_bytes + _place(first) * size
                    registers = ", ".join(f"%{name}{first + n}" for n in range(width))
                    yield f"ld.shared.v{width}.{self._sum} {{{registers}}}, [%at+{offset}];"
            for n in range(side**2):
                yield f"{self._fma} %sum{n}, %a{n % side}, %b{n // side}, %sum{n};"

    def _locate(self) -> Iterator[str]:
        for way in self._results:
            yield way.begin()
            for row in range(self._side):
                yield f"add.u32 %index, %row, {_place(row)}; {way.row(row, '%index')}"

    def _store(self) -> Iterator[str]:
        side = self._side
        yield from (way.column("%column") for way in self._results)
        for row in range(side):
            yield f"add.u32 %index, %row, {_place(row)}; setp.ge.u32 %p, %index, %m; @%p bra STORED;"
            yield f"{self._times} %value, %sum{row}, %alpha; @!%reads_c bra BLENDED{row};"
            yield from self._read("c", row)
            yield f"{self._fma} %value, %other, %beta, %value;\nBLENDED{row}:"
            if "bias" in self._ways:
                yield from self._read("bias", row)
                yield f"add.{self._sum} %value, %value, %other;"
            yield from self._activate(row)
            yield from self._write("d", row)
        yield "STORED:"
        yield from (f"mov.{self._sum} %sum{n}, %sum{n + side};" for n in range(side**2 - side))

    def _activate(self, row: int) -> Iterator[str]:
        one, slope = _single(1), sqrt(2 / pi)
        if self._variant.activation == "relu":
            yield f"setp.lt.f32 %p, %value, {self._zero}; selp.f32 %value, {self._zero}, %value, %p;"
        elif self._variant.activation == "gelu":
            if "saved" in self._ways:
                yield from self._write("saved", row)
            yield f"{_gelu_gate('%value')} mul.f32 %value, %value, %y;"
        elif self._variant.activation == "dgelu":
            yield from self._read("saved", row)
            yield _gelu_gate("%other")
            yield f"fma.rn.f32 %x, %x, {_single(6 * GELU_CUBIC * slope)}, {_single(2 * slope)};"
            yield f"mul.f32 %x, %x, %other; sub.f32 %other, {one}, %y; mul.f32 %other, %other, %y;"
            yield "fma.rn.f32 %x, %x, %other, %y; mul.f32 %value, %value, %x;"


def _place(index: int) -> int:
    """How far one of a thread's rows or columns is from its first."""
    return index // 4 * 64 + index % 4


def _gelu_gate(at: str) -> str:
    """Leaves its square in `%x`, and in `%y` the factor (1 + tanh(u)) / 2, which is 1 / (1 + exp(-2u))."""
    scale = -2 * sqrt(2 / pi) * log2(np.e)
    return f"""
        mul.f32 %x, {at}, {at}; fma.rn.f32 %y, %x, {_single(scale * GELU_CUBIC)}, {_single(scale)};
        mul.f32 %y, %y, {at}; ex2.approx.f32 %y, %y; add.f32 %y, %y, {_single(1)}; rcp.rn.f32 %y, %y;"""
