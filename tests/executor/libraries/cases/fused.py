"""cuBLASLt."""

from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from zluda_trace.tracer.api.description import constant
from zluda_trace.translate.mathlib.dtypes import BF16, C64, E4M3, E5M2, F16, F32, F64, I8, I32, I64, U8, U64

EPILOGUES = """
    RELU BIAS RELU_BIAS RELU_AUX RELU_AUX_BIAS DRELU DRELU_BGRAD GELU GELU_BIAS GELU_AUX GELU_AUX_BIAS DGELU
    DGELU_BGRAD BGRADA BGRADB
""".split()  # noqa: SIM905
FP8 = {"transa": 1, "result": BF16, "scales": "AB"}
PRODUCTS = {
    "f32": {},
    "tf32-long": {"compute": 77, "k": 1024},
    "f16": {"dtype": F16, "compute": 64, "scalars": F16},
    "bf16-long": {"dtype": BF16, "k": 2048},
    "f16-to-f32": {"dtype": F16, "result": F32},
    "f64": {"dtype": F64, "compute": 70, "scalars": F64},
    "c64-conjugated": {"dtype": C64, "scalars": C64, "transa": 2},
    "i8": {"dtype": I8, "result": I32, "compute": 72, "scalars": I32, "transa": 1},
    "i8-to-i8": {"dtype": I8, "compute": 72, "transa": 1, "alpha": 0.125},
    "e4m3": {"dtype": E4M3, **FP8},
    "e4m3-long": {"dtype": E4M3, **FP8, "k": 1024, "result": F32},
    "e4m3-long-fast": {"dtype": E4M3, **FP8, "k": 1024, "result": F32, "fast": True},
    "e5m2-by-e4m3": {"dtype": E5M2, "second": E4M3, **FP8},
    "e4m3-to-e4m3": {"dtype": E4M3, **FP8, "stored": E4M3, "scales": "ABD", "amax": True},
    "transposed": {"transa": 1, "transb": 1},
    "row-major": {"order": 1},
    "row-major-transposed": {"order": 1, "transb": 1},
    "batched": {"batches": 2},
    "batched-bias": {"batches": 2, "epilogue": "BIAS"},
    "pointer-batch": {"batches": 2, "tables": True},
    "in-place": {"in_place": True},
    "beta-0-over-nan": {"beta": 0},
    "device-scalars": {"pointer_mode": 1},
    "vector-factors": {"pointer_mode": 2},
    "vector-alpha-alone": {"pointer_mode": 3},
    "vector-alpha": {"pointer_mode": 4},
    "i8-vector-alpha": {"dtype": I8, "compute": 72, "transa": 1, "pointer_mode": 4},
    "k-0": {"k": 0},
    "shapes-disagree": {"extra_k": 4},
    "short-ld": {"padding": -1},
    **{f"{name.lower()}": {"epilogue": name, "transb": int(name == "BGRADB")} for name in EPILOGUES},
    **{
        f"bf16-{name.lower()}": {"epilogue": name, "dtype": BF16}
        for name in ("GELU_AUX_BIAS", "DGELU", "BIAS")
    },
}


def cases():
    for name, options in PRODUCTS.items():
        yield f"cublaslt/matmul/{name}", partial(matmul, **options)
    for order in (0, 1):
        yield f"cublaslt/transform/order-{order}", partial(transform, order=order)
    yield "cublaslt/whole/attributes", attributes


def set_attribute(bench, kind, descriptor, name, value, dtype=I32):
    names = {"MatmulDesc": ("matmulDesc", "MATMUL_DESC"), "MatrixLayout": ("matLayout", "MATRIX_LAYOUT")}
    names |= {"MatmulPreference": ("pref", "MATMUL_PREF")}
    param, prefix = names.get(kind, ("transformDesc", "MATRIX_TRANSFORM_DESC"))
    chosen = {param: descriptor, "attr": constant(f"CUBLASLT_{prefix}_{name}")}
    bench.call(
        f"cublasLt{kind}SetAttribute", **chosen, buf=np.array([value], dtype), sizeInBytes=dtype.itemsize
    )
    return chosen


def matrix(bench, fill, dtype, shape, order=0, batches=1, padding=16, tables=False):
    """The address of a new matrix, and its layout."""
    leading = shape[order] + padding
    layout = bench.create(
        "cublasLtMatrixLayoutCreate", type=CODES[dtype], rows=shape[0], cols=shape[1], ld=leading
    )
    size = max(leading * shape[1 - order], 16)
    change = partial(set_attribute, bench, "MatrixLayout", layout)
    change("ORDER", order)
    change("BATCH_COUNT", batches)
    address = bench.place(fill(size * batches, dtype))
    if tables:
        change("BATCH_MODE", 1)
        return bench.place(np.array([address + size * dtype.itemsize, address], U64)), layout
    change("STRIDED_BATCH_OFFSET", size, I64)
    return address, layout


