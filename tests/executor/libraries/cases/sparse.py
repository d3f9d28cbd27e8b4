"""cuSPARSE's generic products."""

from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64, I32, I64

PATTERN = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 1, 0]], bool)
PRODUCTS = {
    "plain": {},
    "f64-wide-indices": {"dtype": F64, "index": I64},
    "f16": {"dtype": F16, "compute": F32},
    "bf16": {"dtype": BF16, "compute": F32},
    "c64": {"dtype": C64},
    "c128-conjugated": {"dtype": C128, "op": 2},
    "transposed": {"op": 1},
    "one-based-const": {"base": 1, "const": "Const"},
    "beta-0-over-nan": {"beta": 0},
    "device-scalars": {"on_device": True},
    "empty": {"pattern": np.zeros_like(PATTERN)},
    "shapes-disagree": {"extra": 1},
}
DENSE = {
    "row-major": {"order": 2},
    "b-transposed": {"op_b": 1},
    "batched": {"batches": 2},
    "all-batched": {"batches": 2, "batched_a": True},
}
PARAMS = {
    "Csr": ("csrRowOffsets", "csrColInd", "csrValues"),
    "Csc": ("cscColOffsets", "cscRowInd", "cscValues"),
    "Coo": ("cooRowInd", "cooColInd", "cooValues"),
}


def cases():
    for layout in PARAMS:
        for routine, variants in (("SpMV", PRODUCTS), ("SpMM", PRODUCTS | DENSE)):
            for name, options in variants.items():
                case = partial(product, routine=routine, layout=layout, **options)
                yield f"cusparse/{routine}/{layout.lower()}-{name}", case
    yield "cusparse/whole/descriptors", descriptors


def sparse_matrix(bench, layout, pattern=PATTERN, dtype=F32, index=I32, base=0, const=""):
    major, minor = np.nonzero(pattern.T if layout == "Csc" else pattern)
    if layout != "Coo":
        major = np.searchsorted(major, np.arange(pattern.shape[layout == "Csc"] + 1))
    arrays = ((major + base).astype(index), (minor + base).astype(index), bench.eighths(len(minor), dtype))
    addresses = dict(zip(PARAMS[layout], map(bench.place, arrays), strict=True))
    index_types = ("cooIdxType",) if layout == "Coo" else (f"{name}Type" for name in PARAMS[layout][:2])
    return bench.create(
        f"cusparseCreate{const}{layout}",
        rows=len(pattern), cols=pattern.shape[1], nnz=len(minor), idxBase=base, valueType=CODES[dtype],
        **addresses, **dict.fromkeys(index_types, 2 if index == I32 else 3),
    )  # fmt: skip


def product(
    bench, routine, layout, dtype=F32, compute=None, op=0, op_b=0, order=1, batches=1, beta=-0.5, extra=0,
    on_device=False, batched_a=False, **storage,
):  # fmt: skip
    handle = bench.create("cusparseCreate")
    rows, columns = PATTERN.shape[:: -1 if op else 1]
    factors = {"alpha": np.array([1.5], compute or dtype), "beta": np.array([beta], compute or dtype)}
    if on_device:
        bench.call("cusparseSetPointerMode", handle=handle, mode=1)
        factors = {name: bench.place(value) for name, value in factors.items()}
    known = bench.place(bench.eighths(80, dtype))
    result = bench.place(bench.eighths(80, dtype) if beta else np.full(80, np.nan, dtype))
    arguments = {"handle": handle, "opA": op, "computeType": CODES[compute or dtype], **factors}
    arguments["matA"] = sparse_matrix(bench, layout, dtype=dtype, **storage)
    const, typed = storage.get("const", ""), {"valueType": CODES[dtype]}
    if routine == "SpMV":
        arguments["vecX"] = bench.create(
            f"cusparseCreate{const}DnVec", size=columns + extra, values=known, **typed
        )
        arguments["vecY"] = bench.create("cusparseCreateDnVec", size=rows, values=result, **typed)
    else:
        shape = dict(zip(("rows", "cols"), (columns + extra, 3)[:: -1 if op_b else 1], strict=True))
        typed |= {"ld": 6, "order": order}
        arguments["opB"] = op_b
        arguments["matB"] = bench.create(f"cusparseCreate{const}DnMat", **shape, values=known, **typed)
        arguments["matC"] = bench.create("cusparseCreateDnMat", rows=rows, cols=3, values=result, **typed)
        for name in ("matB", "matC") if batches > 1 else ():
            bench.call(
                "cusparseDnMatSetStridedBatch", dnMatDescr=arguments[name], batchCount=2, batchStride=40
            )
    if batched_a:
        setter = f"cusparse{'Coo' if layout == 'Coo' else 'Csr'}SetStridedBatch"
        bench.call(setter, spMatDescr=arguments["matA"], batchCount=2)
    bench.call(f"cusparse{routine}_bufferSize", **arguments)
    if const:
        bench.call(f"cusparse{routine}_preprocess", **arguments, externalBuffer=bench.scratch)
    bench.call(f"cusparse{routine}", **arguments, externalBuffer=bench.scratch)


