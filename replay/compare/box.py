"""The bytes that a transfer reads or writes."""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import TRANSFERS, Step
from zluda_trace.translate.device import Span


@dataclass(frozen=True)
class Box:
    """Rows of bytes, in slices."""

    address: int
    extent: tuple[int, int, int]
    strides: tuple[int, int]

    @classmethod
    def of(cls, trace: Trace, step: Step, side: str) -> "Box | None":
        """`side` is `to` or `from`. None if the step has no such side, or its rows overlap."""
        if step.kind not in TRANSFERS or not step.detail or side not in step.detail:
            return None
        with trace.reading():
            width, rows, slices = map(int, step.detail["extent"])
            address, row_stride, slice_stride = map(int, step.detail[side])
        box = cls(address, (width, rows, slices), (row_stride, slice_stride))
        return box if box.is_possible else None

    @property
    def is_possible(self) -> bool:
        numbers = self.address, *self.strides, self.span.size
        fits = min(self.extent) >= 1 and all(0 <= number < 1 << 47 for number in numbers)
        return fits and prod(self.extent) <= self.span.size

    @property
    def span(self) -> Span:
        width, rows, slices = self.extent
        return Span(self.address, width + (rows - 1) * self.strides[0] + (slices - 1) * self.strides[1])

    @property
    def dense(self) -> bool:
        return self.span.size == prod(self.extent)

    def within(self, data: bytes | bytearray | memoryview) -> NDArray[np.uint8]:
        """Its bytes, given those of its span."""
        return np.ndarray(self.extent[::-1], np.uint8, data, strides=(*self.strides[::-1], 1))

    def holds(self, addresses: NDArray[np.int64]) -> NDArray[np.bool_]:
        rest = addresses - self.address
        inside: NDArray[np.bool_] = rest >= 0
        for stride, count in zip(self.strides[::-1], self.extent[:0:-1], strict=True):
            rest = rest - np.minimum(rest // max(stride, 1), count - 1) * stride
        return inside & (rest < self.extent[0])
