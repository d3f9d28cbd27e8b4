"""Batches of discrete Fourier transforms in one to three dimensions, unnormalised in both directions."""

from math import log2, prod, sqrt

import numpy as np
from scipy import fft

from zluda_trace.translate.mathlib.dtypes import epsilon
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest


def transform(space: Workspace, source: Operand, target: Operand, inverse: bool) -> None:
    """The first axis counts the batch. If one side is real, the other has the first half of the last axis."""
    signal = space.load(source)
    axes = tuple(range(1, signal.ndim))
    if source.dtype.kind != "c":
        result = fft.rfftn(signal, axes=axes)
    elif target.dtype.kind != "c":
        result = fft.irfftn(signal, target.shape[1:], axes=axes, norm="forward")
    else:
        result = fft.ifftn(signal, axes=axes, norm="forward") if inverse else fft.fftn(signal, axes=axes)
    error = 0.0
    if space.judged:
        # Each pass spreads its rounding over all the bins, and a peak leaks its own into a few.
        points = max(prod(source.shape[1:]), prod(target.shape[1:]))
        typical = sqrt(largest(np.mean(np.abs(result).astype(np.float64) ** 2, axes)))
        error = 4 * epsilon(target.dtype) * (log2(points + 1) * typical + largest(result))
    space.store(target, Estimate(result, error))
