"""cuBLAS's helpers that copy between the host and the device, against NumPy's slices."""

import numpy as np
import pytest

from tests.libraries.ours import LiveBench
from zluda_trace.tracer.api.description import function


@pytest.mark.parametrize("suffix", ["", "_64", "Async", "Async_64"])
def test_vectors_and_matrices_keep_their_steps(suffix):
    bench = LiveBench("transfers", {"base": 1 << 40, "calls": [0, 0, 0, 0, 7]})
    source, back, placed = np.arange(32.0), np.zeros(32), bench.place(np.zeros(32))
    for name, *values in (
        ("SetMatrix", 3, 2, 8, bench.on_host(source), 5, placed, 4),
        ("SetVector", 4, 8, bench.on_host(source), 3, placed + 128, 2),
        ("GetMatrix", 2, 2, 8, placed, 4, bench.on_host(back), 3),
        ("GetVector", 3, 8, placed + 128, 2, bench.on_host(back) + 128, 5),
        ("SetVector", 2, 8, bench.on_host(source), 0, placed, 1),
    ):
        export = f"cublas{name}{suffix}"
        bench.call(export, **dict(zip(function(export).param, values, strict=False)))
    on_device, on_host = np.zeros(32), np.zeros(32)
    on_device[0:3], on_device[4:7], on_device[16:24:2] = source[0:3], source[5:8], source[0:12:3]
    on_host[0:2], on_host[3:5], on_host[16:31:5] = source[0:2], source[5:7], source[0:9:3]
    assert bench.device.read(placed, 256) == on_device.tobytes()
    assert back.tolist() == on_host.tolist()
