"""Householder's QR factorisation, products with its Q, and least squares."""

from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from zluda_trace.translate.mathlib.dtypes import Values
from zluda_trace.translate.mathlib.lapack.common import (
    accept,
    adjoint,
    each,
    first_zero,
    identity_like,
    is_within,
    rotation_error,
)
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

_BLOCK = 64
"""The columns of work space that let LAPACK work in blocks."""


def geqrf(space: Workspace, a: Operand, tau: Operand) -> None:
    matrices, error = space.load(a), rotation_error(a)
    accept(space, partial(_is_qr, error), [matrices], [a, tau])
    factors, scales = each(_factor, matrices)
    _store_factors(space, a, factors)
    space.store(tau, Estimate(scales, error))


def orgqr(space: Workspace, a: Operand, tau: Operand) -> None:
    """Replace the reflectors by the first columns of their product."""
    columns = np.broadcast_to(np.eye(*a.shape[1:], dtype=a.dtype), a.shape)
    _store_product(space, a, space.load(a), space.load(tau), columns, conjugate=False)


def ormqr(space: Workspace, a: Operand, tau: Operand, c: Operand, conjugate: bool) -> None:
    """Multiply c from the left by Q, or by its adjoint."""
    _store_product(space, c, space.load(a), space.load(tau), space.load(c), conjugate)


def gels(space: Workspace, a: Operand, c: Operand, info: Operand) -> None:
    """The first rows of c become the x that makes `a @ x - c` least. The rest have the residual's norm."""
    matrices, known, error, rank = space.load(a), space.load(c), rotation_error(a), a.shape[2]
    factors, scales = each(_factor, matrices)
    triangle, result = np.triu(factors[:, :rank]), _times_q(factors, scales, known, True)
    result[:, :rank] = substitute(triangle, result[:, :rank], True)
    bound = np.broadcast_to(error * _norms(known), c.shape).copy()
    if space.judged:
        # Each column moves by its own rounding. That moves x directly, and again through the residual.
        inverse, sizes = substitute(triangle, identity_like(triangle), True), _norms(matrices).mT
        direct = _norms(inverse.mT).mT * (_norms(known) + _norms(sizes * result[:, :rank]))
        indirect = np.abs(inverse @ adjoint(inverse)) @ sizes * _norms(result[:, rank:])
        bound[:, :rank] = error * (direct + indirect)
    accept(space, partial(_is_least_squares, error), [matrices, result, bound], [a, c])
    _store_factors(space, a, factors)
    space.store(c, Estimate(result, bound))
    space.store_exact(info, first_zero(factors))


def _norms(matrices: Values) -> Values:
    """Of each column, without overflow."""
    return np.asarray(np.hypot.reduce(np.abs(matrices), -2, keepdims=True, initial=0))


def _factor(matrix: Values) -> tuple[Values, Values]:
    factors, scales, _, _ = get_lapack_funcs("geqrf", (matrix,))(matrix, _BLOCK * matrix.shape[1])
    return factors, scales


def _store_factors(space: Workspace, a: Operand, factors: Values) -> None:
    sizes = (
        np.where(np.tri(a.shape[1], a.shape[2], -1, bool), 1, _norms(np.triu(factors))) if space.judged else 0
    )
    space.store(a, Estimate(factors, rotation_error(a) * sizes))


def _times_q(reflectors: Values, scales: Values, matrices: Values, conjugate: bool) -> Values:
    if not scales.size:
        return matrices.copy()
    trans = "N" if not conjugate else "C" if matrices.dtype.kind == "c" else "T"
    multiply = partial(get_lapack_funcs("ormqr", (matrices,)), "L", trans, lwork=_BLOCK * matrices.shape[2])
    return each(multiply, reflectors[..., : scales.shape[1]], scales, matrices)[0]


def _store_product(
    space: Workspace, c: Operand, reflectors: Values, scales: Values, matrices: Values, conjugate: bool
) -> None:
    product = _times_q(reflectors, scales, matrices, conjugate)
    error = rotation_error(c) * np.maximum(_norms(product), _norms(matrices)) if space.judged else 0.0
    space.store(c, Estimate(product, error))


def _is_qr(error: float, matrix: Values, factors: Values, scales: Values) -> bool:
    lengths = 1 + _norms(np.tril(factors[:, : len(scales)], -1)) ** 2
    unitary = is_within(np.abs(scales) ** 2 * lengths - 2 * scales.real, 2 * error)
    product = _times_q(factors[None], scales[None], np.triu(factors)[None], False)
    return unitary and is_within(product - matrix, error * _norms(matrix))


def _is_least_squares(
    error: float, matrix: Values, ours: Values, bound: Values, factors: Values, result: Values
) -> bool:
    rank, sizes = matrix.shape[1], _norms(matrix)
    triangle = np.triu(factors[:rank])
    if not is_within(adjoint(triangle) @ triangle - adjoint(matrix) @ matrix, 2 * error * sizes.T * sizes):
        return False
    if not np.isfinite(ours).all():  # The rank is not full, and there is no one solution.
        return True
    residuals = _norms(result[rank:]) - _norms(ours[rank:])
    return is_within(result[:rank] - ours[:rank], bound[:rank]) and is_within(residuals, bound.max(0))
