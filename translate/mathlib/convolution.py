"""Grouped, strided and dilated convolution in any number of dimensions, and its two gradients.

Images are (batch, channel, *space) and filters (output channel, input channel of the group, *taps). Each pass
is one matrix product for each tap of the filter, over the slice of the padded image that the tap reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from zluda_trace.translate.mathlib.dtypes import Values, working
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision, bilinear, store_blended
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

Shape = tuple[int, ...]
Target = Literal["output", "input", "filter"]


@dataclass(frozen=True)
class Window:
    padding: Shape
    stride: Shape
    dilation: Shape
    flipped: bool = False
    """A true convolution, as against a cross-correlation."""
    groups: int = 1

    def output_shape(self, image: Shape, filters: Shape) -> Shape:
        axes = zip(image[2:], filters[2:], self.padding, self.stride, self.dilation, strict=True)
        sizes = ((size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, pad, step, gap in axes)
        return (image[0], filters[0], *sizes)


@dataclass(frozen=True)
class _Passes:
    window: Window
    image: Shape
    filters: Shape
    output: Shape

    def forward(self, x: Values, w: Values) -> Values:
        padded = self._pad(x)
        y = self._grouped(np.zeros(self.output, x.dtype))
        for tap, patch in self._taps():
            y += self._by_group(w[tap]) @ self._grouped(padded[patch])
        return y.reshape(self.output)

    def backward_input(self, dy: Values, w: Values) -> Values:
        padded, grouped = self._pad(np.zeros(self.image, dy.dtype)), self._grouped(dy)
        for tap, patch in self._taps():
            padded[patch] += (self._by_group(w[tap]).mT @ grouped).reshape(padded[patch].shape)
        inside = (
            slice(pad, pad + size) for pad, size in zip(self.window.padding, self.image[2:], strict=True)
        )
        return padded[(slice(None), slice(None), *inside)]

    def backward_filter(self, x: Values, dy: Values) -> Values:
        padded, grouped = self._pad(x), self._grouped(dy)
        dw = np.empty(self.filters, x.dtype)
        for tap, patch in self._taps():
            dw[tap] = (grouped @ self._grouped(padded[patch]).mT).sum(0).reshape(self.filters[:2])
        return dw

    def _taps(self) -> Iterator[tuple[Any, Any]]:
        """The index of each tap in the filters, and of the part of the padded image that it reads."""
        window = self.window
        for place in np.ndindex(self.filters[2:]):
            axes = zip(place, window.dilation, window.stride, self.output[2:], strict=True)
            patch = (slice(i * gap, i * gap + (size - 1) * step + 1, step) for i, gap, step, size in axes)
            yield (..., *(-1 - i if window.flipped else i for i in place)), (..., *patch)

    def _pad(self, image: Values) -> Values:
        return np.pad(image, [(pad, pad) for pad in (0, 0, *self.window.padding)])

    def _grouped(self, image: Values) -> Values:
        return image.reshape(len(image), self.window.groups, image.shape[1] // self.window.groups, -1)

    def _by_group(self, tap: Values) -> Values:
        return np.ascontiguousarray(tap).reshape(self.window.groups, -1, tap.shape[1])


def convolve(
    space: Workspace,
    target: Target,
    window: Window,
    alpha: Operand,
    x: Operand,
    w: Operand,
    y: Operand,
    beta: Operand,
    precision: Precision,
    transformed: bool = False,
) -> None:
    """Find one of the input x, the filters w and the output y (or their gradients) from the other two.

    An algorithm that works on `transformed` operands (FFT, Winograd) mixes the elements of a channel.
    """
    passes = _Passes(window, x.shape, w.shape, y.shape)
    function, first, second, result, length = {
        "output": (passes.forward, x, w, y, prod(w.shape[1:])),
        "input": (passes.backward_input, y, w, x, w.shape[0] // window.groups * prod(w.shape[2:])),
        "filter": (passes.backward_filter, x, y, w, y.size // y.shape[1]),
    }[target]
    whole = bilinear(space, function, space.load(first), space.load(second), length, precision)
    if transformed and space.judged:
        whole = Estimate(whole.values, largest(whole.error, tuple(range(2, len(result.shape)))))
    store_blended(space, alpha, whole, beta, result, precision)


def bias_gradient(space: Workspace, alpha: Operand, dy: Operand, beta: Operand, db: Operand) -> None:
    precision, terms = Precision(working(dy.dtype)), space.load(dy)
    others = (0, *range(2, terms.ndim))

    def total(values: Values, one: Values) -> Values:
        return np.asarray(one * values.sum(others, keepdims=True))

    sums = bilinear(space, total, terms, np.ones(1, terms.dtype), dy.size // dy.shape[1], precision)
    store_blended(space, alpha, sums, beta, db, precision)


def add_tensor(space: Workspace, alpha: Operand, a: Operand, beta: Operand, c: Operand) -> None:
    """`c = alpha * a + beta * c`, with a repeated along its axes of length 1."""
    store_blended(space, alpha, Estimate(space.load(a)), beta, c, Precision(working(c.dtype)))
