"""cuSPARSE's conversions and sorts, and the sums and products whose result is sparse."""

from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from tests.executor.libraries.cases.solvers import TYPES
from tests.executor.libraries.cases.sparse import PARAMS, PATTERN, sparse_matrix
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64, I32, I64

TEXTS = "cusparse-formats/texts"
OTHER = np.array([[0, 1, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]], bool)


def compressed(pattern, base=0):
    rows, columns = np.nonzero(pattern)
    return (np.searchsorted(rows, np.arange(len(pattern) + 1)) + base).astype(I32), (columns + base).astype(
        I32
    )


def blank(bench, dtype=I32, count=26):
    return bench.place(np.full(count, 77, dtype))


def dense(bench, rows, columns, dtype, order=1, batches=1, values=None):
    leading = max(rows, columns) + 1
    stored = bench.eighths(batches * leading**2, dtype).reshape(batches, leading, leading)
    if values is not None:
        (stored[0].T if order == 1 else stored[0])[:rows, :columns] = values
    matrix = bench.create(
        "cusparseCreateDnMat", rows=rows, cols=columns, ld=leading, values=bench.place(stored),
        valueType=CODES[dtype], order=order,
    )  # fmt: skip
    if batches > 1:
        bench.call(
            "cusparseDnMatSetStridedBatch", dnMatDescr=matrix, batchCount=batches, batchStride=leading**2
        )
    return matrix


def legacy_descriptor(bench, base=0, upper=0, unit=0):
    descriptor = bench.create("cusparseCreateMatDescr")
    bench.call("cusparseSetMatIndexBase", descrA=descriptor, base=base)
    bench.call("cusparseSetMatFillMode", descrA=descriptor, fillMode=upper)
    bench.call("cusparseSetMatDiagType", descrA=descriptor, diagType=unit)
    return descriptor


def factors(dtype, beta=-0.5):
    return {"alpha": np.array([1.5], dtype), "beta": np.array([beta], dtype)}


def row_indices(bench, base=0, pattern=PATTERN):
    common = {"handle": bench.create("cusparseCreate"), "nnz": pattern.sum(), "m": 5, "idxBase": base}
    rows, offsets = (np.nonzero(pattern)[0] + base).astype(I32), compressed(pattern, base)[0]
    bench.call("cusparseXcoo2csr", cooRowInd=bench.place(rows), csrSortedRowPtr=blank(bench), **common)
    bench.call("cusparseXcsr2coo", csrSortedRowPtr=bench.place(offsets), cooRowInd=blank(bench), **common)


def identity(bench):
    bench.call(
        "cusparseCreateIdentityPermutation", handle=bench.create("cusparseCreate"), n=7, p=blank(bench)
    )


def sort(bench, name, base=0):
    arguments = {"handle": bench.create("cusparseCreate"), "m": 4, "n": 4, "nnz": 9}
    minor = bench.place(np.array([3, 0, 2, 1, 1, 0, 3, 2, 0], I32) + base)
    more = {"P": bench.place(np.arange(9, dtype=I32)[::-1] * 2), "pBuffer": bench.scratch}
    if name.startswith("coo"):
        arguments |= {"cooRowsA": bench.place(np.array([2, 2, 0, 3, 3, 1, 0, 2, 0], I32)), "cooColsA": minor}
    else:
        names = ("csrRowPtrA", "csrColIndA") if name == "csrsort" else ("cscColPtrA", "cscRowIndA")
        arguments |= {names[0]: bench.place(np.array([0, 3, 3, 7, 9], I32) + base), names[1]: minor}
        more["descrA"] = legacy_descriptor(bench, base)
    bench.call(f"cusparseX{name[:7]}_bufferSizeExt", **arguments)
    bench.call(f"cusparseX{name}", **arguments, **more)


def transpose(bench, dtype=F32, base=0, values=1):
    offsets, columns = map(bench.place, compressed(PATTERN, base))
    arguments = {
        "handle": bench.create("cusparseCreate"), "m": 5, "n": 4, "nnz": 10, "csrRowPtr": offsets,
        "csrColInd": columns, "csrVal": bench.place(bench.eighths(10, dtype)), "cscColPtr": blank(bench),
        "cscVal": bench.place(np.zeros(11, dtype), scratch=not values), "cscRowInd": blank(bench),
        "valType": CODES[dtype], "copyValues": values, "idxBase": base, "alg": 1,
    }  # fmt: skip
    bench.call("cusparseCsr2cscEx2_bufferSize", **arguments)
    bench.call("cusparseCsr2cscEx2", **arguments, buffer=bench.scratch)


