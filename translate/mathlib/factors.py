"""Batches of LU factorisations, and the solves and inverses that use them. Pivots count from 1."""

from math import sqrt

import numpy as np

from zluda_trace.translate.mathlib.dtypes import Values, epsilon
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace


def getrf(space: Workspace, a: Operand, pivots: Operand | None, info: Operand) -> None:
    """Factor each matrix in place. With no `pivots`, rows are not exchanged."""
    factors, chosen = _factor(space.load(a), pivots is not None)
    error = np.zeros(())
    if space.judged:
        lower, upper = _split(factors)
        identity = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
        # The first-order effect on L and U of a backward error of |L||U|.
        l_size, u_size = np.abs(lower), np.abs(upper)
        moved = np.abs(substitute(lower, identity, False)) @ l_size @ u_size
        moved = moved @ np.abs(substitute(upper, identity, True))
        error = epsilon(a.dtype) * (l_size @ np.tril(moved, -1) + np.triu(moved) @ u_size)
    space.store(a, Estimate(factors, error))
    if pivots is not None:
        space.store_exact(pivots, chosen)
    space.store_exact(info, _first_zero_pivot(factors))


def getrs(
    space: Workspace, a: Operand, pivots: Operand | None, b: Operand, transpose: bool, conjugate: bool
) -> None:
    inverse = _inverse(space, space.load(a), None if pivots is None else space.raw(pivots))
    values = inverse.values.mT if transpose else inverse.values
    known = space.load(b)
    error = (inverse.error.mT if transpose else inverse.error) @ np.abs(known) if space.judged else 0.0
    space.store(b, Estimate((values.conj() if conjugate else values) @ known, error))


def getri(space: Workspace, a: Operand, pivots: Operand | None, c: Operand, info: Operand) -> None:
    factors = space.load(a)
    space.store_exact(info, _first_zero_pivot(factors))
    space.store(c, _inverse(space, factors, None if pivots is None else space.raw(pivots)))


def matinv(space: Workspace, a: Operand, c: Operand, info: Operand) -> None:
    factors, pivots = _factor(space.load(a), True)
    space.store_exact(info, _first_zero_pivot(factors))
    space.store(c, _inverse(space, factors, pivots))


def _factor(matrices: Values, pivoting: bool) -> tuple[Values, Values]:
    """Gaussian elimination of the whole batch at once: these matrices are many and small."""
    work = matrices.copy()
    count, order, _ = work.shape
    members, pivots = np.arange(count), np.tile(np.arange(order), (count, 1))
    for step in range(order):
        if pivoting:
            column = work[:, step:, step]
            rows = pivots[:, step] = step + (np.abs(column.real) + np.abs(column.imag)).argmax(1)
            work[members, step], work[members, rows] = work[members, rows], work[members, step]
        pivot, below = work[:, step, step, None], slice(step + 1, None)
        work[:, below, step] /= np.where(pivot == 0, 1, pivot)
        work[:, below, below] -= work[:, below, step, None] * work[:, None, step, below]
    return work, pivots + 1


def _split(factors: Values) -> tuple[Values, Values]:
    return np.tril(factors, -1) + np.eye(factors.shape[-1], dtype=factors.dtype), np.triu(factors)


def _inverse(space: Workspace, factors: Values, pivots: Values | None) -> Estimate:
    count, order, _ = factors.shape
    exchanged, members = np.tile(np.eye(order, dtype=factors.dtype), (count, 1, 1)), np.arange(count)
    for step, rows in enumerate(() if pivots is None else np.clip(pivots.T - 1, 0, order - 1)):
        exchanged[members, step], exchanged[members, rows] = (
            exchanged[members, rows],
            exchanged[members, step],
        )
    lower, upper = _split(factors)
    inverse = substitute(upper, substitute(lower, exchanged, False), True)
    if not space.judged:
        return Estimate(inverse)
    growth = np.abs(inverse @ exchanged.mT) @ np.abs(lower) @ np.abs(upper) @ np.abs(inverse)
    return Estimate(inverse, epsilon(factors.dtype) * (2 + sqrt(order)) * growth)


def _first_zero_pivot(factors: Values) -> Values:
    zero = np.diagonal(factors, axis1=1, axis2=2) == 0
    return np.where(zero.any(1), zero.argmax(1) + 1, 0)
