"""Uniform, normal and log-normal numbers out of random words, as cuRAND makes them.

An `Estimate` whose error is None is exact.
"""

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F32, F64, DType, Values, epsilon
from zluda_trace.translate.mathlib.generators import Words
from zluda_trace.translate.mathlib.workspace import Estimate

_ANGLE_ERROR = 16
"""In units of the type's epsilon: the angle is rounded, and a GPU's sine is right only to about 2 ** -21."""


def bits(words: Words, dtype: DType) -> Estimate:
    return Estimate(words, None)


def uniform(words: Words, dtype: DType) -> Estimate:
    return Estimate(_fractions(words, dtype), None)


def _fractions(words: Words, dtype: DType) -> Values:
    """In (0, 1]. A float takes one word and a double two."""
    if dtype == F32:
        floats: Values = words.astype(F32) * F32.type(2.0**-32) + F32.type(2.0**-33)
        return floats
    low, high = words.reshape(-1, 2).astype(np.uint64).T
    doubles: Values = (low ^ high << np.uint64(21)).astype(F64) * 2.0**-53 + 2.0**-54
    return doubles


def normal(words: Words, dtype: DType, mean: float, deviation: float) -> Estimate:
    """Box and Muller's: two uniform numbers give the sine's value, and then the cosine's."""
    lengths, turns = _fractions(words, dtype).astype(F64).reshape(-1, 2).T
    radius, angle = deviation * np.sqrt(-2 * np.log(lengths)), 2 * np.pi * turns
    values = mean + np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]).ravel()
    return Estimate(values, _ANGLE_ERROR * epsilon(dtype) * np.abs(radius).repeat(2))


def log_normal(words: Words, dtype: DType, mean: float, deviation: float) -> Estimate:
    exponents, error = normal(words, dtype, mean, deviation)
    values = np.exp(exponents)
    return Estimate(values, values * (error + epsilon(dtype) * (2 + np.abs(exponents))))
