"""Sobol's quasi-random points, with the direction numbers of Joe and Kuo (2008), which SciPy holds."""

from functools import lru_cache

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F32, F64, U64, DType, Values, epsilon
from zluda_trace.translate.mathlib.generators import double_fractions, float_fractions
from zluda_trace.translate.mathlib.workspace import Estimate

MOST_DIMENSIONS = 20_000


def points(width: int, dimensions: int, first: int, count: int) -> Values:
    """`count` points with `width` bits: all their first coordinates, then their second ones, and so on."""
    numbers = (np.arange(count, dtype=U64) + np.uint64(first % 2**width)) & np.uint64(2**width - 1)
    gray, found = numbers ^ numbers >> np.uint64(1), np.zeros((dimensions, count), U64)
    for bit in range(int(gray.max(initial=0)).bit_length()):
        found ^= _directions(width, dimensions)[:, bit, None] * (gray >> np.uint64(bit) & np.uint64(1))
    return found.ravel()


def scrambled_points(width: int, dimensions: int, first: int, count: int) -> Values:
    """A digital shift: flipping some bits of each dimension leaves the points as evenly spread."""
    shifts = np.random.Philox(key=0).random_raw(dimensions) >> np.uint64(64 - width)
    return np.asarray(points(width, dimensions, first, count) ^ shifts.repeat(count))


def uniform(words: Values, width: int, dtype: DType) -> Values:
    if dtype == F32:
        return float_fractions(words >> np.uint64(width - 32))
    return double_fractions(words >> np.uint64(11)) if width == 64 else (words.astype(F64) + 1) * 2.0**-32


def normal(words: Values, width: int, dtype: DType, mean: float, deviation: float) -> Estimate:
    """By the inverse of the distribution function, taken from the nearer end."""
    from scipy.special import ndtri  # Slow to import.

    kept = 53 if width == 64 and dtype == F64 else 32
    words = words >> np.uint64(width - kept)
    upper = words > np.uint64(2 ** (kept - 1))
    tail = (np.where(upper, np.uint64(2**kept - 1) - words, words).astype(F64) + 0.5) * 2.0**-kept
    standard = np.where(upper, -1, 1) * ndtri(tail)
    return Estimate(mean + deviation * standard, 8 * epsilon(dtype) * abs(deviation) * (1 + np.abs(standard)))


@lru_cache(maxsize=4)
def _directions(width: int, dimensions: int) -> Values:
    from scipy.stats import qmc  # Slow to import.

    return np.asarray(qmc.Sobol(dimensions, scramble=False, bits=width)._sv, U64)
