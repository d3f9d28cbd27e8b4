"""cuBLAS. Arguments are chosen by their names, so each variant applies to every routine that has them."""

import re
from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from zluda_trace.tracer.api.description import function, library
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64, I8, I32, I64, U64

TYPED = """
    amax amin asum axpy copy dot dotc dotu nrm2 rot rotg rotm rotmg scal swap
    gbmv gemv gemvBatched gemvStridedBatched ger gerc geru hbmv hemv her her2 hpmv hpr hpr2 sbmv spmv spr spr2
    symv syr syr2 tbmv tbsv tpmv tpsv trmv trsv
    gemm gemm3m gemmBatched gemm3mBatched gemmStridedBatched gemm3mStridedBatched hemm her2k herk herkx symm
    syr2k syrk syrkx trmm trsm trsmBatched geam dgmm tpttr trttp
    getrfBatched getrsBatched getriBatched matinvBatched
""".split()  # noqa: SIM905
NAMED = re.compile(rf"cublas(I?[SDCZsdcz]|Sc|Dz|Cs|Zd|H|HS[HS]|TS[TS])({'|'.join(TYPED)})(_v2)?(_64)?")
C_TYPES = {
    "float": F32, "double": F64, "float2": C64, "double2": C128,
    "half": F16, "uint16_t": BF16, "int32_t": I32, "int64_t": I64,
}  # fmt: skip

ELEMENTS = 64
PLAIN = {
    "m": 3, "n": 4, "k": 2, "kl": 1, "ku": 2, "nrhs": 2, "lda": 6, "ldb": 5, "ldc": 7, "lda_inv": 5,
    "incx": 1, "incy": 1, "strideA": 32, "strideB": 24, "strideC": 32, "stridex": 16, "stridey": 20,
    "batchCount": 2, "batchSize": 2, "algo": -1, "alpha": 1.5 + 0.5j, "beta": -0.5 + 0.25j,
}  # fmt: skip
VARIANTS = {
    "plain": {},
    "transposed": {"trans": 1, "transa": 1, "uplo": 1, "side": 1, "mode": 1, "incx": 2, "incy": 3},
    "backwards": {"trans": 2, "transa": 2, "transb": 1, "diag": 1, "incx": -2, "incy": -1},
    "second-conjugated": {"transb": 2, "uplo": 1, "diag": 1, "strideA": 0, "incy": -3},
    "beta-0-over-nan": {"beta": 0},
    "alpha-0-over-nan": {"alpha": 0},
    "n-0": {"n": 0},
    "m-0": {"m": 0},
    "k-0": {"k": 0},
    "batch-0": {"batchCount": 0, "batchSize": 0},
    "negative-n": {"n": -1},
    "short-lda": {"lda": 1},
    "incx-0": {"incx": 0},
    "bad-enum": {"trans": 7, "transa": 7, "uplo": 7},
    "no-pivots": {"P": 0, "devIpiv": 0},
    "device-scalars": {},
}
WIDE_VARIANTS = ("backwards", "transposed")
"""The 64-bit functions share their code with the others, so fewer cases do."""
SCALARS = {"alpha", "beta", "a", "b", "c", "s", "d1", "d2", "x1", "y1", "param", "result"}

