"""cuSOLVER's dense routines, and cuBLAS's batched factorisations where they meet the same questions."""

from functools import partial

import numpy as np

from tests.executor.libraries.bench import CODES
from zluda_trace.tracer.api.description import find, function
from zluda_trace.translate.mathlib.dtypes import C64, C128, F32, F64, I32, I64, U64, real_part

TYPES = {"S": F32, "D": F64, "C": C64, "Z": C128}
FORMS = [*((letter, dtype) for letter, dtype in TYPES.items()), ("X", F32), ("X", C128)]
COMPLEX_STEMS = {"syev": "heev", "sygv": "hegv", "orgq": "ungq", "ormq": "unmq"}
SPELLINGS = {
    "info": ("devInfo", "d_info", "infoArray"), "ipiv": ("devIpiv",), "tau": ("TAU",), "A": ("d_A", "Aarray"),
    "S": ("d_S",), "U": ("d_U",), "V": ("d_V",),
}  # fmt: skip
HOST_BYTES = 1 << 22


def general(bench, m, n, dtype):
    return bench.noise(m * n, dtype).reshape(m, n)


def dominant(bench, m, n, dtype):
    return general(bench, m, n, dtype) + (max(m, n) * np.eye(m, n)).astype(dtype)


def tied(bench, m, n, dtype):
    """After the first step, every candidate for the second pivot is 1/3 but for its rounding."""
    a = general(bench, m, n, dtype)
    a[:, 0] = np.r_[3, np.linspace(0.3, 2.9, m - 1)]
    a[:, 1] = a[:, 0] * 0.7 + np.r_[0, np.full(m - 1, 1 / 3)]
    return a


def singular(bench, m, n, dtype):
    a = dominant(bench, m, n, dtype)
    a[:, 2] = a[2] = 0
    return a


def indefinite(bench, m, n, dtype):
    a = dominant(bench, m, n, dtype)
    a[2, 2] = -1
    return a


def hollow(bench, m, n, dtype):
    return (general(bench, m, n, dtype) * (1 - np.eye(m, n))).astype(dtype)


def repeated(bench, m, n, dtype):
    """Two eigenvalues, and so two singular values."""
    return (2 * np.eye(m, n) + 0.5).astype(dtype)


def rank_one(bench, m, n, dtype):
    return np.outer(bench.eighths(m, dtype), bench.eighths(n, dtype))


def triangular(bench, m, n, dtype):
    return np.triu(general(bench, m, n, dtype))


def with_nan(bench, m, n, dtype):
    a = dominant(bench, m, n, dtype)
    a[1, 1] = np.nan
    return a


class Problem:
    """The arguments of one call, under the names that the 64-bit functions give them."""

    def __init__(self, bench, name, dtype, batch=1, has_info=True, **sizes):
        self.bench, self.name, self.dtype, self.batch = bench, name, dtype, batch
        self.index = I64 if name.startswith("cusolverDnX") else I32
        self.arguments = {"batchSize": batch, "computeType": CODES[dtype], **sizes}
        self.arguments["info"] = bench.place(np.full(batch + 1, 77, I32), scratch=not has_info)

    def matrix(self, name, rows, columns, make=general, scratch=False, padding=1, defined=None):
        """`defined`: only so many of its columns are, after the call."""
        stored = np.full((self.batch, columns, rows + padding), 9, self.dtype)
        for member in stored if make else ():
            member[:, :rows] = make(self.bench, rows, columns, self.dtype).T
        address, param = self.bench.place(stored, scratch or defined is not None), function(self.name).param
        if defined:
            self.bench.placed.append((address, stored[0, :defined].tobytes()))
        pointer = param.get(name) or param.get(f"{name}array")
        if pointer and pointer.type.target.kind == "pointer":
            address = self.bench.place(np.arange(self.batch, dtype=U64) * stored[0].nbytes + address)
        self.arguments |= {
            name: address,
            f"ld{name.lower()}": rows + padding,
            f"stride{name}": stored[0].size,
        }
        self.arguments[f"dataType{name}"] = CODES[self.dtype]

    def given(self, name, values):
        self.arguments[name] = self.bench.place(values)
        self.arguments[f"dataType{name[0].upper()}{name[1:]}"] = CODES[values.dtype]

    def output(self, name, count, dtype):
        self.given(name, np.full(count + 1, 77, dtype))

    def call(self, **more):
        bench, arguments = self.bench, self.arguments | {"handle": self.bench.create("cusolverDnCreate")}
        arguments |= dict.fromkeys(("work", "Workspace", "d_work", "bufferOnDevice"), bench.scratch)
        arguments["bufferOnHost"] = bench.on_host(np.empty(HOST_BYTES, np.uint8))
        arguments |= {other: arguments[n] for n in SPELLINGS.keys() & arguments for other in SPELLINGS[n]}
        if "params" in function(self.name).param and "params" not in more:
            kind = "GesvdjInfo" if "svdj" in self.name else "Params" if self.index == I64 else "SyevjInfo"
            arguments["params"] = bench.create(f"cusolverDnCreate{kind}")
        room = {"lwork": 1 << 20, "Lwork": 1 << 20, "workspaceInBytesOnDevice": bench.SCRATCH_BYTES}
        room["workspaceInBytesOnHost"] = HOST_BYTES
        for name, given in (
            (f"{self.name}_bufferSize", arguments | more),
            (self.name, arguments | room | more),
        ):
            if described := find(name):
                if name != self.name:
                    given = {
                        k: bench.on_host(v) if isinstance(v, np.ndarray) else v for k, v in given.items()
                    }
                    given |= dict.fromkeys(("meig", "h_meig"), bench.on_host(np.zeros(1, I64)))
                bench.call(name, **{key: value for key, value in given.items() if key in described.param})


