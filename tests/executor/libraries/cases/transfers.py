"""cuBLAS's helpers that copy between the host and the device."""

from functools import partial

import numpy as np

from zluda_trace.tracer.api.description import function
from zluda_trace.translate.mathlib.dtypes import F64

GROUP = "cublas/transfers"
SHAPES = {
    "matrix": ("Matrix", (3, 2), 5, 4),
    "packed-matrix": ("Matrix", (3, 2), 3, 3),
    "no-rows": ("Matrix", (0, 2), 5, 4),
    "negative-rows": ("Matrix", (-1, 2), 5, 4),
    "vector": ("Vector", (4,), 3, 2),
    "empty-vector": ("Vector", (0,), 1, 1),
    "step-0": ("Vector", (2,), 0, 1),
    "negative-step": ("Vector", (2,), 1, -1),
    # Last, since cuBLAS reports this error again from the process's next asynchronous copy.
    "short-ld": ("Matrix", (3, 2), 2, 4),
}


def cases():
    for name, shape in SHAPES.items():
        for suffix in ("", "_64", "Async", "Async_64"):
            yield f"{GROUP}/{name}{suffix}", partial(there_and_back, *shape, suffix)


def there_and_back(kind, sizes, host_step, device_step, suffix, bench):
    def copy(export, *values):
        bench.call(export, **dict(zip(function(export).param, values, strict=False)))

    source, back = bench.on_host(bench.eighths(32, F64)), bench.on_host(np.zeros(32))
    placed, shown = bench.place(bench.eighths(32, F64)), bench.place(np.ones(32))
    copy(f"cublasSet{kind}{suffix}", *sizes, 8, source, host_step, placed, device_step)
    copy(f"cublasGet{kind}{suffix}", *sizes, 8, placed, device_step, back, host_step)
    copy("cublasSetVector", 32, 8, back, 1, shown, 1)  # only device memory is compared
