"""How far two correct libraries may be apart.

A product, a convolution and a sparse product are all sums of k products, so `bilinear` serves them all. Its
error has up to three parts, each found from the operands themselves:

- *Operands cut short*, as TF32 does. The textbook bound is so wide for long sums that it would pass wrong
  answers, so this is measured: we round the operands, and truncate them, and see how far the result moves.
- *Accumulation*: epsilon * (2 + sqrt(k)) times the size of the partial sums. From 32 bits up that size is
  bounded by the sum of the terms' magnitudes. For 16 bits that bound would swallow the result, so it is taken
  as the larger of the result and the terms' root sum of squares.
- *Partial sums kept in the output's type*, which cuBLAS allows itself when it splits a long sum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, DType, Values, epsilon, is_integer, real_part
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

Bilinear = Callable[[Values, Values], Values]

_KEPT_BITS = {"tf32": 10, "f16": 10, "bf16": 7}
_SHORTEST_SPLIT_SUM = 64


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
    space: Workspace, function: Bilinear, a: Values, b: Values, length: int, precision: Precision
) -> Estimate:
    """`function` gives sums of at most `length` products, each of an element of `a` and one of `b`."""
    values = function(a, b)
    if not space.judged or is_integer(precision.accumulator):
        return Estimate(values)
    finite = values
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        a, b = (np.where(np.isfinite(operand), operand, 0) for operand in (a, b))
        finite = function(a, b)
    shortened = precision.shortened if real_part(a.dtype) == F32 else None
    split = precision.partial_sums in (F16, BF16) and length >= _SHORTEST_SPLIT_SUM
    spread = _root_sum_of_squares(function, a, b) if shortened or split or precision.accumulator == F16 else 0
    typical = np.maximum(np.abs(finite), spread)

    sums = typical if precision.accumulator == F16 else function(np.abs(a), np.abs(b))
    error = epsilon(precision.accumulator) * (2 + sqrt(length)) * sums
    if shortened:
        cut = (
            (_shorten(a, shortened, nearest), _shorten(b, shortened, nearest)) for nearest in (True, False)
        )
        rounded, truncated = (np.abs(function(*operands) - finite) for operands in cut)
        error = error + np.maximum(rounded, truncated) + precision.unit * spread
    if split and precision.partial_sums is not None:
        error = error + epsilon(precision.partial_sums) * typical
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


def _rounding(values: Any, precision: Precision) -> Any:
    return (2 if np.iscomplexobj(values) else 1) * epsilon(precision.accumulator) * np.abs(values)


def _root_sum_of_squares(function: Bilinear, a: Values, b: Values) -> Any:
    size_a, size_b = largest(a) or 1.0, largest(b) or 1.0
    return np.sqrt(function(np.abs(a / size_a) ** 2, np.abs(b / size_b) ** 2)) * size_a * size_b


def _shorten(values: Values, to: str, nearest: bool) -> Values:
    if values.dtype.kind == "c":
        return np.asarray(_shorten(values.real, to, nearest) + 1j * _shorten(values.imag, to, nearest))
    if to == "f16" and nearest:
        return np.clip(values, -65504, 65504).astype(F16).astype(F32)
    dropped = 23 - _KEPT_BITS[to]
    bits = values.view(np.uint32) + np.uint32(nearest << (dropped - 1))
    return np.asarray(bits >> dropped << dropped).view(F32)