COMPUTE_16F, COMPUTE_32F, PEDANTIC, COMPUTE_64F, COMPUTE_32I = 64, 68, 69, 70, 72
FAST_16F, FAST_16BF, FAST_TF32 = 74, 75, 77
GEMM_TYPES = {
    "f32": (F32, F32, F32, COMPUTE_32F),
    "f16": (F16, F16, F16, COMPUTE_16F),
    "f16-in-f32": (F16, F16, F32, COMPUTE_32F),
    "f16-to-f32": (F16, F32, F32, COMPUTE_32F),
    "bf16": (BF16, BF16, F32, COMPUTE_32F),
    "bf16-to-f32": (BF16, F32, F32, COMPUTE_32F),
    "pedantic": (F32, F32, F32, PEDANTIC),
    "tf32": (F32, F32, F32, FAST_TF32),
    "fast-f16": (F32, F32, F32, FAST_16F),
    "fast-bf16": (F32, F32, F32, FAST_16BF),
    "f64": (F64, F64, F64, COMPUTE_64F),
    "c64": (C64, C64, C64, COMPUTE_32F),
    "c64-tf32": (C64, C64, C64, FAST_TF32),
    "c128": (C128, C128, C128, COMPUTE_64F),
    "i8": (I8, I32, I32, COMPUTE_32I),
    "i8-to-f32": (I8, F32, F32, COMPUTE_32F),
    "old-compute-type": (F32, F32, F32, 0),
    "mismatched": (F32, F16, F32, COMPUTE_32F),
}
"""The types of A and B, of C, and of alpha and beta, and the compute type."""
GEMM_EX = ("cublasGemmEx", "cublasGemmBatchedEx", "cublasGemmStridedBatchedEx")
NARROW_GEMM_EX = {
    "cublasSgemmEx": ("f32", "f16-in-f32", "bf16-to-f32"),
    "cublasCgemmEx": ("c64",),
    "cublasCgemm3mEx": ("c64",),
}
GIVENS = (
    (2, 3, 4, 1),
    (2, 3, 1, -4),
    (2, 3, 1, 0),
    (2, 3, 0, 1),
    (-1, 3, 1, 1),
    (1e9, 1e-9, 1, 1),
    (1, 1, 0, 0),
)
VECTOR_EX = ("Nrm2", "Dot", "Dotc", "Scal", "Axpy", "Rot", "Copy", "Swap", "Asum", "Iamax", "Iamin")


def cases():
    for name in sorted(library("cublas").exports()):
        if NAMED.fullmatch(name) and "handle" in function(name).param:
            yield from _variants(name, "", {}, WIDE_VARIANTS if name.endswith("_64") else VARIANTS)
    for name, kinds in (dict.fromkeys(GEMM_EX, GEMM_TYPES) | NARROW_GEMM_EX).items():
        for index, kind in enumerate(kinds):
            variants = ("plain", "transposed", "beta-0-over-nan") if index else VARIANTS
            yield from _variants(name, f"{kind}-", gemm_types(kind), variants)
        yield from _variants(f"{name}_64", "", gemm_types(next(iter(kinds))), WIDE_VARIANTS)
    for routine in VECTOR_EX:
        for dtype, variants in ((F32, VARIANTS), (F16, ("plain",)), (BF16, ("plain",)), (C128, ("plain",))):
            yield from _variants(f"cublas{routine}Ex", f"{dtype}-", _vector_types(routine, dtype), variants)
        yield from _variants(f"cublas{routine}Ex_64", "", _vector_types(routine, F32), WIDE_VARIANTS)
    for kind in GEMM_TYPES:
        for k in (64, 4096):
            yield f"cublas/rounding/{kind}-{k}", partial(long_product, kind=kind, k=k)
    for mode in (0, 1, 2, 3, 16):
        yield f"cublas/rounding/math-mode-{mode}", partial(math_mode, mode=mode)
    for flag in (-2, 0, 1):
        yield f"cublas/cublasSrotm_v2/flag{flag}", partial(routine_case, name="cublasSrotm_v2", flag=flag)
    for index, numbers in enumerate(GIVENS):
        changes = dict(zip(("d1", "d2", "x1", "y1", "a", "b"), (*numbers, *numbers[2:]), strict=True))
        for name in ("cublasDrotmg_v2", "cublasDrotg_v2", "cublasZrotg_v2"):
            yield f"cublas/{name}/given-{index}", partial(routine_case, name=name, changes=changes)
    for name in ("cublasSgemmGroupedBatched", "cublasDgemmGroupedBatched", "cublasGemmGroupedBatchedEx"):
        for export in (name, f"{name}_64"):
            yield f"cublas/{export}/plain", partial(groups, name=export)
    for case in (long_vectors, large_solve, scale_nans, settings):
        yield f"cublas/whole/{case.__name__}", case


def _variants(name, label, fixed, variants):
    names = set(function(name).param)
    for variant in variants:
        changes = VARIANTS[variant]
        if variant == "incx-0" and re.search("rot|swap", name, re.IGNORECASE):
            continue  # Every thread would write the one element of x.
        if variant == "bad-enum" and "gemv" in name:
            continue  # cuBLAS 13.1 takes it, and computes something that is neither product.
        if names & (SCALARS if variant == "device-scalars" else set(changes) or names):
            on_device = variant == "device-scalars"
            case = partial(routine_case, name=name, changes=fixed | changes, on_device=on_device)
            yield f"cublas/{name}/{label}{variant}", case


