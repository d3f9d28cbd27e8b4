"""Levels 2 and 3 of BLAS. Operands carry their structure, so most routines are `multiply` or `solve`."""

from collections.abc import Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs

from zluda_trace.translate.mathlib.dtypes import Values, working
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision, add, add_scaled, bilinear, scale
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace


class Term(NamedTuple):
    """`alpha * a @ b`."""

    alpha: Operand
    a: Operand
    b: Operand
    conjugate_alpha: bool = False
    skipped_at_zero: bool = True
    """BLAS promises not to read the matrices if alpha is zero. Many of cuBLAS's routines read them anyway."""


def matmul(a: Values, b: Values) -> Values:
    """The product, laid out column by column, as it will be stored."""
    return np.asarray(b.mT @ a.mT).mT


def product(
    space: Workspace, alpha: Any, a: Operand, b: Operand, precision: Precision, skip: bool = True
) -> Estimate:
    """`alpha * a @ b`."""
    if (skip and not np.any(alpha)) or not a.shape[-1]:
        return Estimate(np.zeros((), working(a.dtype)))
    whole = bilinear(space, matmul, space.load(a), space.load(b), a.shape[-1], precision)
    return scale(space, alpha, whole, precision)


def combine(
    space: Workspace, terms: Sequence[Term], beta: Operand, c: Operand, precision: Precision
) -> Estimate:
    total = None
    for alpha, a, b, conjugate_alpha, skip in terms:
        factor = space.load(alpha)
        part = product(space, factor.conj() if conjugate_alpha else factor, a, b, precision, skip)
        total = part if total is None else add(space, total, part, precision)
    return add_scaled(space, total or Estimate(0), space.load(beta), c, precision)


def multiply(
    space: Workspace, terms: Sequence[Term], beta: Operand, c: Operand, precision: Precision
) -> None:
    """`c = sum(terms) + beta * c`."""
    if c.size:
        space.store(c, combine(space, terms, beta, c, precision))


def solve(
    space: Workspace, alpha: Operand, a: Operand, upper: bool, b: Operand, left: bool, precision: Precision
) -> None:
    """Replace b by the x for which `a @ x`, or `x @ a` if not `left`, is `alpha * b`. a is triangular."""
    if not b.size:
        return None
    if not (factor := space.load(alpha)) and len(b.shape) > 2 and b.dtype.kind == "c":
        return space.store_exact(b, 0)  # Of cuBLAS's solvers, only this one keeps BLAS's promise.
    matrix, known = space.load(a), factor * space.load(b)
    if not left:
        matrix, known, upper = matrix.mT, known.mT, not upper
    x = substitute(matrix, known, upper)
    error = np.zeros((1, 1))
    if space.judged:
        # Skeel's bound: an ill-conditioned system earns a wide tolerance, and a well-conditioned one none.
        identity = np.broadcast_to(np.eye(a.shape[-1], dtype=matrix.dtype), matrix.shape)
        growth = np.abs(substitute(matrix, identity, upper)) @ (np.abs(matrix) @ np.abs(x))
        error = precision.unit * (2 if precision.shortened else 4 + sqrt(a.shape[-1])) * growth
    return space.store(b, Estimate(x, error) if left else Estimate(x.mT, error.mT))


def substitute(matrix: Values, known: Values, upper: bool) -> Values:
    """BLAS's trsm, not LAPACK's solver: like the GPU libraries, it divides by a zero pivot and goes on."""
    trsm = get_blas_funcs("trsm", (matrix, known))
    x = np.empty(known.shape, trsm.dtype)
    for member in np.ndindex(known.shape[:-2]):
        x[member] = trsm(1, matrix[member], known[member], lower=not upper)
    return x


def geam(space: Workspace, alpha: Operand, a: Operand, beta: Operand, b: Operand, c: Operand) -> None:
    """`c = alpha * a + beta * b`. A matrix whose factor is zero is not read."""
    precision = Precision(working(c.dtype))
    total = Estimate(np.zeros((), working(c.dtype)))
    for factor, matrix in ((alpha, a), (beta, b)):
        total = add_scaled(space, total, space.load(factor), matrix, precision)
    space.store(c, total)


def dgmm(space: Workspace, a: Operand, x: Operand, c: Operand) -> None:
    """Scale the rows of a by the column x, or its columns by the row x."""
    space.store(c, scale(space, space.load(x), Estimate(space.load(a)), Precision(working(c.dtype))))
