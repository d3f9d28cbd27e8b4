"""What the factorisations share: running over a batch, the tests of an answer, and solving with factors."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import sqrt
from typing import Any

import numpy as np

from zluda_trace.translate.mathlib.dtypes import F64, DType, Values, epsilon, is_integer, underflow
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.workspace import Alternatives, Estimate, Workspace, largest


def each(function: Callable[..., Sequence[Any]], *batches: Values) -> list[Values]:
    """Apply it to each member, and stack each of its results."""
    return [np.stack(parts) for parts in zip(*map(function, *batches), strict=True)]


def adjoint(matrix: Values) -> Values:
    return matrix.mT.conj()


def elimination_error(dtype: DType, order: int) -> float:
    """Of an element of a product of triangular factors, as a part of the sum of its terms' magnitudes."""
    return epsilon(dtype) * (2 + sqrt(order)) * (2 if dtype.kind == "c" else 1)


def rotation_error(a: Operand | Values) -> float:
    """What a method that reflects or rotates loses, as a part of the norm of what it works on."""
    return 4 * epsilon(a.dtype) * (2 + max(a.shape[1:]))


def is_within(difference: Any, bound: Any) -> bool:
    return bool(np.all(np.abs(difference) <= bound))


def is_orthonormal(columns: Values, bound: float) -> bool:
    return is_within(adjoint(columns) @ columns - np.eye(columns.shape[1]), bound)


def is_product(matrix: Values, factors: Sequence[Values], dtype: DType) -> bool:
    """Whether each element is that of the product, within the rounding of its own terms in `dtype`."""
    terms = reduce(np.matmul, map(np.abs, factors))
    bound = 2 * elimination_error(dtype, min(matrix.shape)) * terms + underflow(dtype)
    return is_within(matrix - reduce(np.matmul, factors), bound)


def accept(
    space: Workspace, test: Callable[..., bool], given: Sequence[Values], results: Sequence[Operand]
) -> None:
    """Another answer is right if `test` passes each member of `given` and of `results`, in double precision.

    Call it before `given` is overwritten. A matrix that holds an infinity or a NaN has no defined answer.
    """
    if not space.judged:
        return
    inputs = [_widened(values) for values in given]

    def is_valid(found: Sequence[Values]) -> bool:
        members = zip(*inputs, *map(_widened, found), strict=True)
        return all(not np.isfinite(member[0]).all() or test(*member) for member in members)

    space.alternatives.append(Alternatives(tuple(results), is_valid))


def leave_undefined(space: Workspace, *results: Operand) -> None:
    """The call has failed, and another library may leave anything in these."""
    accept(space, lambda *_: True, [np.zeros(results[0].shape[:1])], results)


def _widened(values: Values) -> Values:
    return values.astype(np.int64 if is_integer(values.dtype) else np.result_type(values, F64))


def first_zero(matrices: Values) -> Values:
    """LAPACK's `info`: the place of the first zero on each diagonal, from 1; or 0."""
    zero = np.diagonal(matrices, axis1=-2, axis2=-1) == 0
    return np.where(zero.any(-1), zero.argmax(-1) + 1, 0)


def identity_like(matrices: Values) -> Values:
    return np.broadcast_to(np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape)


def solution(
    space: Workspace, solve: Callable[[Values], Values], factors: Sequence[Values], known: Values
) -> Estimate:
    """`solve(known)`, where `solve` divides by the product of `factors`. The bound is Skeel's."""
    x = solve(known)
    if not space.judged:
        return Estimate(x)
    terms = reduce(lambda sizes, factor: np.abs(factor) @ sizes, reversed(factors), np.abs(x))
    growth = np.abs(solve(identity_like(factors[0]))) @ terms
    return Estimate(x, elimination_error(x.dtype, x.shape[1]) * growth)


def triangular_solution(space: Workspace, lower: Values, upper: Values, known: Values) -> Estimate:
    """Of `lower @ upper @ x = known`."""

    def solve(b: Values) -> Values:
        return substitute(upper, substitute(lower, b, False), True)

    return solution(space, solve, (lower, upper), known)


def factor_errors(lower: Values, upper: Values) -> tuple[Values, Values]:
    """The first-order effect on two square triangular factors of rounding each term of their product.

    It is cut off at half the digits: beyond that it would pass wrong factors, and their product must decide.
    """
    sizes = np.abs(lower), np.abs(upper)
    inverses = [
        np.abs(substitute(factor + identity_like(factor) * (factor == 0), identity_like(factor), is_upper))
        for factor, is_upper in ((lower, False), (upper, True))
    ]
    moved = epsilon(lower.dtype) * inverses[0] @ sizes[0] @ sizes[1] @ inverses[1]
    most = [sqrt(epsilon(lower.dtype)) * largest(size, (1, 2)) for size in sizes]
    return np.fmin(sizes[0] @ np.tril(moved, -1), most[0]), np.fmin(np.triu(moved) @ sizes[1], most[1])


def rows_at(matrices: Values, order: Values) -> Values:
    return np.take_along_axis(matrices, order[..., None], -2)