def getrf(p, m=5, n=5, make=general, pivots=True, **more):
    p.matrix("A", m, n, make)
    if pivots:
        p.output("ipiv", min(m, n), p.index)
    p.call(m=m, n=n, **more)


def getrs(p, n=5, **more):
    p.matrix("A", n, n, dominant)
    p.matrix("B", n, 2)
    p.given("ipiv", np.array([3, 2, 5, 5, 5], p.index))
    p.call(n=n, nrhs=2, **more)


def potrf(p, n=5, make=dominant, **more):
    p.matrix("A", n, n, make)
    p.call(n=n, **more)


def real_diagonal(bench, m, n, dtype):
    a = dominant(bench, m, n, dtype)
    np.fill_diagonal(a, a.diagonal().real)
    return a


def potrs(p, nrhs=1, **more):
    p.matrix("A", 5, 5, real_diagonal, scratch=p.batch > 1)
    p.matrix("B", 5, nrhs)
    p.call(n=5, nrhs=nrhs, **more)


def sytrf(p, n=6, make=general, **more):
    p.matrix("A", n, n, make)
    p.output("ipiv", n, p.index)
    p.call(n=n, **more)


def sytrs(p, uplo=0):
    p.matrix("A", 5, 5, dominant)
    p.matrix("B", 5, 2)
    p.given("ipiv", np.array([1, -1, -1, 2, 3] if uplo else [3, -5, -5, 4, 5], p.index))
    p.call(n=5, nrhs=2, uplo=uplo)


def geqrf(p, m=6, n=4, make=general):
    p.matrix("A", m, n, make)
    p.output("tau", min(m, n), p.dtype)
    p.call(m=m, n=n)


def orgqr(p, m=6, n=4, k=3):
    p.matrix("A", m, n)
    p.given("tau", p.bench.noise(k + 1, p.dtype))
    p.call(m=m, n=n, k=k)


def ormqr(p, side=0, trans=0):
    p.matrix("A", 4 if side else 6, 3)
    p.matrix("C", 6, 4)
    p.given("tau", p.bench.noise(3, p.dtype))
    p.call(m=6, n=4, k=3, side=side, trans=trans and 1 + (p.dtype.kind == "c"))


def gesvd(p, m=6, n=4, make=general, jobs="AA"):
    p.matrix("A", m, n, make, scratch="O" not in jobs)
    p.output("S", min(m, n), real_part(p.dtype))
    p.matrix("U", m, m, None)
    p.matrix("VT", n, n, None)
    p.call(m=m, n=n, jobu=ord(jobs[0]), jobvt=ord(jobs[1]))


def gesvdj(p, m=6, n=4, make=general, jobz=1, econ=0, rank=None, padding=1):
    p.matrix("A", m, n, make, scratch=True)
    p.output("S", p.batch * min(m, n), real_part(p.dtype))
    for name, rows in (("U", m), ("V", n)):
        p.matrix(name, rows, min(m, n) if econ or rank else rows, None, not jobz, padding)
    p.call(m=m, n=n, jobz=jobz, econ=econ, rank=rank, strideS=n)


def syevd(p, n=5, make=general, jobz=1, **more):
    p.matrix("A", n, n, make, scratch=not jobz)
    p.output("W", p.batch * n, real_part(p.dtype))
    p.call(n=n, jobz=jobz, **more)


def syevdx(p, kept=2, jobz=1, **more):
    """The eigenvalues are near 2, 4, 6, 8 and 10. What follows those that are kept is undefined."""
    real = real_part(p.dtype)
    p.matrix("A", 5, 5, lambda *a: general(*a) / 4 + np.diag([2, 4, 6, 8, 10]), defined=kept * jobz)
    p.arguments |= {"W": p.bench.place(np.zeros(5, real), scratch=True), "dataTypeW": CODES[real]}
    p.bench.placed.append((p.arguments["W"], bytes(kept * real.itemsize)))
    wanted = {"range": 1002, "il": 2, "iu": 3, "vl": 5.0, "vu": 11.0} | more
    if p.index == I64:
        wanted |= {name: np.array([wanted[name]], real) for name in ("vl", "vu")}
    p.call(n=5, jobz=jobz, **wanted)


