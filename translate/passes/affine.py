"""Integers that differ across a warp only by offsets that are known when the kernel is compiled.

Such a value is one scalar, its *base*, plus a constant for each lane. Addresses nearly always are, once the
block's shape is known, and then their arithmetic is scalar and their accesses are plain vector loads. A value
on which all lanes agree is the case of no offsets.

In a block that is 8 or 16 threads wide a warp holds several rows, and `y * width + x` has no constant offsets
if the width is a parameter. Such a value has one base for each row.

Each function here gives the shape of an instruction's result, or None for a value with no such shape. In
every case the result's base is the same instruction applied to its operands' bases, so nothing here says
again what an instruction means. The description is exact, never a guess that is checked later.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Offsets = tuple[int, ...]
"""Empty when all are zero."""


class Wrap(NamedTuple):
    """Widening 32 bits to 64 is not linear where some lanes overflow and others do not.

    So a widened value has a second scalar, its *headroom*: how far the narrow base was from overflowing. A
    lane whose narrow offset is more than that is off by `error`.
    """

    offsets: Offsets
    error: int


class Shape(NamedTuple):
    offsets: Offsets = ()
    top: int = (1 << 64) - 1
    """The base, unsigned, is no more than this."""
    zeros: int = 0
    """So many of the base's low bits are zero."""
    exact: bool = False
    """The base is `top`."""
    wrap: Wrap | None = None
    rows: bool = False
    """There is a base for each row. The functions below ignore this: any operand passes it on."""

    @property
    def flat(self) -> bool:
        return not self.offsets and not self.wrap

    @property
    def uniform(self) -> bool:
        return self.flat and not self.rows

    @property
    def constant(self) -> int | None:
        return self.top if self.exact and self.uniform else None

    @property
    def separable(self) -> bool:
        """The base and the offsets have no bit in common."""
        fits = not self.offsets or (min(self.offsets) >= 0 and max(self.offsets) >> self.zeros == 0)
        return fits and not self.wrap


UNIFORM = Shape()


def known(value: int, width: int) -> Shape:
    value &= (1 << width) - 1
    return Shape((), value, trailing_zeros(value), True)


def trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else 64


def of_rows(rows: Sequence[Sequence[int]]) -> Shape | None:
    """The shape of a value that is `rows[n]` in warp n. The last warp may be short."""
    bases = [row[0] for row in rows]
    offsets = [value - bases[0] for value in rows[0]]
    if any([value - row[0] for value in row] != offsets[: len(row)] for row in rows):
        return None
    step = offsets[1] if len(offsets) > 1 else 0
    is_line = offsets == [step * lane for lane in range(len(offsets))]
    offsets += [step * lane if is_line else 0 for lane in range(len(offsets), 32)]
    return Shape(_tidy(offsets, 32), max(bases), min(map(trailing_zeros, bases)), len(set(bases)) == 1)


def join(old: Shape | None, new: Shape | None) -> Shape | None:
    """What holds of a register that may have either. A bound that has to grow is dropped."""
    if old is None or new is None or old.offsets != new.offsets:
        return None
    if old.wrap and new.wrap and old.wrap != new.wrap:
        return None
    top = old.top if new.top <= old.top else UNIFORM.top
    exact = old.exact and new.exact and old.top == new.top
    return Shape(
        old.offsets, top, min(old.zeros, new.zeros), exact, old.wrap or new.wrap, old.rows or new.rows
    )


def row_offsets(shape: Shape, rows: int) -> Offsets:
    """One for each row, if the offsets differ only from row to row; else none."""
    width = 32 // rows
    same = all(offset == shape.offsets[lane - lane % width] for lane, offset in enumerate(shape.offsets))
    return shape.offsets[::width] if same and not shape.wrap else ()


def by_rows(shape: Shape, rows: int) -> Shape:
    """The same value, with its `row_offsets` moved into the bases."""
    offsets = row_offsets(shape, rows)
    return Shape(zeros=min(shape.zeros, *map(trailing_zeros, offsets)), rows=True) if offsets else shape


def _tidy(offsets: Sequence[int], width: int) -> Offsets:
    half = 1 << width - 1
    if offsets and not -half <= min(offsets) <= max(offsets) < half:
        offsets = [(offset + half) % (2 * half) - half for offset in offsets]
    return tuple(offsets) if any(offsets) else ()


