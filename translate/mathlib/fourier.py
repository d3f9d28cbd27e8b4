"""Batches of discrete Fourier transforms in one to three dimensions, unnormalised in both directions."""

from math import log2, prod
from typing import Any

import numpy as np
from scipy import fft

from zluda_trace.translate.mathlib.dtypes import C64, C128, F32, F64, DType, Values, epsilon, underflow
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

FORWARD, INVERSE = -1, 1

TRANSFORM_TYPES = {
    0x29: (C64, C64),
    0x2A: (F32, C64),
    0x2C: (C64, F32),
    0x69: (C128, C128),
    0x6A: (F64, C128),
    0x6C: (C128, F64),
}
"""By `cufftType`."""
TYPE_LETTERS = {"C": C64, "R": F32, "Z": C128, "D": F64}


def transform(space: Workspace, source: Operand, target: Operand, inverse: bool, rounded_to: DType) -> None:
    """The first axis counts the batch. If one side is real, the other has the first half of the last axis."""
    signal = space.load(source)
    axes = tuple(range(1, signal.ndim))
    if source.dtype.kind != "c":
        result = fft.rfftn(signal, axes=axes)
    elif target.dtype.kind != "c":
        result = fft.irfftn(signal, target.shape[1:], axes=axes, norm="forward")
    else:
        result = fft.ifftn(signal, axes=axes, norm="forward") if inverse else fft.fftn(signal, axes=axes)
    error: Any = 0.0
    if space.judged:
        # Each pass spreads its rounding over the bins of its transform, and a peak leaks its own into a few.
        points = max(prod(source.shape[1:]), prod(target.shape[1:]))
        peak = largest(result, axes)
        shares = np.nan_to_num(np.abs(result) / peak, posinf=0)
        typical = peak * np.sqrt(np.mean(shares**2, axes, keepdims=True))
        error = (epsilon(rounded_to) * (log2(points + 1) * typical + peak) + underflow(rounded_to)) * _margin(
            rounded_to
        )
        real = next((side for side in (source, target) if side.dtype.kind != "c"), None)
        if real is not None and real.shape[-1] % 2:
            error = _shared_by_pairs(error)
    space.store(target, Estimate(result, error))


def _margin(dtype: DType) -> int:
    """Room for the error of the twiddle factors. In 16 bits it would hide wrong answers."""
    return 1 if dtype.itemsize == 2 else 4


def _shared_by_pairs(error: Values) -> Values:
    """Where rows have an odd length, cuFFT takes two real signals for the parts of one complex one."""
    partners = np.minimum(np.arange(len(error)) ^ 1, len(error) - 1)
    return np.asarray(np.maximum(error, error[partners]))
