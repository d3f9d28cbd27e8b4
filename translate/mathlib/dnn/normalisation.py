"""Batch, layer, instance and RMS normalisation, which differ only in their axes; and local response."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zluda_trace.translate.mathlib.dnn.bounded import Axes, Bounded
from zluda_trace.translate.mathlib.dnn.pointwise import divide, power, reduced_axes, rsqrt
from zluda_trace.translate.mathlib.dtypes import epsilon


class Statistics(NamedTuple):
    mean: Bounded
    variance: Bounded
    size: int

    @classmethod
    def of(cls, x: Bounded, axes: Axes) -> "Statistics":
        """The bound allows for a variance that is found as the mean square less the square of the mean."""
        mean = x.mean(axes)
        centred = x - mean
        variance = (centred * centred).mean(axes)
        cancelled = variance.widened(lambda: 4 * epsilon(x.values.dtype) * mean.values**2)
        return cls(mean, cancelled, x.count(axes))

    @classmethod
    def uncentred(cls, x: Bounded, axes: Axes) -> "Statistics":
        return cls(x.exact(0), (x * x).mean(axes), x.count(axes))

    def inverse_deviation(self, offset: Bounded | float) -> Bounded:
        return rsqrt(self.variance + offset)

    def running(
        self, mean: Bounded | None, variance: Bounded | None, factor: Bounded
    ) -> tuple[Bounded | None, Bounded | None]:
        """The running mean and the running unbiased variance, moved towards these by `factor`."""
        unbiased = self.variance * (self.size / max(self.size - 1, 1))
        return (
            mean and mean * (1 - factor) + self.mean * factor,
            variance and variance * (1 - factor) + unbiased * factor,
        )


def normalise(x: Bounded, mean: Bounded, inverse: Bounded, scale: Bounded, bias: Bounded | None) -> Bounded:
    """The bound allows for a library that multiplies x and the mean by the scale before it subtracts."""
    centred = (x - mean).widened(lambda: 2 * epsilon(x.values.dtype) * abs(mean.values))
    scaled = centred * (inverse * scale)
    return scaled + bias if bias else scaled


def gradients(
    x: Bounded, dy: Bounded, mean: Bounded | None, inverse: Bounded, scale: Bounded
) -> tuple[Bounded, Bounded, Bounded]:
    """Of x, the scale and the bias. RMS normalisation has no `mean`."""
    axes, shared = reduced_axes(x.shape, inverse.shape), reduced_axes(x.shape, scale.shape)
    normal, scaled = normalise(x, mean or x.exact(0), inverse, x.exact(1), None), dy * scale
    dx = scaled - normal * (scaled * normal).mean(axes)
    if mean:
        dx = dx - scaled.mean(axes)
    return dx * inverse, (dy * normal).sum(shared), dy.sum(shared)


class LocalResponse(NamedTuple):
    """`y = x / (k + alpha * m) ** beta`, where m is the mean square of `width` channels around x."""

    width: int
    alpha: float
    beta: float
    k: float

    def forward(self, x: Bounded) -> Bounded:
        return x * power(self._base(x), x.exact(-self.beta))

    def backward(self, x: Bounded, dy: Bounded) -> Bounded:
        base = self._base(x)
        direct = dy * power(base, x.exact(-self.beta))
        shared = self._mean(divide(direct * x, base), self.width // 2)
        return direct - x * shared * (2 * self.alpha * self.beta)

    def _base(self, x: Bounded) -> Bounded:
        return self._mean(x * x, (self.width - 1) // 2) * self.alpha + self.k

    def _mean(self, x: Bounded, behind: int) -> Bounded:
        margins = [(behind, self.width - 1 - behind) if axis == 1 else (0, 0) for axis in range(len(x.shape))]
        return x.moved(lambda values: sliding_window_view(np.pad(values, margins), self.width, 1)).mean(
            (-1,)
        )[..., 0]
