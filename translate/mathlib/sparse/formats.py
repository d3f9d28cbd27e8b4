"""Changes of format, and sorts. They move numbers and round none."""

from collections.abc import Sequence
from math import prod

import numpy as np

from zluda_trace.translate.mathlib.dtypes import Values
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.sparse.matrix import Places, SparseMatrix, compress, distinct, expand
from zluda_trace.translate.mathlib.workspace import Alternatives, Workspace


def compress_rows(space: Workspace, rows: Array, offsets: Array, base: int) -> None:
    space.store_exact(offsets, compress(space.raw(rows) - base, offsets.size - 1) + base)


def expand_rows(space: Workspace, offsets: Array, rows: Array, base: int) -> None:
    found = expand(space.raw(offsets) - base, rows.size)
    space.store_exact(Array(rows.address, rows.dtype, found.shape, (1,)), found + base)


def sort(
    space: Workspace, keys: Sequence[Array], carried: Sequence[Array], offsets: Array | None, base: int
) -> None:
    """Reorder all the arrays by the `keys`, first to last, and within each row if there are `offsets`."""
    ranks = [space.raw(key) for key in keys]
    if offsets is not None:
        rows = expand(space.raw(offsets) - base, len(ranks[0]))
        ranks.insert(0, np.pad(rows, (0, len(ranks[0]) - len(rows)), constant_values=offsets.size))
    order = np.lexsort(ranks[::-1])
    for array in (*keys, *carried):
        space.store_exact(array, space.raw(array)[order])


def converted_places(space: Workspace, source: SparseMatrix, target: SparseMatrix) -> Places:
    """The blocks of `target` that hold an element of `source`."""
    return _into_blocks(source.places(space), target)[0]


def convert(space: Workspace, source: SparseMatrix, target: SparseMatrix, with_values: bool = True) -> None:
    """Into CSR or CSC. Blocks are filled up with zeros."""
    places = source.places(space)
    blocks, index = _into_blocks(places, target)
    values = space.raw(source.values.at(0))[: len(index)].copy() if with_values else None
    target.store_offsets(space, blocks)
    stored = target.store_indices(space, blocks)
    if values is not None:
        within = tuple(place % size for place, size in zip(places, target.block, strict=True))
        filled = np.zeros(stored.size, stored.dtype)
        filled[
            index * prod(target.block) + np.ravel_multi_index(within, target.block, order=target.block_order)
        ] = values
        space.store_exact(stored, filled)


def _into_blocks(places: Places, target: SparseMatrix) -> tuple[Places, Values]:
    """The blocks in order, and the block of each element. Single elements that share a place stay apart."""
    rows, columns = (place // size for place, size in zip(places, target.block, strict=True))
    if target.block != (1, 1):
        return distinct((rows, columns), target.blocks[1])
    order = np.lexsort((rows, columns) if target.layout == "csc" else (columns, rows))
    return (rows[order], columns[order]), np.argsort(order)


def to_dense(space: Workspace, source: SparseMatrix, target: Operand) -> None:
    places, whole = source.places(space), np.zeros(source.shape, target.dtype)
    whole[places] = space.raw(source.values.at(0))[: len(places[0])]
    space.store_exact(target, whole)


def nonzero_places(space: Workspace, source: Operand, target: SparseMatrix) -> Places:
    """In the order of the target's layout."""
    present = space.load(source) != 0
    if target.layout == "csc":
        columns, rows = np.nonzero(present.T)
    else:
        rows, columns = np.nonzero(present)
    return rows, columns


def from_dense(space: Workspace, source: Operand, target: SparseMatrix) -> None:
    """The target has its offsets already. cuSPARSE may store the elements of a row in any order."""
    places = nonzero_places(space, source, target)
    values, stored = space.raw(source)[places], target.store_indices(space, places)
    space.store_exact(stored, values)
    fitted, axis = target.resized(len(values)), int(target.layout == "csc")

    def is_valid(found: Sequence[Values]) -> bool:
        order = np.lexsort((found[0], places[axis]))
        same_places = np.array_equal(found[0][order], places[1 - axis] + target.base)
        return same_places and found[1][order].tobytes() == values.tobytes()

    space.alternatives.append(Alternatives(((fitted.columns, fitted.rows)[axis].at(0), stored), is_valid))
