"""How our GEMM finds an element from its two indices. Each way writes its PTX and packs its parameters."""

import struct
from abc import ABC, abstractmethod
from typing import NamedTuple

from zluda_trace.translate.mathlib.dtypes import DType
from zluda_trace.translate.mathlib.queued.product import Folding, Matrix

_STRIDED, _FOLDED = struct.Struct("<Q3q2Q"), struct.Struct("<QqI4x")
_BOUND, _DIGIT = struct.Struct("<iI"), struct.Struct("<4Ii4x")


class Layout(NamedTuple):
    """What a kernel's code has to know of an operand."""

    dtype: DType
    digits: int = 0
    """In each index, if it is folded."""
    bounds: int = 0

    @classmethod
    def of(cls, matrix: Matrix) -> "Layout":
        folding = matrix.folding
        return cls(matrix.dtype, len(folding.rows), len(folding.bounds)) if folding else cls(matrix.dtype)

    def addressing(self, name: str, slot: int) -> "Addressing":
        return (Folded if self.digits else Strided)(name, slot, self)


def pack(matrix: Matrix) -> bytes:
    size = matrix.dtype.itemsize
    batch_step = matrix.batch_step * (8 if matrix.in_table else size)
    if matrix.folding:
        return _pack_folded(matrix.address, batch_step, matrix.folding)
    steps = matrix.down * size, matrix.across * size, batch_step
    return _STRIDED.pack(matrix.address, *steps, matrix.in_table, matrix.past_entry)


