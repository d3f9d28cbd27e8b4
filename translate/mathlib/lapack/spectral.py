"""Eigenvalues and singular values, with their vectors. A matrix that is not finite gives NaNs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from zluda_trace.translate.mathlib.dtypes import Values
from zluda_trace.translate.mathlib.lapack.cholesky import factor_in_place
from zluda_trace.translate.mathlib.lapack.common import (
    accept,
    adjoint,
    each,
    identity_like,
    is_orthonormal,
    is_within,
    leave_undefined,
    rotation_error,
)
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.structures import Triangle
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace, largest


@dataclass
class Method:
    """What a program may ask of Jacobi's method. We answer in full and in order, which is always allowed."""

    tolerance: float = 0.0
    is_sorted: bool = True

    def error(self, a: Operand | Values) -> float:
        return rotation_error(a) + max(self.tolerance, 0) * min(a.shape[1:])

    def agree(self, found: Values, ours: Values, bound: Any) -> bool:
        return is_within(found - ours if self.is_sorted else np.sort(found) - np.sort(ours), bound)


def syevd(space: Workspace, a: Triangle, w: Operand, vectors: bool, info: Operand, method: Method) -> None:
    matrices = space.load(a)
    values, found = _finite_only(np.linalg.eigh, matrices)
    _store_eigenpairs(space, matrices, (values, found), w, a.inner if vectors else None, method)
    _store_convergence(space, matrices, info)


def syevdx(
    space: Workspace,
    a: Triangle,
    wanted: Callable[[Values], Values],
    w: Array,
    vectors: Array | None,
    count: Operand,
    info: Operand,
) -> None:
    """Of one matrix. `wanted` marks the eigenvalues to keep, and they go to the start of w and `vectors`."""
    matrices = space.load(a)
    values, found = _finite_only(np.linalg.eigh, matrices)
    kept = np.flatnonzero(wanted(values[0]))
    w, columns = (
        replace(w, shape=(1, len(kept))),
        vectors and replace(vectors, shape=(*a.shape[:2], len(kept))),
    )
    _store_eigenpairs(
        space, matrices, (values[:, kept], found[..., kept]), w, columns, Method(), largest(values, (1,))
    )
    space.store_exact(count, len(kept))
    _store_convergence(space, matrices, info)


def _store_eigenpairs(
    space: Workspace,
    matrices: Values,
    pairs: tuple[Values, Values],
    w: Operand,
    vectors: Operand | None,
    method: Method,
    norms: Values | None = None,
) -> None:
    """`norms` are those of the matrices, if their largest eigenvalues are not among the pairs."""
    (values, found), error = pairs, method.error(matrices)
    bounds = error * (largest(values, (1,)) if norms is None else norms)

    def test(matrix: Values, ours: Values, bound: Values, theirs: Values, x: Values | None = None) -> bool:
        return method.agree(theirs, ours, bound) and (
            x is None or (is_orthonormal(x, error) and is_within(matrix @ x - x * theirs, bound))
        )

    accept(space, test, [matrices, values, bounds], [w] if vectors is None else [w, vectors])
    space.store(w, Estimate(values, bounds))
    if vectors is not None:
        space.store(vectors, Estimate(found, error))


def sygvd(
    space: Workspace,
    form: int,
    a: Triangle,
    b: Triangle,
    w: Operand,
    vectors: bool,
    info: Operand,
    method: Method,
) -> None:
    """`form` 1 solves `A x = w B x`, 2 `A B x = w x`, and 3 `B A x = w x`. B becomes its Cholesky factor."""
    lower, failed = factor_in_place(space, b, info)
    if failed.any():
        space.alternatives.clear()
        leave_undefined(space, b.inner)
        return space.store_exact(info, a.shape[1] + failed)
    inverse = substitute(lower, identity_like(lower), False)
    left, matrices = inverse if form == 1 else adjoint(lower), space.load(a)
    reduced = left @ matrices @ adjoint(left)
    values, found = _finite_only(np.linalg.eigh, reduced)
    back, forth = (lower, inverse) if form == 3 else (adjoint(inverse), adjoint(lower))
    error = method.error(a) * (np.abs(inverse) @ np.abs(lower)).sum(2).max() if space.judged else 0.0

    def test(matrix: Values, ours: Values, turn: Values, theirs: Values, x: Values | None = None) -> bool:
        bound = error * largest(ours)
        return is_within(theirs - ours, bound) and (
            x is None or (is_orthonormal(y := turn @ x, error) and is_within(matrix @ y - y * theirs, bound))
        )

    accept(space, test, [reduced, values, forth], [w, a.inner] if vectors else [w])
    space.store(w, Estimate(values, error * largest(values, (1,))))
    if vectors:
        space.store(a.inner, Estimate(back @ found, error * largest(back, (1, 2))))
    return _store_convergence(space, reduced, info)