def gemm_types(kind):
    operands, result, scalars, compute = GEMM_TYPES[kind]
    types = dict.fromkeys("AB", operands) | {"C": result, "alpha": scalars, "beta": scalars}
    codes = {f"{matrix}type": CODES[types[matrix]] for matrix in "ABC"}
    aligned = {"m": 4, "k": 4, "lda": 8, "ldb": 4, "ldc": 8} if operands == I8 else {}
    return {"types": types, "computeType": compute, **codes, **aligned}


def _vector_types(routine, dtype):
    execution = dtype if dtype == C128 else F32
    result = F64 if dtype == C128 and routine in ("Nrm2", "Asum") else dtype
    types = {"x": dtype, "y": dtype, "alpha": execution, "c": dtype, "s": dtype, "result": result}
    if result == F64:
        execution = F64
    codes = {f"{name}Type": CODES[of] for name, of in types.items()}
    executions = dict.fromkeys(("executionType", "executiontype"), CODES[execution])
    return {"types": types, "csType": CODES[dtype], **codes, **executions}


def routine_case(bench, name, changes=None, on_device=False, flag=-1):
    wanted = PLAIN | (changes or {})
    arguments = {"handle": bench.create("cublasCreate_v2")}
    if on_device:
        bench.call("cublasSetPointerMode_v2", handle=arguments["handle"], mode=1)
    params = function(name).params
    unread = {"y", "C"} if wanted["beta"] == 0 else set()
    unread |= {"B"} if unread and "geam" in name else set()
    unread |= {"A", "AP", "x"} if wanted["alpha"] == 0 and "scal" not in name else set()
    for param in params[1:]:
        if param.type.kind != "pointer" or wanted.get(param.name) == 0 and param.name not in SCALARS:  # noqa: RUF021
            arguments[param.name] = wanted.get(param.name, 0)
            continue
        short, element = param.name.removesuffix("array"), param.type.target
        table = element.kind == "pointer"
        c_type = (element.target if table else element).name.removeprefix("const ")
        dtype = C_TYPES.get(c_type) or wanted.get("types", {}).get(short, U64)
        if short in SCALARS:
            value = _scalar(bench, short, dtype, wanted, flag)
            if on_device or function(name).slot[short].reads:
                arguments[short] = bench.place(value) if on_device else value
        elif dtype == I32 and short != "C":
            if param.space != "host":
                arguments[short] = bench.place(np.array([3, 2, 4, 4, 1, 4, 3, 4], I32))
        else:
            values = [bench.eighths(ELEMENTS, dtype) for _ in range(2 if table else 1)]
            if short in unread and dtype.kind != "i" and not (short == "C" and "trmm" in name):
                values = [np.full_like(part, np.nan) for part in values]
            if short == "A" and re.search("getr|matinv", name):
                for part in values:  # Distinct magnitudes, so that no two rows tie for a pivot.
                    part *= 1 + np.arange(ELEMENTS) / 64
            addresses = [bench.place(part) for part in values]
            arguments[param.name] = bench.place(np.array(addresses[::-1], U64)) if table else addresses[0]
    bench.call(name, **arguments)


def _scalar(bench, name, dtype, wanted, flag):
    if name == "param":
        return np.array([flag, 0.5, -1.25, 2, 0.75], dtype)
    if name in ("alpha", "beta"):
        value = complex(wanted[name])
        return np.array([value if dtype.kind == "c" else value.real * (2 if dtype == I32 else 1)], dtype)
    if name in wanted:
        return np.array([wanted[name]], dtype)
    return bench.eighths(1, dtype)


def groups(bench, name):
    dtype = F64 if "Dgemm" in name else F32
    tables = {
        f"{matrix}array": bench.place(
            np.array([bench.place(bench.eighths(24, dtype)) for _ in range(3)], U64)
        )
        for matrix in "ABC"
    }
    bench.call(
        name,
        handle=bench.create("cublasCreate_v2"), **tables,
        **({"computeType": COMPUTE_32F} if "Ex" in name else {}),
        transa_array=[0, 1], transb_array=[1, 0], m_array=[2, 3], n_array=[3, 1], k_array=[4, 2],
        lda_array=[4, 5], ldb_array=[5, 4], ldc_array=[3, 4], group_count=2, group_size=[2, 1],
        alpha_array=np.array([1, 2], dtype), beta_array=np.array([0.5, 0], dtype),
    )  # fmt: skip


