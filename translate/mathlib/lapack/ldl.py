"""Bunch and Kaufman's factorisation of a symmetric matrix, and its solve."""

from functools import partial

import numpy as np
from scipy.linalg import get_lapack_funcs

from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.lapack.common import (
    accept,
    each,
    elimination_error,
    is_product,
    rows_at,
    solution,
)
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.structures import Triangle
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest

_MOST_GROWTH = 36
"""Times the order: Higham's bound on |L||D||L'| over the largest element, with this pivoting."""


def sytrf(space: Workspace, a: Triangle, pivots: Operand, info: Operand) -> None:
    matrices = space.load(Triangle(a.inner, a.upper, "symmetric"))
    accept(space, partial(_is_ldl, a.dtype, a.upper), [matrices], [a, pivots, info])
    factors, chosen, singular = each(
        partial(get_lapack_funcs("sytrf", (matrices,)), lower=not a.upper), matrices
    )
    space.store(a, Estimate(factors, elimination_error(a.dtype, a.shape[1]) * np.abs(factors)))
    space.store_exact(pivots, chosen)
    space.store_exact(info, singular)


def sytrs(space: Workspace, a: Triangle, pivots: Operand, b: Operand) -> None:
    try:
        order, lower, blocks = each(partial(_unpack, a.upper), space.load(a), space.raw(pivots))
    except IndexError:
        raise KernelFault("out-of-bounds", "the pivots are not those of a symmetric factorisation") from None

    def solve(known: Values) -> Values:
        return substitute(lower.mT, _divide_by_blocks(blocks, substitute(lower, known, False)), True)

    found = solution(space, solve, (lower, blocks, lower.mT), rows_at(space.load(b), order))
    space.store(b, Estimate(*(rows_at(np.broadcast_to(part, b.shape), np.argsort(order)) for part in found)))


def _divide_by_blocks(blocks: Values, known: Values) -> Values:
    """Cramer's rule for each row and its partner in a block of two. A zero pivot is divided by."""
    paired = np.diagonal(blocks, -1, 1, 2) != 0
    partner = np.arange(blocks.shape[1]) + np.pad(paired, ((0, 0), (0, 1))) - np.pad(paired, ((0, 0), (1, 0)))
    alone = (partner == np.arange(blocks.shape[1]))[..., None]
    own, between = np.diagonal(blocks, 0, 1, 2)[..., None], np.take_along_axis(blocks, partner[..., None], 2)
    ratio = rows_at(own, partner) / between
    together = (ratio * known - rows_at(known, partner)) / (ratio * own - between)
    return np.asarray(np.where(alone, known / own, together))


def _unpack(upper: bool, stored: Values, pivots: Values) -> tuple[Values, Values, Values]:
    """An order, L and D, with the matrix in that order being `L @ D @ L.T`. Raises `IndexError`."""
    size, order = len(stored), np.arange(len(stored))
    if upper:  # The same factorisation, from the other corner.
        stored, pivots = stored[::-1, ::-1], np.sign(pivots[::-1]) * (size + 1 - np.abs(pivots[::-1]))
        order = order[::-1].copy()
    lower, blocks, step = np.tril(stored, -1), np.diag(stored.diagonal()), 0
    while step < size:
        last, other = step + (pivots[step] < 0), abs(pivots[step]) - 1
        if other < 0 or pivots[last] != pivots[step]:
            raise IndexError
        order[[last, other]], lower[[last, other], :step] = order[[other, last]], lower[[other, last], :step]
        if last > step:
            blocks[last, step] = blocks[step, last] = lower[last, step]
            lower[last, step] = 0
        step = last + 1
    return order, lower + np.eye(size, dtype=stored.dtype), blocks


def _is_ldl(dtype: DType, upper: bool, matrix: Values, stored: Values, pivots: Values, info: int) -> bool:
    try:
        order, lower, blocks = _unpack(upper, stored, pivots)
    except IndexError:
        return False
    zeros = np.flatnonzero(~blocks.any(0))
    first = (len(matrix) - zeros[0] if upper else zeros[0] + 1) if len(zeros) else 0
    growth = largest(np.abs(lower) @ np.abs(blocks) @ np.abs(lower.T))
    stable = growth <= _MOST_GROWTH * len(matrix) * largest(matrix)
    return bool(stable and info == first) and is_product(
        matrix[np.ix_(order, order)], (lower, blocks, lower.T), dtype
    )