def to_dense(bench, layout, dtype=F32, order=1, **storage):
    arguments = {"handle": bench.create("cusparseCreate"), "matB": dense(bench, 5, 4, dtype, order)}
    arguments["matA"] = sparse_matrix(bench, layout, dtype=dtype, **storage)
    bench.call("cusparseSparseToDense_bufferSize", **arguments)
    bench.call("cusparseSparseToDense", **arguments, externalBuffer=bench.scratch)


def unfilled(bench, layout, rows, columns, dtype, index=I32, base=0, room=26):
    """A matrix with no elements yet, and the call that gives it room for them."""
    arrays = dict(zip(PARAMS[layout], (blank(bench, of, room) for of in (index, index, dtype)), strict=True))
    types = ("cooIdxType",) if layout == "Coo" else (f"{name}Type" for name in PARAMS[layout][:2])
    matrix = bench.create(
        f"cusparseCreate{layout}", rows=rows, cols=columns, idxBase=base, valueType=CODES[dtype],
        **dict.fromkeys(types, 2 if index == I32 else 3), **dict(list(arrays.items())[: layout != "Coo"]),
    )  # fmt: skip
    if layout == "Coo":
        arrays = dict(zip(("cooRows", "cooColumns", "cooValues"), arrays.values(), strict=True))

    def give_room():
        bench.call("cusparseSpMatGetSize", spMatDescr=matrix)
        bench.call(f"cusparse{layout}SetPointers", spMatDescr=matrix, **arrays)

    return matrix, give_room


def from_dense(bench, layout, dtype=F32, order=1, pattern=PATTERN, **storage):
    values = bench.eighths(pattern.size, dtype).reshape(pattern.shape) * pattern
    source = dense(bench, *pattern.shape, dtype, order, values=values)
    target, give_room = unfilled(bench, layout, *pattern.shape, dtype, room=max(26, pattern.sum()), **storage)
    arguments = {"handle": bench.create("cusparseCreate"), "matA": source, "matB": target}
    bench.call("cusparseDenseToSparse_bufferSize", **arguments)
    bench.call("cusparseDenseToSparse_analysis", **arguments, externalBuffer=bench.scratch)
    give_room()
    bench.call("cusparseDenseToSparse_convert", **arguments, externalBuffer=bench.scratch)


def sparse_product(bench, dtype=F32, base=0, op=0, other=OTHER.T, beta=0, algorithm=0):
    c, give_room = unfilled(bench, "Csr", 5, other.shape[1], dtype, base=base)
    arguments = {
        "handle": bench.create("cusparseCreate"), "opA": op, "matC": c, "computeType": CODES[dtype],
        "alg": algorithm,
        "matA": sparse_matrix(bench, "Csr", PATTERN.T if op else PATTERN, dtype, base=base),
        "matB": sparse_matrix(bench, "Csr", other, dtype, base=base),
        "spgemmDescr": bench.create("cusparseSpGEMM_createDescr"), **factors(dtype, beta),
    }  # fmt: skip
    half = bench.SCRATCH_BYTES // 2
    for number, step in enumerate(("workEstimation", "compute"), 1):
        for buffer in (0, bench.scratch + (number - 1) * half)[bool(algorithm) and step == "compute" :]:
            room = {
                f"bufferSize{number}": np.array([buffer and half], I64),
                f"externalBuffer{number}": buffer,
            }
            bench.call(f"cusparseSpGEMM_{step}", **arguments, **room)
            if algorithm and step == "workEstimation" and buffer:
                estimate_memory(bench, arguments)
    give_room()
    bench.call("cusparseSpGEMM_copy", **arguments)
    bench.call("cusparseSpGEMM_destroyDescr", descr=arguments["spgemmDescr"])


