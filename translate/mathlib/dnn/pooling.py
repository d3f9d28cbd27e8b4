"""Maximum and average pooling in any number of dimensions, and their gradients."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, contract
from zluda_trace.translate.mathlib.dnn.convolution import Shape, Window
from zluda_trace.translate.mathlib.dtypes import Values


@dataclass(frozen=True)
class Pooling:
    taps: Shape
    window: Window
    image: Shape
    output: Shape

    def patches(self, image: Values, padding: float = 0) -> Values:
        """For each element of the output, those that it is made from, along a last axis."""
        padded = np.pad(image, self._margins(), constant_values=padding)
        views = sliding_window_view(padded, self.taps, tuple(range(2, image.ndim)))
        steps = (
            slice(0, size * step, step)
            for size, step in zip(self.output[2:], self.window.stride, strict=True)
        )
        return views[:, :, *steps].reshape(*image.shape[:2], *self.output[2:], -1)

    def spread(self, dy: Bounded, shares: Values) -> Bounded:
        """Each element of the image gets its share of the gradient of each patch that it lies in."""

        def scatter(values: Values, weights: Values) -> Values:
            padded = np.pad(np.zeros(self.image, values.dtype), self._margins())
            for index, place in enumerate(np.ndindex(self.taps)):
                padded[self.window.patch(place, self.output)] += values * weights[..., index]
            return np.asarray(padded[self.window.inside(self.image)])

        return contract(scatter, dy, dy.exact(shares), prod(self.taps))

    def _margins(self) -> list[tuple[int, int]]:
        """A stride more at the end, since the output's size may be rounded up."""
        ends = zip(self.window.padding, self.window.stride, strict=True)
        return [(0, 0), (0, 0), *((pad, pad + step) for pad, step in ends)]


@dataclass(frozen=True)
class MaxPooling(Pooling):
    keeps_nans: bool

    def forward(self, x: Bounded) -> Bounded:
        return x.exact(self._candidates(x).max(-1))

    def backward(self, x: Bounded, dy: Bounded) -> Bounded:
        """The first of equal elements gets the gradient."""
        return self.spread(dy, self._candidates(x).argmax(-1)[..., None] == np.arange(prod(self.taps)))

    def _candidates(self, x: Bounded) -> Values:
        return self.patches(x.values if self.keeps_nans else np.fmax(x.values, -np.inf), -np.inf)


@dataclass(frozen=True)
class AveragePooling(Pooling):
    counts_padding: bool

    def forward(self, x: Bounded) -> Bounded:
        return x.moved(self.patches).sum((-1,))[..., 0] * self._share()[..., 0]

    def backward(self, x: None, dy: Bounded) -> Bounded:
        return self.spread(dy, self._share().repeat(prod(self.taps), -1))

    def _share(self) -> Values:
        counts = self.patches(np.ones((1, 1, *self.image[2:])), self.counts_padding).sum(-1, keepdims=True)
        return np.asarray(1 / np.maximum(counts, 1))