def matmul(
    bench, dtype=F32, second=None, result=None, stored=None, scalars=F32, compute=68, m=16, n=16, k=32,
    extra_k=0, transa=0, transb=0, epilogue="DEFAULT", pointer_mode=0, alpha=2, beta=-1, scales="",
    amax=False, fast=False, in_place=False, **storage,
):  # fmt: skip
    result = result or dtype
    handle = bench.create("cublasLtCreate")
    operation = bench.create("cublasLtMatmulDescCreate", computeType=compute, scaleType=CODES[scalars])
    change = partial(set_attribute, bench, "MatmulDesc", operation)
    for name, value in (("TRANSA", transa), ("TRANSB", transb), ("POINTER_MODE", pointer_mode)):
        change(name, value)
    change("EPILOGUE", constant(f"CUBLASLT_EPILOGUE_{epilogue}"))
    if "BIAS" in epilogue or "BGRAD" in epilogue:
        change("BIAS_POINTER", bench.place(bench.eighths(max(m, n), result)), U64)
    if "AUX" in epilogue or epilogue[:5] in ("DRELU", "DGELU"):
        saved = bench.eighths(16 * n, I8).view(U8) if "RELU" in epilogue else bench.eighths(m * n, result)
        change("EPILOGUE_AUX_POINTER", bench.place(saved), U64)
        change("EPILOGUE_AUX_LD", 128 if "RELU" in epilogue else m, I64)
    for operand in scales:
        change(f"{operand}_SCALE_POINTER", bench.place(np.array([8 if operand == "D" else 1.5], F32)), U64)
    if amax:
        change("AMAX_D_POINTER", bench.place(np.zeros(1, F32)), U64)
    if fast:
        change("FAST_ACCUM", 1, I8)

    fill = bench.noise if k > 32 else bench.eighths
    a = matrix(bench, fill, dtype, (k, m) if transa else (m, k), **storage)
    b = matrix(bench, fill, second or dtype, (n, k) if transb else (k + extra_k, n), **storage)
    c = matrix(bench, fill if beta else _nans, result, (m, n), **storage)
    d = c if in_place else matrix(bench, fill, stored or result, (m, n), **storage)
    factors = {"alpha": np.array([alpha], scalars), "beta": np.array([beta], scalars)}
    if pointer_mode == 1:
        factors = {name: bench.place(value) for name, value in factors.items()}
    elif pointer_mode:
        for name in ("alpha", "beta") if pointer_mode == 2 else ("alpha",):
            factors[name] = bench.place(bench.eighths(m, scalars))
    layouts = {f"{name}desc": layout for name, (_, layout) in zip("ABCD", (a, b, c, d), strict=True)}
    preference = bench.create("cublasLtMatmulPreferenceCreate")
    set_attribute(bench, "MatmulPreference", preference, "MAX_WORKSPACE_BYTES", bench.SCRATCH_BYTES, U64)
    if k == 32 and not extra_k and "padding" not in storage:
        bench.call(
            "cublasLtMatmulAlgoGetHeuristic",
            lightHandle=handle, operationDesc=operation, **layouts, preference=preference,
            requestedAlgoCount=1,
        )  # fmt: skip
    bench.call(
        "cublasLtMatmul",
        lightHandle=handle, computeDesc=operation, A=a[0], B=b[0], C=c[0], D=d[0], **layouts, **factors,
        workspace=bench.scratch, workspaceSizeInBytes=bench.SCRATCH_BYTES,
    )  # fmt: skip


def _nans(count, dtype):
    return np.full(count, np.nan, dtype)


def transform(bench, order):
    operation = bench.create("cublasLtMatrixTransformDescCreate", scaleType=CODES[F32])
    chosen = set_attribute(bench, "MatrixTransformDesc", operation, "TRANSA", 1)
    bench.call("cublasLtMatrixTransformDescGetAttribute", **chosen, sizeInBytes=4)
    a = matrix(bench, bench.eighths, F32, (5, 3), padding=1)
    b = matrix(bench, bench.eighths, F32, (3, 5), padding=2)
    c = matrix(bench, _nans, F32, (3, 5), order, padding=3)
    bench.call(
        "cublasLtMatrixTransform",
        lightHandle=bench.create("cublasLtCreate"), transformDesc=operation, alpha=np.array([2], F32),
        beta=np.array([0.5], F32), A=a[0], Adesc=a[1], B=b[0], Bdesc=b[1], C=c[0], Cdesc=c[1],
    )  # fmt: skip
    bench.call("cublasLtMatrixTransformDescDestroy", transformDesc=operation)


def attributes(bench):
    """Every attribute's size and default, and the answer to a buffer of the wrong size."""
    numbers = (*range(9), *range(10, 16), *range(17, 27), *range(31, 38))
    made = {
        "MatmulDesc": ("matmulDesc", {"computeType": 68, "scaleType": 0}, numbers),
        "MatrixLayout": ("matLayout", {"type": 2, "rows": 3, "cols": 4, "ld": 5}, range(9)),
        "MatmulPreference": ("pref", {}, (0, 1, 3, 5, 6, 7, 8, 9, 12)),
    }  # fmt: skip
    for kind, (param, arguments, numbers) in made.items():
        descriptor = {param: bench.create(f"cublasLt{kind}Create", **arguments)}
        for number in numbers:
            asked = bench.call(
                f"cublasLt{kind}GetAttribute", **descriptor, attr=number, buf=None, sizeInBytes=0
            )
            size = asked.output("sizeWritten") or 4
            bench.call(f"cublasLt{kind}GetAttribute", **descriptor, attr=number, sizeInBytes=size)
        bench.call(f"cublasLt{kind}SetAttribute", **descriptor, attr=0, buf=np.zeros(2, U8), sizeInBytes=2)
        bench.call(f"cublasLt{kind}Destroy", **descriptor)
    bench.call("cublasLtDestroy", lightHandle=bench.create("cublasLtCreate"))
