"""The legacy interface of `cublas.h`: no handle, letters for enums, scalars by value, results returned."""

from functools import partial

import numpy as np

from tests.executor.libraries.cases.blas import C_TYPES, ELEMENTS, NAMED, PLAIN
from zluda_trace.tracer.api.description import function, library

LETTERS = {"trans": "N", "transa": "N", "transb": "T", "uplo": "L", "side": "L", "diag": "N"}
VARIANTS = {
    "plain": {},
    "letters": {"trans": "c", "transa": "t", "transb": "C", "uplo": "u", "side": "r", "diag": "U", "incx": 2},
    "bad": {"uplo": "?", "transa": "?", "lda": 1},
}


def cases():
    for name in sorted(library("cublas").exports()):
        if NAMED.fullmatch(name) and "handle" not in function(name).param:
            for variant, changes in VARIANTS.items():
                if variant == "plain" or (name[6] in "SC" and changes.keys() & function(name).param):
                    yield f"cublas-legacy/{name[6]}/{name}-{variant}", partial(routine, name=name, **changes)
    yield "cublas-legacy/state/settings", settings


def routine(bench, name, **changes):
    wanted, arguments = PLAIN | LETTERS | changes, {}
    if name[7:] in ("syrk", "syr2k") and wanted["trans"] == "c":
        wanted["trans"] = "t"
    for param in function(name).params:
        dtype = C_TYPES.get((param.type.target or param.type).name)
        if param.space == "device":
            value = bench.place(bench.eighths(ELEMENTS, dtype))
        elif param.name == "sparam":
            value = np.array([-1, 0.5, -1.25, 2, 0.75], dtype)
        elif param.space == "host" or param.type.is_record:
            value = bench.eighths(1, dtype)
        elif param.type.kind == "float":
            value = float(bench.eighths(1, dtype)[0])
        else:
            value = ord(wanted[param.name]) if param.name in LETTERS else wanted[param.name]
        if param.space != "host" or function(name).slot[param.name].reads:
            arguments[param.name] = value
    bench.call("cublasInit")
    bench.call(name, **arguments)
    bench.call("cublasGetError")


def settings(bench):
    for name in ("Init", "SetKernelStream", "GetError", "Shutdown", "GetError"):
        bench.call(f"cublas{name}")
    data = bench.place(np.ones(4, np.float32))
    bench.call("cublasSscal", n=4, alpha=2.0, x=data, incx=1)
    bench.call("cublasGetError")