def sygvd(p, itype=1, b=real_diagonal, **more):
    p.matrix("B", 5, 5, b)
    syevd(p, itype=itype, **more)


def geev(p, n=5, make=general, jobvr=1, paired=False):
    p.matrix("A", n, n, make, scratch=True)
    p.output("W", n * (1 + paired), p.dtype if paired else np.result_type(p.dtype, C64))
    p.matrix("VR", n, n, None)
    p.call(n=n, jobvr=jobvr, ldvl=1, dataTypeVL=CODES[p.dtype])


UPPER, LARGE = {"upper": {"uplo": 1}}, {"large": {"n": 40}}
SHAPES = {"wide": {"m": 3, "n": 5}, "tall": {"m": 7, "n": 3}, "large": {"m": 40, "n": 36}, "empty": {"m": 0}}
BAD = {"short-lda": {"lda": 2}}
NO_INFO = {"has_info": False}
"""For a bad argument whose place cuSOLVER 12.0 does not put in `info`, as its manual says it does."""
UNREPORTED = {"short-lda": {"lda": 2} | NO_INFO}


def inputs(*makers):
    return {make.__name__: {"make": make} for make in makers}


CHOLESKY = UPPER | inputs(indefinite, with_nan) | {"indefinite-upper": {"make": indefinite, "uplo": 1}}
SVD = inputs(repeated, rank_one) | {"square": {"m": 4}, "wide": SHAPES["wide"]}
JOBS = {jobs: {"jobs": jobs} for jobs in ("SS", "NN", "ON", "NA", "OO")} | {"SO": {"jobs": "SO", "m": 4}}
VALUES = {"values": {"jobz": 0}}
EIGEN = UPPER | VALUES | inputs(repeated) | {"one": {"n": 1}}
ROUTINES = {
    "getrf": (getrf, SHAPES | inputs(tied, singular) | {"no-pivots": {"make": dominant, "pivots": False}}),
    "getrs": (
        getrs,
        {"transposed": {"trans": 1}, "conjugated": {"trans": 2}} | UNREPORTED,
    ),
    "potrf": (potrf, CHOLESKY | LARGE | BAD | {"empty": {"n": 0}, "full": {"uplo": 2}}),
    "potrfBatched": (potrf, CHOLESKY),
    "potrs": (potrs, UPPER | {"several": {"nrhs": 3}}),
    "potrsBatched": (potrs, UPPER | {"several": {"nrhs": 3} | NO_INFO}),
    "potri": (partial(potrf, make=real_diagonal), UPPER | inputs(singular)),
    "trtri": (potrf, UPPER | inputs(singular) | {"unit": {"diag": 1}}),
    "sytrf": (
        sytrf,
        UPPER | LARGE | inputs(hollow, singular) | {"hollow-upper": {"make": hollow, "uplo": 1}},
    ),
    "sytrs": (sytrs, UPPER),
    "geqrf": (geqrf, SHAPES | inputs(triangular, singular, rank_one) | {"square": {"m": 4}}),
    "orgqr": (orgqr, {"square": {"n": 6}, "none": {"k": 0}, "wide": {"n": 7}}),
    "ormqr": (ormqr, {"right": {"side": 1}, "adjoint": {"trans": 1}, "both": {"side": 1, "trans": 1}}),
    "gesvd": (gesvd, SVD | JOBS | {"wide": SHAPES["wide"] | NO_INFO}),
    "gesvdj": (gesvdj, SVD | VALUES | {"thin": {"econ": 1}, "large": {"m": 40, "n": 36, "econ": 1}}),
    "gesvdjBatched": (gesvdj, SVD | VALUES | {"too-large": {"m": 33}}),
    "gesvdp": (partial(gesvdj, padding=0), VALUES | {"thin": {"econ": 1}, "wide": SHAPES["wide"]}),
    "gesvdaStridedBatched": (partial(gesvdj, rank=4), VALUES | {"two": {"rank": 2}}),
    "syevd": (syevd, EIGEN | LARGE | UNREPORTED | inputs(with_nan)),
    "syevdx": (
        syevdx,
        UPPER | VALUES | {"all": {"range": 1001, "kept": 5}, "between": {"range": 1003, "kept": 3}},
    ),
    "syevj": (syevd, EIGEN | LARGE),
    "syevjBatched": (syevd, EIGEN),
    "syevBatched": (syevd, EIGEN),
    "sygvd": (
        sygvd,
        UPPER | VALUES | {"2": {"itype": 2}, "3": {"itype": 3}, "indefinite": {"b": indefinite}},
    ),
    "sygvj": (sygvd, UPPER),
    "geev": (geev, {"values": {"jobvr": 0}, "paired": {"paired": True}} | inputs(repeated, triangular)),
}
NEWER = ("cusolverDnXsytrf", "cusolverDnXsygvd")
"""Than the library that was recorded."""


