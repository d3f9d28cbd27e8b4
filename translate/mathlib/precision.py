"""How far two correct libraries may be apart.

A product, a convolution and a sparse product are all sums of k products, so `bilinear` serves them all. Its
error has up to four parts, each found for every element from that element's own terms:

- *Operands cut short*, as TF32 does. The textbook bound is so wide for long sums that it would pass wrong
  answers, so this is measured: we round the operands, and truncate them, and see how far the result moves.
- *Accumulation*: epsilon * (2 + sqrt(k)) times the size of the partial sums. From 32 bits up that size is
  bounded by the sum of the terms' magnitudes. For 16 bits that bound would swallow the result, so it is taken
  as the larger of the result and a few times the terms' root sum of squares.
- *Drift*: where the terms have one sign, roundings need not cancel. Tensor cores truncate, and equal terms
  round alike, so the error grows with k itself.
- *Partial sums kept in the output's type*, which cuBLAS allows itself when it splits a long sum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zluda_trace.translate.mathlib.dtypes import (
    BF16,
    F16,
    F32,
    F64,
    DType,
    Values,
    epsilon,
    is_integer,
    real_part,
    underflow,
)
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

Bilinear = Callable[[Values, Values], Values]

_KEPT_BITS = {"tf32": 10, "f16": 10, "bf16": 7}
_SHORTEST_SPLIT_SUM = 64
_PEAK = 4
"""How many times its terms' root sum of squares a partial sum may reach, though the whole sum is small."""
_MOST_DRIFT, _MOST_HALF_DRIFT = 1024, 16
"""In epsilons. Libraries sum in blocks, so drift stops growing."""


@dataclass(frozen=True)
class Precision:
    accumulator: DType
    shortened: str | None = None
    """`tf32`, `f16` or `bf16`, if single-precision operands may be cut to that."""
    partial_sums: DType | None = None
    """A narrower type that parts of a long sum may pass through."""
    slack: float = 1.0
    """For algorithms that transform their operands first (Gauss, Winograd, FFT), and so lose more."""

    @property
    def unit(self) -> float:
        """The relative error of one term, at worst."""
        return 2.0 ** -_KEPT_BITS[self.shortened] if self.shortened else epsilon(self.accumulator)


def bilinear(
    space: Workspace, function: Bilinear, a: Values, b: Values, length: Any, precision: Precision
) -> Estimate:
    """`function` gives sums of at most `length` products, each of an element of `a` and one of `b`.

    `length` is one number, or broadcasts to the sums.
    """
    values = function(a, b)
    if not space.judged or is_integer(precision.accumulator):
        return Estimate(values)
    finite = values
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        a, b = (np.where(np.isfinite(operand), operand, 0) for operand in (a, b))
        finite = function(a, b)
    shortened = precision.shortened if real_part(a.dtype) == F32 else None
    split = precision.partial_sums in (F16, BF16) and np.max(length) >= _SHORTEST_SPLIT_SUM
    spread = _root_sum_of_squares(function, a, b) if shortened or split or precision.accumulator == F16 else 0
    peak = np.minimum(_PEAK * spread, max(largest(finite), largest(spread)))
    typical = np.maximum(np.abs(finite), peak)

    magnitudes = function(np.abs(a), np.abs(b))
    error = _accumulation(np.abs(finite), magnitudes, typical, length, precision.accumulator)
    if shortened:
        cut = (
            (_shorten(a, shortened, nearest), _shorten(b, shortened, nearest)) for nearest in (True, False)
        )
        rounded, truncated = (np.abs(function(*operands) - finite) for operands in cut)
        error = error + np.maximum(rounded, truncated) + precision.unit * spread
    if split and precision.partial_sums is not None:
        error = error + epsilon(precision.partial_sums) * typical + _PEAK * underflow(precision.partial_sums)
    return Estimate(values, error * precision.slack)


def scale(space: Workspace, factor: Any, term: Estimate, precision: Precision) -> Estimate:
    if np.all(factor == 1):
        return term
    values = factor * term.values
    return Estimate(
        values, np.abs(factor) * term.error + _rounding(values, precision) if space.judged else 0.0
    )


def add(space: Workspace, one: Estimate, other: Estimate, precision: Precision) -> Estimate:
    values = one.values + other.values
    if not space.judged:
        return Estimate(values)
    rounding = _rounding(one.values, precision) + _rounding(other.values, precision)
    return Estimate(values, one.error + other.error + rounding)


def add_scaled(space: Workspace, term: Estimate, beta: Any, c: Operand, precision: Precision) -> Estimate:
    """`term + beta * c`. Where beta is zero c is not read, so it may hold anything."""
    if not np.any(beta):
        return term
    return add(space, term, scale(space, beta, Estimate(space.load(c)), precision), precision)


def store_blended(
    space: Workspace, alpha: Operand, term: Estimate, beta: Operand, c: Operand, precision: Precision
) -> None:
    """`c = alpha * term + beta * c`."""
    scaled = scale(space, space.load(alpha), term, precision)
    space.store(c, add_scaled(space, scaled, space.load(beta), c, precision))


def _accumulation(sizes: Values, magnitudes: Values, typical: Values, length: Any, dtype: DType) -> Any:
    """Of sums with these `sizes`, whose terms' magnitudes add up to `magnitudes`."""
    partial_sums, most = (typical, _MOST_HALF_DRIFT) if dtype == F16 else (magnitudes, _MOST_DRIFT)
    one_sided = sizes * np.divide(sizes, magnitudes, out=np.zeros_like(sizes), where=magnitudes > 0)
    steps = np.asarray(length, sizes.dtype)
    random = (2 + np.sqrt(steps)) * (epsilon(dtype) * partial_sums + 2 * underflow(dtype))
    return random + epsilon(dtype) * np.minimum(steps / 4, most) * one_sided


def _rounding(values: Any, precision: Precision) -> Any:
    return (2 if np.iscomplexobj(values) else 1) * epsilon(precision.accumulator) * np.abs(values)


def _root_sum_of_squares(function: Bilinear, a: Values, b: Values) -> Any:
    """In doubles, which hold the square of any narrower number."""
    return np.sqrt(function(*(np.square(np.abs(operand), dtype=F64) for operand in (a, b)))).astype(F32)


def _shorten(values: Values, to: str, nearest: bool) -> Values:
    if values.dtype.kind == "c":
        return np.asarray(_shorten(values.real, to, nearest) + 1j * _shorten(values.imag, to, nearest))
    if to == "f16" and nearest:
        return np.clip(values, -65504, 65504).astype(F16).astype(F32)
    dropped = 23 - _KEPT_BITS[to]
    bits = values.view(np.uint32) + np.uint32(nearest << (dropped - 1))
    return np.asarray(bits >> dropped << dropped).view(F32)