def _pack_folded(address: int, batch_step: int, folding: Folding) -> bytes:
    """A number below 2^31 is divided by a product and a shift. Offsets may wrap where there is no element."""
    parts = [_FOLDED.pack(address, batch_step, folding.offset % 2**32)]
    parts += [_BOUND.pack(*bound) for bound in folding.bounds]
    for size, step, move in (*folding.rows, *folding.columns):
        shift = 31 + (max(size, 1) - 1).bit_length()
        parts.append(_DIGIT.pack(size, -(-(1 << shift) // max(size, 1)), shift, step % 2**32, move))
    return b"".join(parts)


class Addressing(ABC):
    """Its methods give statements. They may change `%p`, `%t`, `%wide` and `%offset`.

    An index is resolved once into a *part*. An address is made of one row's part and the column's.
    """

    def __init__(self, name: str, slot: int, layout: Layout) -> None:
        self.name, self.slot, self.layout = name, slot, layout

    @property
    @abstractmethod
    def param_bytes(self) -> int: ...

    @abstractmethod
    def begin(self) -> str:
        """Declares its registers, and finds the member `%batch`."""

    @abstractmethod
    def row(self, part: int, index: str) -> str: ...

    @abstractmethod
    def column(self, index: str) -> str: ...

    @abstractmethod
    def address(self, part: int, found: str = "") -> str:
        """Sets `%address`, which is always valid, and clears the predicate `found` if that is padding."""

    def _member(self, step_at: int) -> str:
        base = f"%{self.name}_base"
        return f"""
            .reg .b64 {base}; ld.param.u64 {base}, [given+{self.slot}];
            ld.param.u64 %offset, [given+{self.slot + step_at}];
            cvt.u64.u32 %wide, %batch; mad.lo.s64 {base}, %wide, %offset, {base};"""


class Strided(Addressing):
    param_bytes = _STRIDED.size

    def begin(self) -> str:
        name, at = self.name, self.slot
        return f"""{self._member(24)}
            .reg .b64 %{name}_down, %{name}_across, %{name}_row<8>, %{name}_column;
            ld.param.u64 %{name}_down, [given+{at + 8}]; ld.param.u64 %{name}_across, [given+{at + 16}];
            ld.param.u64 %wide, [given+{at + 32}]; setp.ne.u64 %p, %wide, 0;
            @%p ld.global.u64 %{name}_base, [%{name}_base];
            ld.param.u64 %wide, [given+{at + 40}]; add.s64 %{name}_base, %{name}_base, %wide;"""

    def row(self, part: int, index: str) -> str:
        name = self.name
        return f"cvt.u64.u32 %wide, {index}; mad.lo.s64 %{name}_row{part}, %wide, %{name}_down, %{name}_base;"

    def column(self, index: str) -> str:
        return f"cvt.u64.u32 %wide, {index}; mul.lo.s64 %{self.name}_column, %wide, %{self.name}_across;"

    def address(self, part: int, found: str = "") -> str:
        return f"add.s64 %address, %{self.name}_row{part}, %{self.name}_column;"


class Folded(Addressing):
    """A part is an offset, and a coordinate for each bound."""

    @property
    def param_bytes(self) -> int:
        return self._digit_at(2 * self.layout.digits) - self.slot

    def _bound_at(self, bound: int) -> int:
        return self.slot + _FOLDED.size + bound * _BOUND.size

    def _digit_at(self, digit: int) -> int:
        return self._bound_at(self.layout.bounds) + digit * _DIGIT.size

    def _part(self, part: int | str) -> list[str]:
        return [f"%{self.name}_{part}_{n}" for n in range(1 + self.layout.bounds)]

    def begin(self) -> str:
        registers = ", ".join(each for part in (*range(8), "column") for each in self._part(part))
        return f"{self._member(8)} .reg .b32 %{self.name}_rest, %{self.name}_digit, {registers};"

    def row(self, part: int, index: str) -> str:
        starts = self.slot + 16, *map(self._bound_at, range(self.layout.bounds))
        lines = (
            f"ld.param.u32 {each}, [given+{at}];" for each, at in zip(self._part(part), starts, strict=True)
        )
        return " ".join(lines) + self._add_digits(self._part(part), index, 0)

    def column(self, index: str) -> str:
        cleared = " ".join(f"mov.u32 {each}, 0;" for each in self._part("column"))
        return cleared + self._add_digits(self._part("column"), index, self.layout.digits)

    def _add_digits(self, part: list[str], index: str, first: int) -> str:
        rest, digit = f"%{self.name}_rest", f"%{self.name}_digit"
        text = f"mov.u32 {rest}, {index};"
        for n in range(self.layout.digits):
            at = self._digit_at(first + n)
            text += f"\nmov.u32 {digit}, {rest};"
            if n < self.layout.digits - 1:
                text += f"""
                    ld.param.u32 %t, [given+{at + 4}]; mul.wide.u32 %wide, {rest}, %t;
                    ld.param.u32 %t, [given+{at + 8}]; shr.u64 %wide, %wide, %t; cvt.u32.u64 {rest}, %wide;
                    ld.param.u32 %t, [given+{at}]; mul.lo.u32 %t, %t, {rest}; sub.u32 {digit}, {digit}, %t;"""
            text += f"ld.param.u32 %t, [given+{at + 12}]; mad.lo.u32 {part[0]}, {digit}, %t, {part[0]};"
            if 0 < n < len(part):
                text += f"ld.param.u32 %t, [given+{at + 16}]; mad.lo.u32 {part[n]}, {digit}, %t, {part[n]};"
        return text

    def address(self, part: int, found: str = "") -> str:
        (offset, *places), text = zip(self._part(part), self._part("column"), strict=True), ""
        total = f"%{self.name}_digit"
        for n, (first, second) in enumerate(places):
            text += f"add.u32 {total}, {first}, {second}; ld.param.u32 %t, [given+{self._bound_at(n) + 4}];"
            text += f"setp.lt.and.u32 {found}, {total}, %t, {found};\n"
        text += f"add.u32 {total}, {offset[0]}, {offset[1]};"
        if places:
            text += f"selp.u32 {total}, {total}, 0, {found};"
        return f"{text} mad.wide.u32 %address, {total}, {self.layout.dtype.itemsize}, %{self.name}_base;"
