"""A tiny kernel and a GEMM on each device, each device in a worker of its own."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.common.worker import WorkerLost, call_in_worker
from zluda_trace.replay.preflight.finding import Finding
from zluda_trace.tracer.errors import TracerError
from zluda_trace.translate.device import Device, Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.mathlib.dtypes import F32
from zluda_trace.translate.mathlib.operands import Array, HostValue
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace

PROBE = Path(__file__).with_name("probe.ptx")
MOST_DEVICES = 16
TIMEOUT_SECONDS = 120.0
_THREADS = 64
_ADVICE = {
    "cpu": "it needs Linux or Windows on x86-64, llvmlite, and ziglang or another C compiler",
    "hip": "for an AMD GPU: install HIP 6.3 or newer, or set ROCM_PATH (on Windows, HIP_PATH)",
    "cuda": "for an NVIDIA GPU: install its driver. For ZLUDA or SCALE: give --driver its folder",
    "intel": "for an Intel GPU: install Intel's Level Zero driver, or its OpenCL runtime and pyopencl",
}


def examine_backend(choice: DeviceChoice, required: bool) -> Iterator[Finding]:
    """If the back end is `required`, its absence raises `DeviceUnavailable`."""
    for ordinal in range(1 if choice.backend == "cpu" else MOST_DEVICES):
        name = f"{choice.backend}:{ordinal}"
        try:
            yield call_in_worker(_examine, name, replace(choice, ordinal=ordinal), timeout=TIMEOUT_SECONDS)
        except DeviceUnavailable as error:
            if required and not ordinal:
                raise
            if not ordinal:
                yield Finding(choice.backend, "absent", str(error), _ADVICE[choice.backend])
            return
        except (WorkerLost, TranslateError, TracerError) as error:
            yield Finding(name, "broken", str(error))
            return


def _examine(name: str, choice: DeviceChoice) -> Finding:
    device = open_device(choice)
    info, results = device.info, []
    for test in (_kernel, _gemm):
        try:
            results.append(test(device))
        except TranslateError as error:
            results.append((False, f"{test.__name__[1:]} failed: {error}"))
    passed, texts = zip(*results, strict=True)
    text = f"{info.name} ({info.arch}, {info.memory_bytes / 2**30:.0f} GiB): {', '.join(texts)}"
    return Finding(name, "ok" if all(passed) else "broken", text, "", dict(info.details))


def _kernel(device: Device) -> tuple[bool, str]:
    out = device.map(4 * _THREADS)
    launch = Launch((1, 1, 1), (_THREADS, 1, 1), struct.pack("Q", out), timeout=TIMEOUT_SECONDS / 4)
    device.load(Program(PROBE.read_text())).launch("probe", launch)
    right = struct.unpack(f"{_THREADS}I", device.read(out, 4 * _THREADS)) == tuple(
        3 * (n ^ 1) for n in range(_THREADS)
    )
    return right, "kernel right" if right else "kernel WRONG"


def _gemm(device: Device) -> tuple[bool, str]:
    from zluda_trace.translate.mathlib.hipblas import gemm, open_hipblas
    from zluda_trace.translate.mathlib.matrices import Term

    a, b, c = (Array.matrix(device.map(16), F32, 2, 2, 2) for _ in range(3))
    a.write(device, np.array([[1, 2], [3, 4]], F32))
    b.write(device, np.array([[5, 6], [7, 8]], F32))
    space = Workspace(device)
    gemm(space, Term(HostValue.of(1, F32), a, b), HostValue(F32), c, Precision(F32))
    right = c.read(device).tolist() == [[19, 22], [43, 50]]
    text = f"GEMM {'right' if right else 'WRONG'} on {space.implementation}"
    if device.info.backend == "hip" and isinstance(reason := open_hipblas(device), str):
        text += f" ({reason})"
    return right, text
