"""Products of a sparse matrix and a dense one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import coo_array

from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dtypes import Values, working
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.precision import Precision, bilinear, store_blended
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace


@dataclass(frozen=True)
class SparseMatrix:
    """Each array has a batch axis first."""

    layout: Literal["csr", "csc", "coo"]
    shape: tuple[int, int]
    rows: Array
    """Offsets in `csr`, as `columns` are in `csc`; else indices."""
    columns: Array
    values: Array
    base: int = 0

    def places(self, space: Workspace, member: int) -> tuple[Values, Values]:
        """The row and the column of each value. SciPy trusts them, so they are checked here."""
        places = []
        for compressed, array, limit in zip(
            ("csr", "csc"), (self.rows, self.columns), self.shape, strict=True
        ):
            indices = space.raw(array.at(member)).astype(np.int64) - self.base
            if self.layout == compressed:
                counts = np.diff(indices)
                if indices[0] or indices[-1] > self.values.shape[1] or (counts < 0).any():
                    raise KernelFault(
                        "out-of-bounds", "a sparse matrix's offsets do not rise through its values"
                    )
                indices = np.repeat(np.arange(limit), counts)
            places.append(indices)
        used = min(map(len, places))
        for indices, limit in zip(places, self.shape, strict=True):
            if used and not 0 <= indices[:used].min() <= indices[:used].max() < limit:
                raise KernelFault("out-of-bounds", f"a sparse matrix has an index outside 0 to {limit - 1}")
        return places[0][:used], places[1][:used]


def sparse_product(
    space: Workspace,
    alpha: Operand,
    a: SparseMatrix,
    op_a: tuple[bool, bool],
    b: Operand,
    beta: Operand,
    c: Operand,
    precision: Precision,
) -> None:
    """`c = alpha * a @ b + beta * c` for each of a batch. `op_a`: is a transposed, and conjugated?"""
    if not c.size:
        return
    dense = space.load(b)
    members = [_member(space, a, member, op_a, dense[member], precision) for member in range(len(dense))]
    whole = Estimate(
        np.stack([m.values for m in members]), np.stack([np.atleast_2d(m.error) for m in members])
    )
    store_blended(space, alpha, whole, beta, c, precision)


def _member(
    space: Workspace, a: SparseMatrix, member: int, op_a: tuple[bool, bool], b: Values, precision: Precision
) -> Estimate:
    order = slice(None, None, -1 if op_a[0] else 1)
    places = a.places(space, member)[order]
    values = space.load(a.values.at(member))[: len(places[0])]
    values = values.astype(np.result_type(values, working(precision.accumulator)), copy=False)

    def multiply(entries: Values, dense: Values) -> Values:
        return np.asarray(coo_array((entries, places), a.shape[order]) @ dense).reshape(-1, b.shape[1])

    lengths = np.bincount(places[0], minlength=a.shape[op_a[0]])[:, None] if space.judged else 0
    return bilinear(space, multiply, values.conj() if op_a[1] else values, b, lengths, precision)