def long_product(bench, kind, k):
    """Full-width random numbers and a long sum: NVIDIA's rounding must fall within our tolerance."""
    fixed = gemm_types(kind)
    types, sizes = fixed["types"], {"A": 16 * k, "B": 8 * k, "C": 128}
    bench.call(
        "cublasGemmEx",
        handle=bench.create("cublasCreate_v2"),
        **{name: fixed[name] for name in ("Atype", "Btype", "Ctype", "computeType")},
        **{name: bench.place(bench.noise(size, types[name])) for name, size in sizes.items()},
        **{name: np.array([1], types[name]) for name in ("alpha", "beta")},
        transa=1, m=16, n=8, k=k, lda=k, ldb=k, ldc=16, algo=-1,
    )  # fmt: skip


def math_mode(bench, mode):
    handle = bench.create("cublasCreate_v2")
    bench.call("cublasSetMathMode", handle=handle, mode=mode)
    a, b, c = (bench.place(bench.noise(size, F32) + 0.5) for size in (32 * 768, 16 * 768, 512))
    one, zero = np.ones(1, F32), np.zeros(1, F32)
    bench.call(
        "cublasSgemm_v2",
        handle=handle, m=32, n=16, k=768, alpha=one, A=a, lda=32, B=b, ldb=768, beta=zero, C=c, ldc=32,
    )  # fmt: skip


def long_vectors(bench):
    handle, n = bench.create("cublasCreate_v2"), 200_000
    for x in (bench.place(bench.noise(n, F32)), bench.place(np.full(n, 0.1, F32))):
        bench.call("cublasSdot_v2", handle=handle, n=n, x=x, incx=1, y=x, incy=1)
        for name in ("cublasSnrm2_v2", "cublasSasum_v2", "cublasIsamax_v2", "cublasIsamin_v2"):
            bench.call(name, handle=handle, n=n, x=x, incx=1)
    bench.call("cublasSnrm2_v2", handle=handle, n=4, x=bench.place(np.full(4, 1e30, F32)), incx=1)


def large_solve(bench):
    handle, n = bench.create("cublasCreate_v2"), 200
    a = bench.place(bench.noise(n * n, F32) / 8 + np.eye(n, dtype=F32).ravel())
    for mode in (0, 3):
        bench.call("cublasSetMathMode", handle=handle, mode=mode)
        b = bench.place(bench.noise(n * 2, F32))
        bench.call("cublasStrsm_v2", handle=handle, m=n, n=2, alpha=np.ones(1, F32), A=a, lda=n, B=b, ldb=n)


def scale_nans(bench):
    x = bench.place(np.array([np.nan, np.inf, 1, -2], F32))
    bench.call(
        "cublasSscal_v2", handle=bench.create("cublasCreate_v2"), n=4, alpha=np.zeros(1, F32), x=x, incx=1
    )


def settings(bench):
    handle = bench.create("cublasCreate_v2")
    for getter, setter, values in (
        ("GetPointerMode_v2", "SetPointerMode_v2", (1, 5)),
        ("GetAtomicsMode", "SetAtomicsMode", (1, 5)),
        ("GetMathMode", "SetMathMode", (3, 19, 9)),
        ("GetSmCountTarget", "SetSmCountTarget", (1, -1)),
    ):
        bench.call(f"cublas{getter}", handle=handle)
        for value in values:
            bench.call(
                f"cublas{setter}", handle=handle, **{function(f"cublas{setter}").params[1].name: value}
            )
            bench.call(f"cublas{getter}", handle=handle)
    bench.call("cublasSetStream_v2", handle=handle, streamId=0)
    bench.call("cublasGetStream_v2", handle=handle)
    workspace = bench.place(np.zeros(1024, I8))
    for offset in (0, 4):
        bench.call(
            "cublasSetWorkspace_v2", handle=handle, workspace=workspace + offset, workspaceSizeInBytes=512
        )
    bench.call("cublasSscal_v2", handle=0, n=1, alpha=np.ones(1, F32), x=workspace, incx=1)
    bench.call("cublasDestroy_v2", handle=handle)
