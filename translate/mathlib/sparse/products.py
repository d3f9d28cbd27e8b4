"""Products and sums in which a matrix is sparse."""

from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array

from zluda_trace.translate.mathlib.dtypes import Values, working
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision, add, bilinear, scale, store_blended
from zluda_trace.translate.mathlib.sparse.matrix import Places, SparseMatrix, distinct
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

Op = tuple[bool, bool]
"""Is a matrix transposed, and is it conjugated?"""

_MOST_GATHERED = 1 << 22


def entries_of(space: Workspace, a: SparseMatrix, op: Op, member: int = 0) -> tuple[Values, Places]:
    values, (rows, columns) = a.entries(space, member)
    return values.conj() if op[1] else values, (columns, rows) if op[0] else (rows, columns)


def sparse_product(
    space: Workspace,
    alpha: Operand,
    a: SparseMatrix,
    op_a: Op,
    b: Operand,
    beta: Operand,
    c: Operand,
    precision: Precision,
) -> None:
    """`c = alpha * a @ b + beta * c` for each of a batch, where b and c are dense."""
    if not c.size:
        return
    dense = space.load(b)
    members = [_member(space, a, member, op_a, dense[member], precision) for member in range(len(dense))]
    whole = Estimate(
        np.stack([m.values for m in members]), np.stack([np.atleast_2d(m.error) for m in members])
    )
    store_blended(space, alpha, whole, beta, c, precision)


def _member(
    space: Workspace, a: SparseMatrix, member: int, op_a: Op, b: Values, precision: Precision
) -> Estimate:
    values, places = entries_of(space, a, op_a, member)
    values = values.astype(np.result_type(values, working(precision.accumulator)), copy=False)
    shape = a.shape[:: -1 if op_a[0] else 1]

    def multiply(entries: Values, dense: Values) -> Values:
        return np.asarray(coo_array((entries, places), shape) @ dense).reshape(-1, b.shape[1])

    lengths = np.bincount(places[0], minlength=shape[0])[:, None] if space.judged else 0
    return bilinear(space, multiply, values, b, lengths, precision)


def sampled_product(
    space: Workspace,
    alpha: Operand,
    a: Operand,
    b: Operand,
    beta: Operand,
    c: SparseMatrix,
    precision: Precision,
) -> None:
    """`c = alpha * a @ b + beta * c`, at the places that c has. A batch may share the dense a or b."""
    left, right = space.load(a), space.load(b)
    for member in range(c.values.shape[0]):
        if count := len((places := c.places(space, member))[0]):
            sides = left[member % len(left)], right[member % len(right)]
            term = bilinear(space, partial(_sample, places), *sides, a.shape[-1], precision)
            target = c.resized(count // (c.block[0] * c.block[1])).values.at(member)
            store_blended(space, alpha, term, beta, target, precision)


def _sample(places: Places, a: Values, b: Values) -> Values:
    parts = (np.array_split(index, 1 + len(index) * len(b) // _MOST_GATHERED) for index in places)
    return np.concatenate([(a[rows] * b.T[columns]).sum(1) for rows, columns in zip(*parts, strict=True)])


def product_places(space: Workspace, a: SparseMatrix, b: SparseMatrix) -> tuple[Places, Values]:
    """Where `a @ b` has terms, even if they cancel, and how many it has there."""
    left, right = (csr_array((np.ones(len((at := m.places(space))[0])), at), m.shape) for m in (a, b))
    counts = (left @ right).sorted_indices().tocoo()
    return (counts.row, counts.col), counts.data


def multiply_sparse(
    space: Workspace,
    alpha: Operand,
    a: SparseMatrix,
    b: SparseMatrix,
    beta: Operand,
    c: SparseMatrix,
    precision: Precision,
) -> None:
    """`c = alpha * a @ b + beta * c`, where c takes the places of the product."""
    (places, lengths), (left, at_a), (right, at_b) = (
        product_places(space, a, b),
        a.entries(space),
        b.entries(space),
    )

    def multiply(one: Values, other: Values) -> Values:
        return np.asarray(
            (csr_array((one, at_a), a.shape) @ csr_array((other, at_b), b.shape))[places]
        ).ravel()

    c.store_offsets(space, places)
    if (target := c.store_indices(space, places)).size:
        store_blended(
            space, alpha, bilinear(space, multiply, left, right, lengths, precision), beta, target, precision
        )


def sum_places(space: Workspace, a: SparseMatrix, b: SparseMatrix) -> tuple[Places, Values]:
    """Where either has an element, and where among those each element of a, and then of b, goes."""
    rows, columns = map(np.concatenate, zip(a.places(space), b.places(space), strict=True))
    return distinct((rows, columns), a.shape[1])


def add_sparse(
    space: Workspace, alpha: Operand, a: SparseMatrix, beta: Operand, b: SparseMatrix, c: SparseMatrix
) -> None:
    """`c = alpha * a + beta * b`. c has its offsets already."""
    (places, index), precision, terms = sum_places(space, a, b), Precision(c.values.dtype), []
    for factor, matrix in ((alpha, a), (beta, b)):
        values, spread = matrix.entries(space)[0], np.zeros(len(places[0]), c.values.dtype)
        np.add.at(spread, index[: len(values)], values)
        index = index[len(values) :]
        terms.append(scale(space, space.load(factor), Estimate(spread), precision))
    space.store(c.store_indices(space, places), add(space, terms[0], terms[1], precision))
