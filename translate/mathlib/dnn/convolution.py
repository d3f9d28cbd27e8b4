"""Grouped, strided and dilated convolution in any number of dimensions, and its two gradients.

Images are (batch, channel, *space) and filters (output channel, input channel of the group, *taps). Each pass
is one matrix product for each tap of the filter, over the slice of the padded image that the tap reads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, contract
from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.precision import Bilinear, Precision
from zluda_trace.translate.mathlib.workspace import largest

T = TypeVar("T")
Shape = tuple[int, ...]
Target = Literal["output", "input", "filter"]

_TRANSFORM_SLACK = 8
"""FFT and Winograd algorithms round transformed operands, which are larger than the operands themselves."""


@dataclass(frozen=True)
class Window:
    padding: Shape
    stride: Shape
    dilation: Shape
    flipped: bool = False
    """A true convolution, as against a cross-correlation."""
    groups: int = 1
    end_padding: Shape | None = None
    """After the last element, if that differs from `padding`."""

    @property
    def margins(self) -> list[tuple[int, int]]:
        return list(zip(self.padding, self.end_padding or self.padding, strict=True))

    def output_shape(self, image: Shape, filters: Shape) -> Shape:
        axes = zip(image[2:], filters[2:], map(sum, self.margins), self.stride, self.dilation, strict=True)
        sizes = ((size + pad - (taps - 1) * gap - 1) // step + 1 for size, taps, pad, step, gap in axes)
        return (image[0], filters[0], *sizes)

    def patch(self, tap: Shape, output: Shape) -> Any:
        """The index of the part of the padded image that a tap reads."""
        axes = zip(tap, self.dilation, self.stride, output[2:], strict=True)
        return (..., *(slice(i * gap, i * gap + (size - 1) * step + 1, step) for i, gap, step, size in axes))

    def inside(self, image: Shape) -> Any:
        """The index of the image in the padded one."""
        return (..., *(slice(pad, pad + size) for pad, size in zip(self.padding, image[2:], strict=True)))


@dataclass(frozen=True)
class Passes:
    window: Window
    image: Shape
    filters: Shape
    output: Shape

    def towards(self, target: Target) -> tuple[Bilinear, int]:
        """The pass that finds `target`, and the number of terms in each of its sums."""
        if target == "output":
            return self.forward, prod(self.filters[1:])
        if target == "input":
            return self.backward_input, self.filters[0] // self.window.groups * prod(self.filters[2:])
        return self.backward_filter, prod(self.output) // self.output[1]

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
        return np.asarray(padded[self.window.inside(self.image)])

    def backward_filter(self, x: Values, dy: Values) -> Values:
        padded, grouped = self._pad(x), self._grouped(dy)
        dw = np.empty(self.filters, x.dtype)
        for tap, patch in self._taps():
            dw[tap] = (grouped @ self._grouped(padded[patch]).mT).sum(0).reshape(self.filters[:2])
        return dw

    def _taps(self) -> Iterator[tuple[Any, Any]]:
        """The index of each tap in the filters, and of the part of the padded image that it reads."""
        for place in np.ndindex(self.filters[2:]):
            tap = (..., *(-1 - i if self.window.flipped else i for i in place))
            yield tap, self.window.patch(place, self.output)

    def _pad(self, image: Values) -> Values:
        return np.pad(image, [(0, 0), (0, 0), *self.window.margins])

    def _grouped(self, image: Values) -> Values:
        return image.reshape(len(image), self.window.groups, image.shape[1] // self.window.groups, -1)

    def _by_group(self, tap: Values) -> Values:
        return np.ascontiguousarray(tap).reshape(self.window.groups, -1, tap.shape[1])


class ConvolutionPass(NamedTuple):
    """`result = alpha * pass + beta * result`, apart from where the numbers are."""

    passes: Passes
    target: Target
    accumulator: DType


def in_order(target: Target, x: T, w: T, y: T) -> tuple[T, T, T]:
    """The two operands of the pass that finds `target`, and then its result."""
    return {"output": (x, w, y), "input": (y, w, x), "filter": (x, y, w)}[target]


def convolve(
    passes: Passes, target: Target, first: Bounded, second: Bounded, precision: Precision, transformed: bool
) -> Bounded:
    """Find one of the input, the filters and the output (or their gradients) from the other two.

    An algorithm that works on `transformed` operands (FFT, Winograd) mixes the elements of a channel.
    """
    function, length = passes.towards(target)
    sums = contract(
        function, first, second, length, replace(precision, slack=_TRANSFORM_SLACK if transformed else 1)
    )
    if transformed and sums.space.judged:
        return Bounded(sums.space, sums.values, largest(sums.error, tuple(range(2, sums.values.ndim))))
    return sums
