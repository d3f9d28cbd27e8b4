"""Numbers of each distribution out of random words. All but Poisson's are made as cuRAND makes them.

An `Estimate` whose error is None is exact.
"""

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F64, DType, epsilon
from zluda_trace.translate.mathlib.generators import Generator, Words
from zluda_trace.translate.mathlib.workspace import Estimate

_ANGLE_ERROR = 16
"""In units of the type's epsilon: the angle is rounded, and a GPU's sine is right only to about 2 ** -21."""


def bits(generator: Generator, words: Words, dtype: DType) -> Estimate:
    return Estimate(generator.bits(words), None)


def uniform(generator: Generator, words: Words, dtype: DType) -> Estimate:
    return Estimate(generator.fractions(words, dtype), None)


def normal(generator: Generator, words: Words, dtype: DType, mean: float, deviation: float) -> Estimate:
    """Box and Muller's: two uniform numbers give the sine's value, and then the cosine's."""
    lengths, turns = generator.fractions(words, dtype).astype(F64).reshape(-1, 2).T
    radius, angle = deviation * np.sqrt(-2 * np.log(lengths)), 2 * np.pi * turns
    values = mean + np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]).ravel()
    return Estimate(values, _ANGLE_ERROR * epsilon(dtype) * np.abs(radius).repeat(2))


def exponential(exponents: Estimate, dtype: DType) -> Estimate:
    """Log-normal numbers, of normal ones."""
    values = np.exp(exponents.values)
    return Estimate(values, values * (exponents.error + epsilon(dtype) * (2 + np.abs(exponents.values))))


def poisson(fractions: Estimate, mean: float) -> Estimate:
    """By the inverse of the distribution function. Less than 2 ** -53 of it lies outside the table."""
    from scipy.special import pdtr  # Slow to import.

    reach = 9 * np.sqrt(mean) + 40
    counts = np.arange(int(max(mean - reach, 0)), int(mean + reach))
    below = np.minimum(fractions.values, 1 - 2.0**-53)
    return Estimate(counts[np.searchsorted(pdtr(counts[:-1], mean), below)], None)
