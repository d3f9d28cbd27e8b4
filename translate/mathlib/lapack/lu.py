"""LU factorisations, and the solves and inverses that use them."""

from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.lapack.common import (
    accept,
    each,
    elimination_error,
    factor_errors,
    first_zero,
    identity_like,
    is_product,
    rows_at,
    triangular_solution,
)
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace


def getrf(space: Workspace, a: Operand, pivots: Operand | None, info: Operand) -> None:
    """Factor each matrix in place. With no `pivots`, rows are not exchanged."""
    matrices = space.load(a)
    accept(space, partial(_is_lu, a.dtype), [matrices], [a, info] if pivots is None else [a, info, pivots])
    if pivots is None:
        factors = _eliminate(matrices)
    else:
        factors, chosen = each(_factor, matrices)
        space.store_exact(pivots, chosen)
    space.store(a, Estimate(factors, _error(factors) if space.judged else 0.0))
    space.store_exact(info, first_zero(factors))


def getrs(
    space: Workspace, a: Operand, pivots: Operand | None, b: Operand, transpose: bool, conjugate: bool
) -> None:
    factors, known, order = space.load(a), space.load(b), _stored_order(space, a, pivots)
    lower, upper = _split(factors.conj() if conjugate else factors)
    if not transpose:
        return space.store(b, triangular_solution(space, lower, upper, rows_at(known, order)))
    found = triangular_solution(space, upper.mT, lower.mT, known)
    back = np.argsort(order)
    return space.store(b, Estimate(*(rows_at(np.broadcast_to(part, b.shape), back) for part in found)))


def getri(space: Workspace, a: Operand, pivots: Operand | None, c: Operand, info: Operand) -> None:
    _invert(space, space.load(a), _stored_order(space, a, pivots), c, info)


def matinv(space: Workspace, a: Operand, c: Operand, info: Operand) -> None:
    factors, pivots = each(_factor, space.load(a))
    _invert(space, factors, _order(pivots, a.shape[1]), c, info)


def _invert(space: Workspace, factors: Values, order: Values, c: Operand, info: Operand) -> None:
    space.store_exact(info, first_zero(factors))
    space.store(c, triangular_solution(space, *_split(factors), rows_at(identity_like(factors), order)))


def _factor(matrix: Values) -> tuple[Values, Values]:
    factors, pivots, _ = get_lapack_funcs("getrf", (matrix,))(matrix)
    return factors, pivots + 1


def _eliminate(matrices: Values) -> Values:
    """Without pivoting, which LAPACK does not offer."""
    work = matrices.copy()
    for step in range(min(work.shape[1:])):
        pivot, below = work[:, step, step, None], slice(step + 1, None)
        work[:, below, step] /= np.where(pivot == 0, 1, pivot)
        work[:, below, below] -= work[:, below, step, None] * work[:, None, step, below]
    return work


def _split(factors: Values) -> tuple[Values, Values]:
    rows, rank = factors.shape[-2], min(factors.shape[-2:])
    lower = np.tril(factors[..., :rank], -1) + np.eye(rows, rank, dtype=factors.dtype)
    return lower, np.triu(factors[..., :rank, :])


def _order(pivots: Values, rows: int) -> Values:
    """Which row of each matrix comes to each place."""
    order, members = np.tile(np.arange(rows), (len(pivots), 1)), np.arange(len(pivots))
    for step, other in enumerate(np.clip(pivots.T - 1, 0, rows - 1)):
        order[members, step], order[members, other] = order[members, other], order[members, step]
    return order


def _stored_order(space: Workspace, a: Operand, pivots: Operand | None) -> Values:
    return _order(np.zeros((a.shape[0], 0), int) if pivots is None else space.raw(pivots), a.shape[1])


def _error(factors: Values) -> Values:
    """What lies beyond the leading square of an oblong matrix is left to `_is_lu`."""
    rank, error = min(factors.shape[1:]), np.zeros(factors.shape)
    error[:, :rank, :rank] = np.add(*factor_errors(*_split(factors[:, :rank, :rank])))
    return error


def _is_lu(dtype: DType, matrix: Values, factors: Values, info: int, pivots: Values | None = None) -> bool:
    """With pivoting, no candidate may have been larger than its pivot, by LAPACK's measure or by modulus."""
    lower, upper = _split(factors)
    if pivots is not None:
        if not ((np.arange(len(pivots)) < pivots) & (pivots <= len(matrix))).all():
            return False
        matrix, candidates = matrix[_order(pivots[None], len(matrix))[0]], lower * upper.diagonal()
        measures = np.abs(candidates), np.abs(candidates.real) + np.abs(candidates.imag)
        room = 1 + elimination_error(dtype, 1)
        if not any((sizes <= sizes.diagonal() * room).all() for sizes in measures):
            return False
    return bool(info == first_zero(factors)) and is_product(matrix, (lower, upper), dtype)
