"""Rows, members of a batch and channels whose sizes lie far apart: each must be within its own bound."""

from functools import partial
from math import prod

import numpy as np

from tests.executor.libraries.cases import blas, convolution, fourier, fused, sparse
from zluda_trace.tracer.api.description import constant
from zluda_trace.translate.mathlib.dtypes import BF16, F32

ROWS = 5


def cases():
    for kind in ("f32", "tf32", "bf16", "f64", "c64"):
        yield f"uneven/gemm/{kind}", partial(product, kind=kind)
    yield "uneven/trsm/f32", solve
    for kind in ("C2C", "R2C", "C2R"):
        for size in (15, 16, 127, 1001):
            yield f"uneven/fft/{kind}-{size}", partial(transforms, kind=kind, shape=(size,))
    yield "uneven/fft/R2C-2x1001", partial(transforms, kind="R2C", shape=(2, 1001))
    for epilogue in ("DEFAULT", "RELU", "GELU"):
        yield f"uneven/lt/{epilogue.lower()}", partial(matmul, epilogue=epilogue)
    yield "uneven/lt/bf16", partial(matmul, dtype=BF16)
    for layout in sparse.PARAMS:
        yield f"uneven/sparse/{layout.lower()}", partial(sparse_product, layout=layout)
    yield "uneven/gemm/f16-subnormal", partial(product, kind="f16", step=16.0)
    for kind in ("f16-to-f32", "f32", "c128"):
        yield f"uneven/drift/{kind}", partial(one_sided, kind=kind)
    yield "uneven/lt/relu-at-zero", relu_at_zero
    for label in ("rounding-tf32", "rounding-fft", "rounding-winograd"):
        yield f"uneven/convolution/{label}", partial(convolve, **convolution.CONVOLUTIONS[label])


def shrinking(values, rows=ROWS, step=256.0):
    """Each row is `step` times smaller than the one before."""
    return (values.reshape(rows, -1) * step ** -np.arange(rows)[:, None]).astype(values.dtype)


def product(bench, kind, k=256, n=8, step=256.0):
    fixed = blas.gemm_types(kind)
    types = fixed["types"]
    bench.call(
        "cublasGemmEx",
        handle=bench.create("cublasCreate_v2"),
        **{name: fixed[name] for name in ("Atype", "Btype", "Ctype", "computeType")},
        A=bench.place(shrinking(bench.noise(ROWS * k, types["A"]), step=step)),
        B=bench.place(bench.noise(n * k, types["B"])),
        C=bench.place(np.zeros(8 * n, types["C"])),
        alpha=np.ones(1, types["alpha"]), beta=np.zeros(1, types["beta"]),
        transa=1, m=ROWS, n=n, k=k, lda=k, ldb=k, ldc=8, algo=-1,
    )  # fmt: skip


def one_sided(bench, kind):
    """Equal terms, whose roundings add up."""
    bench.noise = lambda count, dtype: np.full(count, 0.075, dtype)
    product(bench, kind, k=2048, n=1, step=1.0)


def relu_at_zero(bench):
    """A sum of exactly zero passes."""
    bench.eighths = np.zeros
    fused.matmul(bench, epilogue="RELU_AUX")


def solve(bench, n=32):
    a = bench.place(bench.noise(n * n, F32) / 8 + np.eye(n, dtype=F32).ravel())
    b = bench.place(shrinking(bench.noise(n * ROWS, F32)))
    handle = bench.create("cublasCreate_v2")
    bench.call("cublasStrsm_v2", handle=handle, m=n, n=ROWS, alpha=np.ones(1, F32), A=a, lda=n, B=b, ldb=n)


def transforms(bench, kind, shape):
    target = fourier.KINDS[kind][1]
    plan = bench.create(
        "cufftPlanMany", rank=len(shape), n=list(shape), type=constant(f"CUFFT_{kind}"), batch=ROWS
    )
    source = bench.place(shrinking(fourier.signal(bench, kind, shape, ROWS)), scratch=target.kind != "c")
    fourier.execute(bench, kind, plan, source, bench.place(np.zeros(ROWS * prod(shape), target)))


def matmul(bench, **options):
    """The second half of the columns are the small ones."""
    noise = bench.noise
    bench.noise = lambda count, dtype: shrinking(noise(count, dtype), 2).ravel()
    fused.matmul(bench, k=64, transa=1, beta=0, **options)


def sparse_product(bench, layout):
    """Each of the matrix's values is 256 times smaller than the one before."""
    noise = bench.noise
    bench.eighths = lambda count, dtype: shrinking(
        noise(count, dtype), count if count == sparse.PATTERN.sum() else 1
    ).ravel()
    sparse.product(bench, "SpMM", layout, beta=0)


def convolve(bench, **options):
    """The second image, and the second half of the filters, are the small ones."""
    noise = bench.noise
    bench.noise = lambda count, dtype: shrinking(noise(count, dtype), 2).ravel()
    convolution.convolve(bench, "Forward", 0, beta=0, **options)