def estimate_memory(bench, arguments):
    for buffer in (0, bench.scratch + bench.SCRATCH_BYTES // 4):
        room = {
            "bufferSize3": np.array([buffer and bench.SCRATCH_BYTES // 4], I64),
            "externalBuffer3": buffer,
        }
        room["bufferSize2"] = np.zeros(1, I64)
        bench.call("cusparseSpGEMM_estimateMemory", **arguments, **room, chunk_fraction=0.5)


def sampled(bench, dtype=F32, compute=None, op_a=0, op_b=0, order=1, beta=-0.5, k=3, **storage):
    arguments = {
        "handle": bench.create("cusparseCreate"), "opA": op_a, "opB": op_b, **factors(compute or dtype, beta),
        "matA": dense(bench, *(5, 3)[:: -1 if op_a else 1], dtype, order),
        "matB": dense(bench, *(k, 4)[:: -1 if op_b else 1], dtype, order),
        "matC": sparse_matrix(bench, "Csr", dtype=dtype, **storage), "computeType": CODES[compute or dtype],
    }  # fmt: skip
    bench.call("cusparseSDDMM_bufferSize", **arguments)
    for name in ("cusparseSDDMM_preprocess", "cusparseSDDMM"):
        bench.call(name, **arguments, externalBuffer=bench.scratch)


def add(bench, letter, base=0, on_device=False, beta=-0.5):
    dtype, handle, descriptor = TYPES[letter], bench.create("cusparseCreate"), legacy_descriptor(bench, base)
    structure = {"handle": handle, "m": 5, "n": 4, "descrC": descriptor, "csrSortedRowPtrC": blank(bench)}
    values = {"csrSortedValC": blank(bench, dtype), "csrSortedColIndC": blank(bench), **factors(dtype, beta)}
    for name, pattern in (("A", PATTERN), ("B", OTHER)):
        offsets, columns = map(bench.place, compressed(pattern, base))
        structure |= {f"descr{name}": descriptor, f"nnz{name}": pattern.sum()}
        structure |= {f"csrSortedRowPtr{name}": offsets, f"csrSortedColInd{name}": columns}
        values[f"csrSortedVal{name}"] = bench.place(bench.eighths(pattern.sum(), dtype))
    total = {}
    if on_device:
        bench.call("cusparseSetPointerMode", handle=handle, mode=1)
        values |= {name: bench.place(values[name]) for name in ("alpha", "beta")}
        total["nnzTotalDevHostPtr"] = blank(bench)
    bench.call(f"cusparse{letter}csrgeam2_bufferSizeExt", **structure, **values)
    bench.call("cusparseXcsrgeam2Nnz", **structure, **total, workspace=bench.scratch)
    bench.call(f"cusparse{letter}csrgeam2", **structure, **values, pBuffer=bench.scratch)


def texts(bench):
    for status in range(13):
        bench.call("cusparseGetErrorName", status=status)
        bench.call("cusparseGetErrorString", status=status)


def cases():
    based, typed = {"one-based": {"base": 1}}, {str(dtype): {"dtype": dtype} for dtype in (F64, C64, C128)}
    stored = based | {
        "wide": {"dtype": C128, "index": I64},
        "half": {"dtype": F16},
        "row-major": {"order": 2},
    }
    products = {"half": {"dtype": F16}, "bf16": {"dtype": BF16}, "transposed": {"op": 1}, "beta": {"beta": 2}}
    products |= {"empty": {"other": np.zeros((4, 5), bool)}, "shapes-disagree": {"other": OTHER}}
    products["in-chunks"] = {"algorithm": 5}
    samples = {
        "half": {"dtype": F16, "compute": F32},
        "transposed": {"op_a": 1, "op_b": 1},
        "beta-0": {"beta": 0},
    }
    samples |= {"row-major": {"order": 2}, "wide": {"index": I64}, "shapes-disagree": {"k": 2}}
    spread = np.arange(70 * 70).reshape(70, 70) % 19 == 0
    long_rows = {f"long-{order}": {"pattern": spread, "order": order} for order in (1, 2)}
    families = {
        "rows": (row_indices, based | {"empty": {"pattern": np.zeros_like(PATTERN)}}),
        "identity": (identity, {}),
        "csr2csc": (transpose, based | typed | {"structure": {"values": 0}}),
        "SpGEMM": (sparse_product, based | typed | products),
        "SDDMM": (sampled, based | typed | samples),
    }
    for name in ("coosortByRow", "coosortByColumn", "csrsort", "cscsort"):
        families[name] = (partial(sort, name=name), based)
    for layout in PARAMS:
        families[f"from{layout}"] = (partial(to_dense, layout=layout), stored)
        families[f"to{layout}"] = (partial(from_dense, layout=layout), stored | long_rows)
    for letter in TYPES:
        variants = based | {"device": {"on_device": True}, "beta-0": {"beta": 0}}
        families[f"{letter}csrgeam2"] = (partial(add, letter=letter), variants)
    for family, (case, variants) in families.items():
        for variant, options in ({"plain": {}} | variants).items():
            yield f"cusparse-formats/{family}/{variant}", partial(case, **options)
    yield f"{TEXTS}/all", texts