def solve(bench, name, dtype, routine, has_info=True, **options):
    routine(Problem(bench, name, dtype, 2 if "Batched" in name else 1, has_info), **options)


def batched(bench, name, dtype, m=6, n=4, make=general, **more):
    p = Problem(bench, name, dtype, 2, m=m, n=n, nrhs=2, **more)
    p.matrix("A", m, n, make)
    p.matrix("C", m, 2)
    p.output("P", 2 * n, I32)
    taus = [bench.place(np.full(n, 9, dtype)) for _ in range(2)]
    arguments = p.arguments | {"Aarray": p.arguments["A"], "Carray": p.arguments["C"]}
    arguments |= {"TauArray": bench.place(np.array(taus, U64)), "handle": bench.create("cublasCreate_v2")}
    if "getrf" not in name:
        arguments["devInfoArray"] = arguments.pop("info")
    bench.call(name, **{key: value for key, value in arguments.items() if key in function(name).param})


def settings(bench):
    handle = bench.create("cusolverDnCreate")
    bench.call("cusolverDnSetStream", handle=handle, streamId=0)
    for name in ("GetStream", "GetDeterministicMode"):
        bench.call(f"cusolverDn{name}", handle=handle)
    for mode in (2, 3):
        bench.call("cusolverDnSetDeterministicMode", handle=handle, mode=mode)
    bench.call("cusolverDnGetDeterministicMode", handle=handle)
    params = bench.create("cusolverDnCreateParams")
    bench.call("cusolverDnSetAdvOptions", params=params, function=0, algo=1)
    bench.call("cusolverDnDestroyParams", params=params)
    for kind, sort in (("syevj", "sort_eig"), ("gesvdj", "sort_svd")):
        info = bench.create(f"cusolverDnCreate{kind.title()}Info")
        bench.call(f"cusolverDnX{kind}SetTolerance", info=info, tolerance=1e-7)
        bench.call(f"cusolverDnX{kind}SetMaxSweeps", info=info, max_sweeps=50)
        bench.call(f"cusolverDnX{kind}SetSortEig", info=info, **{sort: 1})
        bench.call(f"cusolverDnDestroy{kind.title()}Info", info=info)
    bench.call("cusolverDnDestroy", handle=handle)


def blas_handle_for_lt(bench):
    handle, data = bench.create("cublasCreate_v2"), bench.place(bench.eighths(32, F32))
    layout = bench.create("cublasLtMatrixLayoutCreate", type=0, rows=4, cols=4, ld=4)
    bench.call(
        "cublasLtMatmul", lightHandle=handle, alpha=np.ones(4, F32), beta=np.zeros(4, F32),
        computeDesc=bench.create("cublasLtMatmulDescCreate", computeType=68, scaleType=0),
        A=data, B=data, C=data + 64, D=data + 64, **{f"{name}desc": layout for name in "ABCD"},
    )  # fmt: skip


def cases():
    for stem, (routine, variants) in ROUTINES.items():
        for letter, dtype in FORMS:
            spelled = stem
            if dtype.kind == "c" and letter != "X":
                spelled = COMPLEX_STEMS.get(stem[:4], stem[:4]) + stem[4:]
            if find(name := f"cusolverDn{letter}{spelled}") and name not in NEWER:
                for variant, options in ({"plain": {}} | (variants if dtype in (F32, C128) else {})).items():
                    if variant != "large" or letter == "S":
                        case = partial(solve, name=name, dtype=dtype, routine=routine, **options)
                        yield f"cusolver/{stem}/{letter}-{dtype}-{variant}", case
    shapes = {"plain": {}, "square": {"m": 4}, "wide": {"m": 3}} | inputs(singular, triangular)
    for stem, variants in (
        ("geqrf", shapes),
        ("gels", shapes | {"transposed": {"trans": 1}}),
        ("getrf", {"tied": {"m": 8, "n": 8, "make": tied}}),
    ):
        for letter, dtype in TYPES.items():
            for variant, options in variants.items():
                case = partial(batched, name=f"cublas{letter}{stem}Batched", dtype=dtype, **options)
                yield f"cusolver/cublas-{stem}/{letter}-{variant}", case
    yield "cusolver/whole/settings", settings
    yield "cusolver/cublas-handle/for-lt", blas_handle_for_lt