def descriptors(bench):
    handle, data = bench.create("cusparseCreate"), bench.place(np.zeros(64, F32))
    bench.call("cusparseSetStream", handle=handle, streamId=0)
    for name in ("GetStream", "GetPointerMode", "Destroy"):
        bench.call(f"cusparse{name}", handle=handle)
    for layout, names in PARAMS.items():
        matrix = sparse_matrix(bench, layout, base=1)
        names = ("cooRows", "cooColumns", "cooValues") if layout == "Coo" else names
        bench.call(f"cusparse{layout}SetPointers", spMatDescr=matrix, **dict.fromkeys(names, data))
        bench.call("cusparseSpMatSetValues", spMatDescr=matrix, values=data + 16)
        if layout == "Csr":
            strides = {"offsetsBatchStride": 6, "columnsValuesBatchStride": 10}
            bench.call("cusparseCsrSetStridedBatch", spMatDescr=matrix, batchCount=2, **strides)
        elif layout == "Coo":
            bench.call("cusparseCooSetStridedBatch", spMatDescr=matrix, batchCount=3, batchStride=10)
        for name in ("Size", "Format", "IndexBase", "Values", "StridedBatch"):
            bench.call(f"cusparseSpMatGet{name}", spMatDescr=matrix)
        bench.call("cusparseDestroySpMat", spMatDescr=matrix)
    vector = bench.create("cusparseCreateDnVec", size=4, values=data, valueType=0)
    bench.call("cusparseDnVecSetValues", dnVecDescr=vector, values=data + 32)
    for name in ("DnVecGet", "DnVecGetValues", "DestroyDnVec"):
        bench.call(f"cusparse{name}", dnVecDescr=vector)
    dense = bench.create("cusparseCreateDnMat", rows=2, cols=3, ld=4, values=data, valueType=1, order=2)
    bench.call("cusparseDnMatSetValues", dnMatDescr=dense, values=data + 32)
    for name in ("DnMatGet", "DnMatGetValues", "DnMatGetStridedBatch", "DestroyDnMat"):
        bench.call(f"cusparse{name}", dnMatDescr=dense)
    bench.call("cusparseCreateDnMat", rows=4, cols=3, ld=2, values=data, valueType=0, order=1)
    bench.call("cusparseCreateDnVec", size=-1, values=data, valueType=0)
    old = bench.create("cusparseCreateMatDescr")
    for name, param in (
        ("Type", "type"),
        ("IndexBase", "base"),
        ("FillMode", "fillMode"),
        ("DiagType", "diagType"),
    ):
        bench.call(f"cusparseSetMat{name}", descrA=old, **{param: 1})
        bench.call(f"cusparseGetMat{name}", descrA=old)
    bench.call("cusparseDestroyMatDescr", descrA=old)
