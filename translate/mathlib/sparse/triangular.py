"""Solves with one triangle of a sparse matrix. Elements in the other triangle are passed over."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from zluda_trace.translate.mathlib.dtypes import Values, epsilon
from zluda_trace.translate.mathlib.matrices import substitute
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.sparse.matrix import Places, SparseMatrix
from zluda_trace.translate.mathlib.sparse.products import Op, entries_of
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

_TRIALS = 8
_DENSE_ROWS = 256


@dataclass(frozen=True)
class SparseTriangle:
    matrix: SparseMatrix
    upper: bool
    unit: bool

    def first_missing_pivot(self, space: Workspace) -> int | None:
        """The first row of blocks that has none on the diagonal."""
        rows, columns = self.matrix.block_places(space)
        return self._first(np.setdiff1d(np.arange(self.matrix.blocks[0]), rows[rows == columns]))

    def first_zero_pivot(self, space: Workspace) -> int | None:
        """The first row of blocks with a zero on the diagonal, stored or not."""
        diagonal = _diagonal(*self.matrix.entries(space), self.matrix.shape[0])
        return self._first(np.flatnonzero(diagonal == 0) // self.matrix.block[0])

    def _first(self, rows: Values) -> int | None:
        return None if self.unit or not len(rows) else int(rows[0])


def solve(space: Workspace, alpha: Operand, a: SparseTriangle, op: Op, b: Operand, x: Operand) -> None:
    """`a @ x = alpha * b`. Like cuSPARSE, it divides by a zero pivot, and takes a missing one for 1."""
    if not x.size:
        return
    (values, (rows, columns)), order, lower = entries_of(space, a.matrix, op), x.shape[0], a.upper == op[0]
    diagonal = np.ones(order, values.dtype)
    if not a.unit:
        stored = rows[rows == columns]
        diagonal[stored] = _diagonal(values, (rows, columns), order)[stored]
    inside = rows > columns if lower else rows < columns
    places = rows[inside], columns[inside]
    strict = csr_array((values[inside] / diagonal[places[0]], places), (order, order))
    found = _substitute(strict, space.load(alpha) * space.load(b) / diagonal[:, None], lower)
    space.store(x, Estimate(found, _error(strict, found, lower) if space.judged else 0.0))


def _diagonal(values: Values, places: Places, order: int) -> Values:
    diagonal, on = np.zeros(order, values.dtype), places[0] == places[1]
    np.add.at(diagonal, places[0][on], values[on])
    return diagonal


def _substitute(strict: Any, known: Values, lower: bool) -> Values:
    """With ones on the diagonal, and `strict` beside it. Some rows at a time are solved as a dense matrix,
    unless its zeros would spread an infinity to rows that do not depend on it."""
    step = _DENSE_ROWS if np.isfinite(strict.data).all() and np.isfinite(known).all() else 1
    x = np.zeros(known.shape, known.dtype)
    for start in range(0, len(known), step)[:: 1 if lower else -1]:
        rows = slice(start, start + step)
        band = strict[rows]
        x[rows] = known[rows] - band @ x
        if step > 1:
            x[rows] = substitute(
                band[:, rows].toarray() + np.eye(band.shape[0], dtype=x.dtype), x[rows], not lower
            )
    return x


def _error(strict: Any, x: Values, lower: bool) -> Any:
    """Each row's rounding, carried through the solve. With all signs against us that may grow without end, so
    it is also carried with a few draws of signs, and the smaller bound is taken."""
    lengths = np.diff(strict.indptr)[:, None]
    rounding = (epsilon(x.dtype) * (4 + np.sqrt(lengths)) * (np.abs(x) + abs(strict) @ np.abs(x))).astype(
        x.real.dtype
    )
    draws, typical = np.random.default_rng(0), np.zeros_like(rounding)
    for _ in range(_TRIALS):
        signed = (rounding * draws.standard_normal(x.shape)).astype(x.dtype)
        typical = np.maximum(typical, np.abs(_substitute(strict, signed, lower)))
    return np.fmin(_substitute(-abs(strict), rounding, lower), rounding + 4 * typical)
