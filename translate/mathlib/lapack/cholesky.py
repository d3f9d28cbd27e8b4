"""Cholesky factorisations and their solves, and the inverse of a triangle."""

from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.lapack.common import (
    accept,
    adjoint,
    each,
    elimination_error,
    factor_errors,
    first_zero,
    identity_like,
    is_product,
    leave_undefined,
    solution,
    triangular_solution,
)
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.structures import Triangle
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace


def potrf(space: Workspace, a: Triangle, info: Operand) -> None:
    space.store_exact(info, factor_in_place(space, a, info)[1])


def factor_in_place(space: Workspace, a: Triangle, info: Operand) -> tuple[Values, Values]:
    """Gives the lower factors, and for each the order of the first minor that is not positive, or 0."""
    matrices = space.load(Triangle(a.inner, a.upper, "hermitian"))
    accept(space, partial(_is_cholesky, a.dtype, a.upper), [matrices], [a.inner, info])
    lower, failed = each(_factor, matrices)
    error = factor_errors(lower, adjoint(lower))[1] if space.judged else np.zeros((1, 1))
    space.store(a, Estimate(adjoint(lower), error) if a.upper else Estimate(lower, error.mT))
    return lower, failed


def potrs(space: Workspace, a: Triangle, b: Operand) -> None:
    lower = _lower(space.load(a), a.upper)
    space.store(b, triangular_solution(space, lower, adjoint(lower), space.load(b)))


def potri(space: Workspace, a: Triangle) -> None:
    """Unlike LAPACK, cuSOLVER does not report a singular factor."""
    lower = _lower(space.load(a), a.upper)
    _store_inverse(space, a, triangular_solution(space, lower, adjoint(lower), identity_like(lower)))


def trtri(space: Workspace, a: Triangle, info: Operand) -> None:
    matrices = space.load(a)
    solve = partial(substitute, matrices, upper=a.upper)
    _store_inverse(space, a, solution(space, solve, [matrices], identity_like(matrices)))
    space.store_exact(info, first_zero(matrices))


def _store_inverse(space: Workspace, a: Triangle, inverse: Estimate) -> None:
    if first_zero(space.load(a)).any():
        leave_undefined(space, a.inner)
    space.store(a, inverse)


def _lower(factor: Values, upper: bool) -> Values:
    return adjoint(factor) if upper else factor


def _factor(matrix: Values) -> tuple[Values, int]:
    lower, failed = get_lapack_funcs("potrf", (matrix,))(matrix, lower=True)
    lost = np.flatnonzero(np.isnan(lower.diagonal()[: failed or None]))  # OpenBLAS goes on past a NaN.
    return lower, lost[0] + 1 if len(lost) else failed


def _is_cholesky(dtype: DType, upper: bool, matrix: Values, factor: Values, failed: int) -> bool:
    """After a failure, only the columns before it are defined, and the next pivot must be no more than 0.

    The other triangle is work space to some libraries.
    """
    if not 0 <= failed <= len(matrix):
        return False
    done = failed - 1 if failed else len(matrix)
    lower = np.tril(_lower(factor, upper))[:done, :done]
    if failed:
        row = substitute(lower, matrix[:done, done : done + 1], False) if done else np.zeros(0)
        taken = np.sum(np.abs(row) ** 2)
        if matrix[done, done].real > taken * (1 + 2 * elimination_error(dtype, failed)):
            return False
    positive = bool((lower.diagonal().real > 0).all())
    return positive and is_product(matrix[:done, :done], (lower, adjoint(lower)), dtype)
