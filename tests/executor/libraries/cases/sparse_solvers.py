"""cuSPARSE's triangular solves, and its routines for matrices of blocks (BSR)."""

from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from tests.executor.libraries.cases.solvers import TYPES
from tests.executor.libraries.cases.sparse import PATTERN, sparse_matrix
from tests.executor.libraries.cases.sparse_formats import blank, compressed, dense, factors, legacy_descriptor
from zluda_trace.tracer.api.description import function
from zluda_trace.translate.mathlib.dtypes import C64, C128, F32, F64, I32, I64

SQUARE = np.array([[1, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 1]], bool)
NO_PIVOT = SQUARE & (np.arange(16) != 10).reshape(4, 4)


def triangular(bench, routine, layout="Csr", dtype=F32, op=0, op_b=0, upper=0, unit=0, order=1, **storage):
    matrix = sparse_matrix(bench, layout, storage.pop("pattern", SQUARE), dtype, **storage)
    for attribute, value in enumerate((upper, unit)):
        about = {"spMatDescr": matrix, "attribute": attribute, "dataSize": 4}
        bench.call("cusparseSpMatSetAttribute", data=np.array([value], I32), **about)
        bench.call("cusparseSpMatGetAttribute", **about)
    plan = bench.create(f"cusparse{routine}_createDescr")
    arguments = {"handle": bench.create("cusparseCreate"), "opA": op, "matA": matrix}
    arguments |= {
        "alpha": np.array([1.5], dtype),
        "computeType": CODES[dtype],
        f"{routine.lower()}Descr": plan,
    }
    if routine == "SpSV":
        for name in ("vecX", "vecY"):
            values = bench.place(bench.eighths(5, dtype))
            arguments[name] = bench.create(
                "cusparseCreateDnVec", size=4, values=values, valueType=CODES[dtype]
            )
    else:
        arguments |= {"opB": op_b, "matB": dense(bench, *(4, 3)[:: -1 if op_b else 1], dtype, order)}
        arguments["matC"] = dense(bench, 4, 3, dtype, order)
    bench.call(f"cusparse{routine}_bufferSize", **arguments)
    bench.call(f"cusparse{routine}_analysis", **arguments, externalBuffer=bench.scratch)
    bench.call(f"cusparse{routine}_solve", **arguments)
    bench.call(f"cusparse{routine}_destroyDescr", descr=plan)


def blocks(bench, letter, routine, pattern=None, direction=0, op=0, op_b=0, beta=-0.5, zero=None, **settings):
    dtype, solves = TYPES[letter], routine.endswith("2")
    pattern = (SQUARE if solves else PATTERN) if pattern is None else pattern
    offsets, columns = map(bench.place, compressed(pattern, settings.get("base", 0)))
    values = bench.eighths(4 * pattern.sum(), dtype)
    if zero is not None:
        values[zero] = 0
    stored = {"bsrSortedVal": bench.place(values), "bsrSortedRowPtr": offsets, "bsrSortedColInd": columns}
    handle, known = bench.create("cusparseCreate"), bench.place(bench.eighths(100, dtype))
    result = bench.place(np.full(100, 7, dtype), scratch=zero is not None or pattern is NO_PIVOT)
    arguments = {
        "handle": handle, "dirA": direction, "transA": op, "transB": op_b, "transXY": op_b,
        "mb": len(pattern), "nb": 4, "kb": 4, "n": 3, "nnzb": pattern.sum(),
        "descrA": legacy_descriptor(bench, **settings),
        "blockDim": 2, "blockSize": 2, "ldb": 11, "ldc": 11, "ldx": 11, "pBuffer": bench.scratch,
        "f": known, "B": known, "x": result if solves else known, "y": result, "C": result, "X": result,
        **stored, **{f"{name}A": address for name, address in stored.items()}, **factors(dtype, beta),
    }  # fmt: skip
    if solves:
        arguments["info"] = bench.create(f"cusparseCreate{routine.title()}Info")
    for step in ("_bufferSize", "_analysis", "_solve") if solves else ("",):
        name = f"cusparse{letter}{routine}{step}"
        bench.call(name, **{key: value for key, value in arguments.items() if key in function(name).param})
        if step in ("_analysis", "_solve"):
            bench.call(f"cusparseX{routine}_zeroPivot", handle=handle, info=arguments["info"])
    if solves:
        bench.call(f"cusparseDestroy{routine.title()}Info", info=arguments["info"])