def gesvd(
    space: Workspace,
    a: Operand,
    s: Operand,
    u: Operand | None,
    v: Operand | None,
    info: Operand,
    method: Method,
) -> None:
    """u and v have as many columns, and s as many values, as are wanted."""
    matrices, error, rank = space.load(a), method.error(a), s.shape[1]
    sides = [side for side in (u, v) if side is not None]
    full = any(side.shape[2] > min(a.shape[1:]) for side in sides)
    left, values, right = _finite_only(partial(np.linalg.svd, full_matrices=full), matrices)

    def test(matrix: Values, ours: Values, theirs: Values, *bases: Values) -> bool:
        if not (method.agree(theirs, ours, error * ours[0]) and all(is_orthonormal(b, error) for b in bases)):
            return False
        matrix, theirs = (part / (ours[0] or 1) for part in (matrix, theirs))
        first = [basis[:, :rank] for basis in bases]
        if len(first) == 2:
            pairs = ((matrix, *first), (adjoint(matrix), *first[::-1]))
            return all(is_within(m @ y - x * theirs, error) for m, x, y in pairs)
        matrix = adjoint(matrix) if u is None else matrix
        return all(is_within(matrix @ (adjoint(matrix) @ x) - x * theirs**2, 2 * error) for x in first)

    accept(space, test, [matrices, values[:, :rank]], [s, *sides])
    _store_convergence(space, matrices, info)
    space.store(s, Estimate(values[:, :rank], error * values[:, :1]))
    for side, basis in ((u, left), (v, adjoint(right))):
        if side is not None:
            space.store(side, Estimate(basis[..., : side.shape[2]], error))


def geev(space: Workspace, a: Operand, w: Operand, vectors: Operand | None, info: Operand) -> None:
    """A real w holds the real parts, then the imaginary ones. Real `vectors` hold a pair as two columns."""
    matrices, error = space.load(a), rotation_error(a)
    values, found, conditions = _finite_only(partial(each, _eigenvectors), matrices)
    sizes = 2 * np.linalg.norm(matrices, axis=1).max(1, keepdims=True)
    # An eigenvalue that is repeated k times may move by the k-th root of the error.
    bounds = sizes * np.minimum(error * conditions, error ** (1 / a.shape[1]))

    def test(matrix: Values, ours: Values, bound: Values, theirs: Values, x: Values | None = None) -> bool:
        theirs = theirs if w.dtype.kind == "c" else theirs[: len(ours)] + 1j * theirs[len(ours) :]
        if not _can_be_paired(np.abs(ours[:, None] - theirs) <= bound[:, None]):
            return False
        if x is None:
            return True
        x = x if a.dtype.kind == "c" else _complex_columns(x, theirs)
        residual = is_within(matrix @ x - x * theirs, error * np.linalg.norm(matrix, 1))
        return residual and is_within(np.linalg.norm(x, axis=0) - 1, error)

    accept(space, test, [matrices, values, bounds], [w] if vectors is None else [w, vectors])
    if w.dtype.kind == "c":
        space.store(w, Estimate(values, bounds))
    else:
        space.store(w, Estimate(np.hstack([values.real, values.imag]), np.tile(bounds, 2)))
    if vectors is not None:
        if a.dtype.kind != "c":
            found = np.where(values.imag[:, None] < 0, -found.imag, found.real)
        space.store(vectors, Estimate(found, error))
    _store_convergence(space, matrices, info)


def _eigenvectors(matrix: Values) -> tuple[Values, Values, Values]:
    """The eigenvalues, the right vectors, and the condition number of each eigenvalue."""
    values, left, right = linalg.eig(matrix, left=True)
    return values, right.astype(values.dtype), 1 / np.abs(np.sum(left.conj() * right, 0))


def _can_be_paired(near: Values) -> bool:
    from scipy.sparse import csgraph, csr_array  # Slow to import, and only a replay comes here.

    return bool((csgraph.maximum_bipartite_matching(csr_array(near)) >= 0).all())


def _complex_columns(columns: Values, values: Values) -> Values:
    first = columns + 1j * np.roll(columns, -1, 1)
    return np.where(values.imag > 0, first, np.where(values.imag < 0, np.roll(first, 1, 1).conj(), columns))


def _finite_only(decompose: Callable[[Values], Sequence[Values]], matrices: Values) -> list[Values]:
    finite = np.asarray(np.isfinite(matrices).all((1, 2)))
    parts = list(decompose(np.where(finite[:, None, None], matrices, 0)))
    for part in parts:
        part[~finite] = np.nan
    return parts


def _store_convergence(space: Workspace, matrices: Values, info: Operand) -> None:
    accept(space, lambda matrix, status: not status, [matrices], [info])
    space.store_exact(info, ~np.isfinite(matrices).all((1, 2)))
