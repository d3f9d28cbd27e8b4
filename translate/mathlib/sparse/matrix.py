"""A sparse matrix in device memory, in CSR, CSC or COO, of single elements or of dense blocks."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, Self

import numpy as np

from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dtypes import Values
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Workspace

Layout = Literal["csr", "csc", "coo"]
Places = tuple[Values, Values]
"""The row and the column of each element."""


@dataclass(frozen=True)
class SparseMatrix:
    """Each array has a batch axis first."""

    layout: Layout
    blocks: tuple[int, int]
    """How many blocks it has down and across."""
    rows: Array
    """Offsets in `csr`, as `columns` are in `csc`; else indices."""
    columns: Array
    values: Array
    base: int = 0
    block: tuple[int, int] = (1, 1)
    block_order: Literal["C", "F"] = "C"

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks[0] * self.block[0], self.blocks[1] * self.block[1]

    def resized(self, count: int) -> Self:
        """With room for so many blocks."""

        def of(array: Array, length: int) -> Array:
            return replace(array, shape=(array.shape[0], length))

        rows = self.rows if self.layout == "csr" else of(self.rows, count)
        columns = self.columns if self.layout == "csc" else of(self.columns, count)
        return replace(self, rows=rows, columns=columns, values=of(self.values, count * prod(self.block)))

    def counted(self, space: Workspace) -> Self:
        """For a CSR matrix whose number of blocks only its offsets tell."""
        return self.resized(max(int(space.raw(self.rows)[0, -1]) - self.base, 0))

    def block_places(self, space: Workspace, member: int = 0) -> Places:
        """SciPy trusts its indices, so they are checked here."""
        places, count = [], self.values.shape[1] // prod(self.block)
        for compressed, array in (("csr", self.rows), ("csc", self.columns)):
            indices = space.raw(array.at(member)).astype(np.int64) - self.base
            places.append(expand(indices, count) if self.layout == compressed else indices)
        used = min(map(len, places))
        for indices, limit in zip(places, self.blocks, strict=True):
            if used and not 0 <= indices[:used].min() <= indices[:used].max() < limit:
                raise KernelFault("out-of-bounds", f"a sparse matrix has an index outside 0 to {limit - 1}")
        return places[0][:used], places[1][:used]

    def places(self, space: Workspace, member: int = 0) -> Places:
        rows, columns = self.block_places(space, member)
        down, across = (index.ravel(self.block_order) for index in np.indices(self.block))
        return (rows[:, None] * self.block[0] + down).ravel(), (
            columns[:, None] * self.block[1] + across
        ).ravel()

    def entries(self, space: Workspace, member: int = 0) -> tuple[Values, Places]:
        """The values in the type that we compute in, and their places."""
        places = self.places(space, member)
        return space.load(self.values.at(member))[: len(places[0])], places

    def store_offsets(self, space: Workspace, places: Places) -> None:
        """Of blocks at these places. COO has none."""
        if self.layout != "coo":
            axis = int(self.layout == "csc")
            space.store_exact(
                (self.rows, self.columns)[axis], compress(places[axis], self.blocks[axis]) + self.base
            )

    def store_indices(self, space: Workspace, places: Places) -> Array:
        """Of blocks at these places, which are in the layout's order. Gives the array for their values."""
        fitted = self.resized(len(places[0]))
        for compressed, array, indices in zip(
            ("csr", "csc"), (fitted.rows, fitted.columns), places, strict=True
        ):
            if self.layout != compressed:
                space.store_exact(array, indices + self.base)
        return fitted.values.at(0)


def expand(offsets: Values, count: int) -> Values:
    """The row of each element, out of at most `count`, from where each row starts."""
    lengths = np.diff(offsets)
    if offsets[0] or offsets[-1] > count or (lengths < 0).any():
        raise KernelFault("out-of-bounds", "a sparse matrix's offsets do not rise through its values")
    return np.repeat(np.arange(len(lengths)), lengths)


def compress(rows: Values, count: int) -> Any:
    """Where each of `count` rows starts, and where the last ends, given the sorted row of each element."""
    return np.searchsorted(rows, np.arange(count + 1))


def distinct(places: Places, columns: int) -> tuple[Places, Values]:
    """Each place once, row by row; and where among those each of the given ones is."""
    keys, index = np.unique(places[0] * columns + places[1], return_inverse=True)
    return np.divmod(keys, max(columns, 1)), index
