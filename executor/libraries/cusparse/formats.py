"""Conversions between formats, and sorts."""

from dataclasses import replace
from functools import partial

import numpy as np

from zluda_trace.executor.libraries.cusparse.descriptors import INVALID_VALUE
from zluda_trace.executor.libraries.cusparse.request import Request, routine
from zluda_trace.executor.libraries.work import Routine
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.sparse import formats
from zluda_trace.translate.mathlib.workspace import Workspace


@routine("X{coo2csr,csr2coo}")
def row_indices(r: Request) -> Routine | None:
    rows, offsets = r.indices("cooRowInd", r.size("nnz")), r.indices("csrSortedRowPtr", r.size("m") + 1)
    convert = formats.compress_rows if r.call.function.name.endswith("csr") else formats.expand_rows
    return partial(convert, rows=rows, offsets=offsets, base=r.choice("idxBase")) if r["m"] else None


@routine("CreateIdentityPermutation")
def identity(r: Request) -> Routine:
    target = r.indices("p", r.size("n"))
    return lambda space: space.store_exact(target, np.arange(target.size))


@routine("XcoosortBy{Row,Column}")
def sort_coordinates(r: Request) -> Routine:
    rows, columns, permutation = (r.indices(name, r.size("nnz")) for name in ("cooRowsA", "cooColsA", "P"))
    keys = [rows, columns] if r.call.function.name.endswith("Row") else [columns, rows]
    return partial(formats.sort, keys=keys, carried=[permutation], offsets=None, base=0)


@routine("X{csr,csc}sort")
def sort_compressed(r: Request) -> Routine | None:
    by_row = "csrRowPtrA" in r.call
    major, minor, count = ("csrRowPtrA", "csrColIndA", "m") if by_row else ("cscColPtrA", "cscRowIndA", "n")
    offsets, base = r.indices(major, r.size(count) + 1), r.legacy("descrA").IndexBase
    keys, carried = ([r.indices(name, r.size("nnz"))] for name in (minor, "P"))
    return partial(formats.sort, keys=keys, carried=carried, offsets=offsets, base=base) if r["nnz"] else None


@routine("Csr2cscEx2{,_bufferSize}")
def transpose(r: Request) -> Routine:
    shape, base = (r.size("m"), r.size("n")), r.choice("idxBase")
    source = r.compressed(("csrRowPtr", "csrColInd", "csrVal"), shape, base).resized(r.size("nnz"))
    mirror = r.compressed(("cscColPtr", "cscRowInd", "cscVal"), shape[::-1], base)
    target = replace(mirror, layout="csc", blocks=shape, rows=mirror.columns, columns=mirror.rows)
    return partial(formats.convert, source=source, target=target, with_values=bool(r.choice("copyValues")))


@routine("{S,D,C,Z}bsr2csr")
def from_blocks(r: Request) -> Routine:
    source = r.sorted_matrix("bsr", "A", (r.size("mb"), r.size("nb")))
    target = r.sorted_matrix("csr", "C", source.shape)
    return lambda space: formats.convert(space, source.counted(space), target)


@routine("Xcsr2bsrNnz", "{S,D,C,Z}csr2bsr")
def into_blocks(r: Request) -> Routine:
    source = r.sorted_matrix("csr", "A", (r.size("m"), r.size("n")))
    target = r.sorted_matrix("bsr", "C", (-(-r["m"] // r.block), -(-r["n"] // r.block)))
    if "nnzTotalDevHostPtr" not in r.call:
        return lambda space: formats.convert(space, source.counted(space), target)
    total = r.count("nnzTotalDevHostPtr")

    def count(space: Workspace) -> None:
        places = formats.converted_places(space, source.counted(space), target)
        target.store_offsets(space, places)
        space.store_exact(total, len(places[0]))

    return count


@routine("SparseToDense{,_bufferSize}")
def to_dense(r: Request) -> Routine:
    source, target = r.sparse("matA").matrix(), r.single("matB")
    require(source.shape == target.shape and source.values.dtype == target.dtype, INVALID_VALUE)
    return partial(formats.to_dense, source=source, target=target)


@routine("DenseToSparse_{bufferSize,analysis,convert}")
def from_dense(r: Request) -> Routine:
    source, result = r.single("matA"), r.sparse("matB")
    target = result.matrix()
    require(source.shape == target.shape and source.dtype == target.values.dtype, INVALID_VALUE)
    require(target.block == (1, 1), INVALID_VALUE)
    if r.call.function.name.endswith("convert"):
        return partial(formats.from_dense, source=source, target=target)
    r.waits = True

    def count(space: Workspace) -> None:
        places = formats.nonzero_places(space, source, target)
        target.store_offsets(space, places)
        result.count = len(places[0])

    return count
