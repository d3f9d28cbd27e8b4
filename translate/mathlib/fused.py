"""cuBLASLt's matrix product, with the scales, bias, activation and side outputs that it fuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi, sqrt
from typing import Any, Literal

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F32, Values, epsilon
from zluda_trace.translate.mathlib.matrices import product
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision, add, add_scaled, bilinear, scale
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

Activation = Literal["relu", "gelu", "drelu", "dgelu"]

GELU_CUBIC = 0.044715
_TANH_ERROR = 2.0**-10
"""The kernels use the GPU's approximate tanh."""
_STEEPEST_GELU = 1.13


@dataclass(frozen=True)
class FusedProduct:
    """`d = d_scale * activation(prod(alphas) * a @ b + prod(betas) * c + bias)`."""

    alphas: Sequence[Operand]
    a: Operand
    b: Operand
    betas: Sequence[Operand]
    c: Operand
    d: Operand
    precision: Precision
    bias: Operand | None = None
    activation: Activation | None = None
    auxiliary: Operand | None = None
    """The activation's input: written by `gelu`, read by `dgelu`. For the ReLUs, a bit an element."""
    gradient: Operand | None = None
    """A column that gets the bias gradient: the sums of the rows of a or d, or of the columns of b."""
    gradient_of: Literal["a", "b", "d"] = "d"
    d_scale: Operand | None = None
    d_maximum: Operand | None = None
    """Gets the greatest magnitude in d, before `d_scale`."""
    skipped_at_zero: bool = True
    """As in a `Term`."""

    @property
    def operands(self) -> list[Operand]:
        optional = self.bias, self.auxiliary, self.gradient, self.d_scale, self.d_maximum
        return [*self.alphas, self.a, self.b, *self.betas, self.c, self.d, *filter(None, optional)]


def fused_product(space: Workspace, job: FusedProduct) -> None:
    if not job.d.size:
        return
    precision = job.precision
    result = product(space, _factor(space, job.alphas), job.a, job.b, precision, job.skipped_at_zero)
    result = add_scaled(space, result, _factor(space, job.betas), job.c, precision)
    if job.bias is not None:
        result = add(space, result, Estimate(space.load(job.bias)), precision)
    result = Estimate(np.broadcast_to(result.values, job.d.shape), result.error)
    if job.activation:
        result = _ACTIVATIONS[job.activation](space, result, job.auxiliary)
    if job.gradient is not None:
        space.store(job.gradient, _bias_gradient(space, job, result))
    if job.d_maximum is not None:
        sizes = np.abs(result.values)
        contending = np.where(sizes + result.error >= sizes.max(), result.error, 0)
        space.store(job.d_maximum, Estimate(sizes.max(), largest(contending)))
    if job.d_scale is not None:
        result = scale(space, space.load(job.d_scale), result, precision)
    space.store(job.d, result)


def _factor(space: Workspace, factors: Sequence[Operand]) -> Any:
    whole: Any = 1
    for factor in factors:
        whole = whole * space.load(factor)
    return whole


def _bias_gradient(space: Workspace, job: FusedProduct, result: Estimate) -> Estimate:
    if job.gradient_of == "d":
        terms, error = result.values, result.error + epsilon(job.d.dtype) * np.abs(result.values)
    else:
        terms, error = space.load(job.a) if job.gradient_of == "a" else space.load(job.b).mT, 0.0
    length = terms.shape[-1]
    sums = bilinear(space, np.matmul, terms, np.ones((length, 1), terms.dtype), length, job.precision)
    return Estimate(sums.values, sums.error + sqrt(length) * largest(np.atleast_1d(error), (-1,)))


def _relu(space: Workspace, x: Estimate, mask: Operand | None) -> Estimate:
    if mask is not None:
        undecided = np.abs(x.values) < x.error
        bits = (np.packbits(which, axis=-2, bitorder="little") for which in (x.values >= 0, undecided))
        space.store_mask(mask, *bits)
    error = np.clip(x.values + x.error, 0, x.error) if space.judged else 0.0
    return Estimate(np.maximum(x.values, 0), error)


def _drelu(space: Workspace, x: Estimate, mask: Operand | None) -> Estimate:
    assert mask is not None
    passed = np.unpackbits(space.raw(mask), axis=-2, count=x.values.shape[-2], bitorder="little")
    return Estimate(np.where(passed, x.values, 0), np.where(passed, x.error, 0))


def _gelu(space: Workspace, x: Estimate, saved: Operand | None) -> Estimate:
    values = 0.5 * x.values * (1 + _tanh(x.values))
    if saved is not None:
        space.store(saved, x)
    return Estimate(
        values, _STEEPEST_GELU * x.error + _TANH_ERROR * np.abs(x.values) if space.judged else 0.0
    )


def _dgelu(space: Workspace, x: Estimate, saved: Operand | None) -> Estimate:
    assert saved is not None
    at = space.load(saved)
    tanh = _tanh(at)
    steepness = sqrt(2 / pi) * at * (1 + 3 * GELU_CUBIC * at * at)
    values = x.values * 0.5 * (1 + tanh + (1 - tanh * tanh) * steepness)
    if not space.judged:
        return Estimate(values)
    slope_error = _TANH_ERROR * (1 + np.minimum(np.abs(steepness), 8)) + epsilon(F32)
    return Estimate(values, _STEEPEST_GELU * x.error + slope_error * np.abs(x.values))


def _tanh(x: Values) -> Values:
    return np.asarray(np.tanh(sqrt(2 / pi) * x * (1 + GELU_CUBIC * x * x)))


_ACTIVATIONS = {"relu": _relu, "drelu": _drelu, "gelu": _gelu, "dgelu": _dgelu}