def generic_blocks(bench, order=2, dtype=F32):
    offsets, columns = map(bench.place, compressed(PATTERN))
    matrix = bench.create(
        "cusparseCreateBsr", brows=5, bcols=4, bnnz=10, rowBlockSize=2, colBlockSize=2, bsrRowOffsets=offsets,
        bsrColInd=columns, bsrValues=bench.place(bench.eighths(40, dtype)), bsrRowOffsetsType=2,
        bsrColIndType=2, valueType=CODES[dtype], order=order,
    )  # fmt: skip
    bench.call("cusparseSpMatGetSize", spMatDescr=matrix)
    bench.call("cusparseSpMatGetFormat", spMatDescr=matrix)
    bench.call(
        "cusparseSpMM", handle=bench.create("cusparseCreate"), matA=matrix, matB=dense(bench, 8, 3, dtype),
        matC=dense(bench, 10, 3, dtype), computeType=CODES[dtype], externalBuffer=bench.scratch,
        **factors(dtype),
    )  # fmt: skip


def convert_blocks(bench, letter, direction=0, base=0):
    dtype, descriptor = TYPES[letter], legacy_descriptor(bench, base)
    offsets, columns = map(bench.place, compressed(PATTERN, base))
    common = {"handle": bench.create("cusparseCreate"), "dirA": direction, "blockDim": 2}
    common |= {"descrA": descriptor, "descrC": descriptor}
    values = bench.place(bench.eighths(40, dtype))
    structure = common | {"m": 5, "n": 4, "csrSortedRowPtrA": offsets, "csrSortedColIndA": columns}
    structure["bsrSortedRowPtrC"] = blank(bench)
    bench.call("cusparseXcsr2bsrNnz", **structure)
    bench.call(
        f"cusparse{letter}csr2bsr", **structure, csrSortedValA=values, bsrSortedValC=blank(bench, dtype),
        bsrSortedColIndC=blank(bench),
    )  # fmt: skip
    bench.call(
        f"cusparse{letter}bsr2csr", **common, mb=5, nb=4, bsrSortedValA=values, bsrSortedRowPtrA=offsets,
        bsrSortedColIndA=columns, csrSortedValC=blank(bench, dtype, 41), csrSortedRowPtrC=blank(bench),
        csrSortedColIndC=blank(bench, count=41),
    )  # fmt: skip


def cases():
    solves = {"plain": {}, "upper": {"upper": 1}, "unit": {"unit": 1}, "transposed": {"op": 1}}
    solves["one-based"] = {"base": 1}
    generic = solves | {"coo": {"layout": "Coo"}, "wide": {"dtype": F64, "index": I64}, "c64": {"dtype": C64}}
    generic |= {"conjugated": {"dtype": C128, "op": 2, "upper": 1}, "no-pivot": {"pattern": NO_PIVOT}}
    b_transposed, by_column = {"b-transposed": {"op_b": 1}}, {"by-column": {"direction": 1}}
    for routine, variants in (
        ("SpSV", generic),
        ("SpSM", generic | b_transposed | {"row-major": {"order": 2}}),
    ):
        for variant, options in variants.items():
            yield f"cusparse-solvers/{routine}/{variant}", partial(triangular, routine=routine, **options)
    products = {"plain": {}, "one-based": {"base": 1}} | by_column
    solves |= by_column | {"conjugated": {"op": 2}, "no-pivot": {"pattern": NO_PIVOT}}
    solves |= {"zero-pivot": {"zero": 19}, "zero-pivot-one-based": {"zero": 19, "base": 1}}
    for routine, variants in (
        ("bsrmv", products | {"transposed": {"op": 1}}),
        ("bsrmm", products | b_transposed | {"transposed": {"op": 1}}),
        ("bsrsv2", solves),
        ("bsrsm2", solves | b_transposed),
        ("convert", products),
    ):
        case = convert_blocks if routine == "convert" else partial(blocks, routine=routine)
        for letter in TYPES:
            for variant, options in (variants if letter in "SZ" else {"plain": {}}).items():
                yield (
                    f"cusparse-solvers/{routine}/{letter}-{variant}",
                    partial(case, letter=letter, **options),
                )
    for order in (1, 2):
        yield f"cusparse-solvers/generic-blocks/order-{order}", partial(generic_blocks, order=order)
