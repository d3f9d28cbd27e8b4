"""Incomplete LU and Cholesky factorisations with no fill-in, in place. Each row's columns are sorted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from zluda_trace.translate.mathlib.dtypes import C128, F64, Values, epsilon, narrow
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix, compress
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

_TRIALS = 4

Row = dict[int, int]
"""Where the element of each column is stored, from left to right."""


class Factors(NamedTuple):
    values: Values
    sizes: Values
    """For each element, the sum of the magnitudes of the terms that it is made of."""
    failed: int | None
    """The first row with a zero pivot. The rows after it are left as they were."""


class Factorisation(ABC):
    """Each row depends on earlier ones, so the loops are Python's."""

    @abstractmethod
    def eliminate(self, rows: list[Row], number: int, values: list[Any], sizes: list[float]) -> bool:
        """Finishes a row, and tells whether its pivot can be divided by."""

    def of(self, rows: list[Row], given: Values) -> Factors:
        values, sizes = given.tolist(), np.abs(given).tolist()
        failed = next((n for n in range(len(rows)) if not self.eliminate(rows, n, values, sizes)), None)
        return Factors(np.array(values, given.dtype), np.array(sizes, F64), failed)


@dataclass(frozen=True)
class LU(Factorisation):
    smallest: float = -1
    boost: Any = 0
    """It replaces a pivot whose magnitude is no more than `smallest`."""

    def eliminate(self, rows: list[Row], number: int, values: list[Any], sizes: list[float]) -> bool:
        row = rows[number]
        for column, at in row.items():
            if column >= number:
                break
            factor = values[at] = values[at] / values[rows[column][column]]
            for later, above in rows[column].items():
                if later > column and later in row:
                    values[row[later]] -= (term := factor * values[above])
                    sizes[row[later]] += abs(term)
        if number in row and abs(values[row[number]]) <= self.smallest:
            values[row[number]] = self.boost
        return number in row and values[row[number]] != 0

    @classmethod
    def boosted(cls, space: Workspace, smallest: Operand, boost: Operand) -> "LU":
        return cls(space.load(smallest).item(), space.load(boost).item())


class Cholesky(Factorisation):
    """Of the lower triangle. The upper one is left alone."""

    def eliminate(self, rows: list[Row], number: int, values: list[Any], sizes: list[float]) -> bool:
        row = rows[number]
        for column, at in row.items():
            if column > number:
                break
            for earlier, above in rows[column].items():
                if earlier < column and earlier in row:
                    values[at] -= (term := values[row[earlier]] * values[above].conjugate())
                    sizes[at] += abs(term)
            if column < number:
                values[at] /= values[rows[column][column]]
        if number not in row or values[row[number]].real <= 0:
            return False
        values[row[number]] = sqrt(values[row[number]].real)
        return True


def factorise(space: Workspace, matrix: SparseMatrix, how: Factorisation) -> int | None:
    """Gives the first row of blocks that has a zero pivot. From there on the result is not defined."""
    given, (down, across) = matrix.entries(space)
    order = np.lexsort((across, down))
    starts, columns, places = compress(down[order], matrix.shape[0]), across[order].tolist(), order.tolist()
    rows = [dict(zip(columns[a:b], places[a:b], strict=True)) for a, b in pairwise(starts.tolist())]
    wide = given.astype(C128 if given.dtype.kind == "c" else F64)
    found, target = how.of(rows, wide), replace(matrix.values.at(0), shape=wide.shape)
    error = _error(how, rows, wide, found, epsilon(given.dtype)) if space.judged else np.zeros(len(wide))
    failed = None if found.failed is None else found.failed // matrix.block[0]
    defined = len(wide) if failed is None else int(starts[failed * matrix.block[0]])
    space.store(replace(target, shape=(defined,)), Estimate(found.values[:defined], error[:defined]))
    if failed is not None and not space.dry:
        target.write(space.device, narrow(found.values, target.dtype))
    return failed


def _error(how: Factorisation, rows: list[Row], given: Values, found: Factors, unit: float) -> Values:
    """Rounding amounts to a small change of the matrix. A few such changes are tried."""
    change = unit * (2 + sqrt(max(map(len, rows), default=0))) * found.sizes
    draws, error = np.random.default_rng(0), np.zeros(len(given))
    for _ in range(_TRIALS):
        moved = how.of(rows, given + change * draws.choice((-1, 1), len(given)))
        error = np.fmax(error, np.abs(moved.values - found.values))
    return np.asarray(2 * error + 4 * unit * np.abs(found.values))