def _result(
    offsets: Sequence[int], top: int, zeros: int, exact: bool, wrap: Wrap | None, width: int
) -> Shape:
    if wrap and wrap.error % (1 << width) == 0:
        wrap = None
    if exact or top >> zeros == 0:
        top = top if exact else 0
        return known(top, width)._replace(offsets=_tidy(offsets, width), wrap=wrap)
    top = min(top, (1 << width) - 1)
    return Shape(_tidy(offsets, width), top >> zeros << zeros, min(zeros, 64), False, wrap)


def add(a: Shape, b: Shape, width: int) -> Shape | None:
    if a.wrap and b.wrap:
        return None
    offsets: Sequence[int] = a.offsets or b.offsets
    if a.offsets and b.offsets:
        offsets = [x + y for x, y in zip(a.offsets, b.offsets, strict=True)]
    return _result(
        offsets, a.top + b.top, min(a.zeros, b.zeros), a.exact and b.exact, a.wrap or b.wrap, width
    )


def subtract(a: Shape, b: Shape, width: int) -> Shape | None:
    negative = multiply(b, known(-1, width), width)
    return negative and add(a, negative, width)


def multiply(a: Shape, b: Shape, width: int) -> Shape | None:
    if not b.flat or (a.constant is not None and b.constant is None):
        a, b = b, a
    if b.constant is None and not (a.flat and b.flat):
        return None
    wrap = a.wrap and Wrap(a.wrap.offsets, a.wrap.error * b.top % (1 << width))
    offsets = [offset * b.top for offset in a.offsets]
    return _result(offsets, a.top * b.top, a.zeros + b.zeros, a.exact and b.exact, wrap, width)


def shift_left(a: Shape, amount: Shape, width: int) -> Shape | None:
    if amount.constant is None or amount.constant >= width:
        return None
    return multiply(a, known(1 << amount.constant, width), width)


def shift_right(a: Shape, amount: Shape, width: int, signed: bool) -> Shape | None:
    by = amount.constant
    if by is None or by >= width or not a.separable:
        return None
    may_be_negative = signed and a.top >> width - 1 != 0
    top = UNIFORM.top if may_be_negative else min(a.top, (1 << width) - 1) >> by
    offsets = [offset >> by for offset in a.offsets]
    return _result(offsets, top, max(a.zeros - by, 0), a.exact and not may_be_negative, None, width)


def bit_and(a: Shape, b: Shape, width: int) -> Shape | None:
    if b.constant is None:
        a, b = b, a
    if b.constant is None or not a.separable:
        return None
    top = a.top & b.top if a.exact else min(a.top, b.top)
    return _result([offset & b.top for offset in a.offsets], top, max(a.zeros, b.zeros), a.exact, None, width)


def bit_or(a: Shape, b: Shape, width: int) -> Shape | None:
    """Compilers write a sum so when its terms have no bit in common."""
    for low, high in ((a, b), (b, a)):
        if low.wrap or high.wrap or min(low.offsets, default=0) < 0:
            continue
        step = min([high.zeros, *map(trailing_zeros, high.offsets)])
        if (low.top + max(low.offsets, default=0)) >> step == 0:
            return add(a, b, width)
    return None


def resize(a: Shape, source: int, width: int, signed: bool) -> Shape | None:
    if width <= source:
        return _result(a.offsets, a.top, a.zeros, a.exact, a.wrap, width)
    limit = (1 << source - signed) - 1
    top = min(a.top, (1 << source) - 1)
    wrap = None
    if not a.separable and (min(a.offsets) < 0 or top + max(a.offsets) > limit):
        if source != 32 or min(a.offsets) < 0:
            return None
        wrap = Wrap(a.offsets, -(1 << 32) % (1 << 64))
    fits = top <= limit
    return _result(a.offsets, top if fits else UNIFORM.top, a.zeros, a.exact and fits, wrap, width)


BINARY: dict[str, Callable[[Shape, Shape, int], Shape | None]] = {
    "add": add,
    "sub": subtract,
    "shl": shift_left,
    "and": bit_and,
    "or": bit_or,
}
