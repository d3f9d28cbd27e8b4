"""Arithmetic that carries a bound for each element along, so a layer is written once, as its formula.

Each operation passes its operands' bounds on, and adds its own rounding. None of that is done unless the
workspace is `judged`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F64, DType, Values, epsilon, working
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Bilinear, Precision, bilinear, store_blended
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

Axes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Bounded:
    space: Workspace
    values: Values
    error: Any = 0.0
    """It broadcasts to the shape of `values`."""

    __array_ufunc__ = None

    @classmethod
    def load(cls, space: Workspace, operand: Operand) -> "Bounded":
        return cls(space, space.load(operand))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.values, self.error)

    def exact(self, other: Any) -> "Bounded":
        """A number or an array, in this one's type."""
        return (
            other if isinstance(other, Bounded) else Bounded(self.space, np.asarray(other, self.values.dtype))
        )

    def widened(self, more: Callable[[], Any]) -> "Bounded":
        """`more` is called only if bounds are wanted. An infinity or a NaN has no bound."""
        if not self.space.judged:
            return self
        return Bounded(self.space, self.values, np.where(np.isfinite(self.values), self.error + more(), 0))

    def rounded(self, dtype: DType) -> "Bounded":
        """A library may keep it in a narrower type."""
        if dtype.itemsize >= self.values.itemsize:
            return self
        return self.widened(lambda: epsilon(dtype) / 2 * np.abs(self.values))

    def moved(self, function: Callable[[Values], Values]) -> "Bounded":
        """`function` moves, repeats or drops elements, or adds zeros."""
        return joined(lambda parts: function(parts[0]), [self])

    def __getitem__(self, index: Any) -> "Bounded":
        return self.moved(lambda values: values[index])

    def __neg__(self) -> "Bounded":
        return Bounded(self.space, -self.values, self.error)

    def __add__(self, other: Any) -> "Bounded":
        b = self.exact(other)
        return self._result(self.values + b.values, lambda: self.error + b.error)

    def __sub__(self, other: Any) -> "Bounded":
        return self + -self.exact(other)

    def __rsub__(self, other: Any) -> "Bounded":
        return -self + self.exact(other)

    def __mul__(self, other: Any) -> "Bounded":
        b = self.exact(other)
        return self._result(
            self.values * b.values,
            lambda: self.error * (np.abs(b.values) + b.error) + np.abs(self.values) * b.error,
        )

    __radd__, __rmul__ = __add__, __mul__

    def sum(self, axes: Axes) -> "Bounded":
        """The axes are kept, with a length of 1."""

        def total(values: Values, one: Values) -> Values:
            return np.asarray(one * values.sum(axes, F64, keepdims=True), values.dtype)

        return contract(total, self, self.exact([1]), self.count(axes))

    def mean(self, axes: Axes) -> "Bounded":
        return self.sum(axes) * (1 / self.count(axes))

    def max(self, axes: Axes) -> "Bounded":
        most = self.values.max(axes, keepdims=True)
        return Bounded(self.space, most).widened(
            lambda: (self.values + self.error).max(axes, keepdims=True) - most
        )

    def count(self, axes: Axes) -> int:
        return prod(self.shape[axis] for axis in axes)

    def _result(self, values: Values, passed_on: Callable[[], Any]) -> "Bounded":
        return Bounded(self.space, values).widened(
            lambda: passed_on() + epsilon(values.dtype) * np.abs(values)
        )


def joined(function: Callable[[list[Values]], Values], parts: Sequence[Bounded]) -> Bounded:
    """`function` puts the parts' elements together, as `np.stack` does, and changes none."""
    space, values = parts[0].space, function([part.values for part in parts])
    if not any(np.any(part.error) for part in parts):
        return Bounded(space, values)
    return Bounded(space, values, function([np.broadcast_to(part.error, part.shape) for part in parts]))


def where(condition: Values, one: Bounded, other: Any) -> Bounded:
    return joined(lambda parts: np.where(condition, parts[0], parts[1]), [one, one.exact(other)])


@dataclass(frozen=True)
class Function:
    """A function of each element. Its bound is how far it moves when each operand moves by its own bound,
    so a step or a comparison may go either way where an operand is that near to it."""

    formula: Callable[..., Any]
    relative: float = 1
    """Its own error, in epsilons of the result."""
    absolute: Callable[..., Any] | None = None
    """More error, in epsilons, from the same operands."""

    def __call__(self, *operands: Bounded) -> Bounded:
        dtype = operands[0].values.dtype
        values = np.asarray(self.formula(*(operand.values for operand in operands)), dtype)
        return Bounded(operands[0].space, values).widened(lambda: self._error(values, operands))

    def _error(self, values: Values, operands: Sequence[Bounded]) -> Any:
        centre = [operand.values.astype(F64) for operand in operands]
        own = self.relative * np.abs(values) + (self.absolute(*centre) if self.absolute else 0)
        error, middle = epsilon(values.dtype) * own, np.asarray(self.formula(*centre), F64)
        for index, operand in enumerate(operands):
            if np.any(operand.error):
                ends = (centre[index] - operand.error, centre[index] + operand.error)
                low, high = (self.formula(*centre[:index], end, *centre[index + 1 :]) for end in ends)
                error = error + np.fmax(np.fmax(np.abs(low - middle), np.abs(high - middle)), 0)
        return error.astype(values.dtype)


def contract(
    function: Bilinear,
    a: Bounded,
    b: Bounded,
    length: Any,
    precision: Precision | None = None,
    independent: bool = False,
) -> Bounded:
    """Sums of products, as in `bilinear`. If the terms' errors are `independent`, they add up as squares."""
    sums = bilinear(a.space, function, a.values, b.values, length, precision or Precision(a.values.dtype))
    power = 2 if independent else 1

    def sizes(values: Any, like: Bounded) -> Values:
        finite = np.where(np.isfinite(values), np.abs(values), 0)
        return np.broadcast_to(finite.astype(F64) ** power, like.shape)

    def passed_on() -> Any:
        error: Any = 0.0
        if np.any(a.error):
            error = error + function(sizes(a.error, a), sizes(b.values, b))
        if np.any(b.error):
            error = error + function(sizes(a.values, a), sizes(b.error, b))
        return np.asarray(error ** (1 / power), sums.values.dtype)

    return Bounded(a.space, *sums).widened(passed_on)


class Blend(NamedTuple):
    """A result that is stored as `alpha * result + beta * operand`."""

    operand: Operand
    alpha: Operand
    beta: Operand


def store(target: Operand | Blend, result: Bounded) -> None:
    if isinstance(target, Blend):
        operand, alpha, beta = target
        store_blended(result.space, alpha, result.estimate, beta, operand, Precision(working(operand.dtype)))
    else:
        result.space.store(target, result.estimate)


def evaluate(
    space: Workspace,
    layer: Callable[..., Bounded | Sequence[Bounded | None]],
    inputs: Sequence[Operand | None],
    outputs: Sequence[Operand | Blend | None],
) -> None:
    """Store what `layer` gives for the inputs. An input or an output that the caller left out is None."""
    results = layer(*(operand and Bounded.load(space, operand) for operand in inputs))
    if isinstance(results, Bounded):
        results = [results]
    else:  # One may be a view of the memory that another is stored in.
        results = [result and Bounded(space, result.values.copy(), result.error) for result in results]
    for target, result in zip(outputs, results, strict=True):
        if target is not None and result is not None:
            store(target, result)
