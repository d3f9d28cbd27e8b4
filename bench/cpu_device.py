"""The cpu device against PoCL on the same kernels, against plain C loops, and on one core against two.

    python -m bench.cpu_device [--cpu-time] [KERNEL...]

Needs nvcc and cc. The PoCL column needs pyopencl and conda-forge's `pocl-cpu`, with OCL_ICD_VENDORS set to
its `etc/OpenCL/vendors`. Every result is checked against NumPy. A time is the best of several runs.
"""

import argparse
import ctypes
import os
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.cpu.device import THREADS_VARIABLE, TIER_VARIABLE

KERNELS = Path(__file__).with_suffix(".cl")
LOOPS = Path(__file__).with_suffix(".c")
RUNS = 9


@dataclass
class Case:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    expected: np.ndarray
    inputs: tuple[np.ndarray, ...]
    numbers: tuple[int, ...]


Runner = tuple[Callable[[], object], Callable[[], object], Callable[[], np.ndarray]]
"""Clears the output, runs the kernel, and reads the output."""


def collatz(count):
    value, steps = np.arange(1, count + 1, dtype=np.uint32), np.zeros(count, np.uint32)
    left = np.flatnonzero(value > 1)
    while len(left):
        value[left] = np.where(value[left] & 1, 3 * value[left] + 1, value[left] // 2)
        steps[left] += 1
        left = left[(value[left] > 1) & (steps[left] < 1000)]
    return steps


def cases():
    random, n, side = np.random.default_rng(1), 1 << 22, 2048
    x, y = random.random((2, n), np.float32)
    image, smooth = x.reshape(side, side), np.zeros((side, side), np.float32)
    inner = slice(1, -1)
    around = image[:-2, inner] + image[2:, inner] + image[inner, :-2] + image[inner, 2:]
    smooth[inner, inner] = 0.2 * (image[inner, inner] + around)
    a, b = random.random((2, 512, 512), np.float32)
    powers = np.exp(image - image.max(1, keepdims=True))
    data, keys = random.integers(0, 256, 4 * n, np.uint8), random.integers(0, 1 << 32, n // 8, np.uint32)
    line, square = (256, 1, 1), (16, 16, 1)
    return {
        "streaming": Case((n // 256, 1, 1), line, 3 * x + y, (x, y), (n,)),
        "stencil": Case((side // 16, side // 16, 1), square, smooth, (x,), (side,)),
        "matmul": Case((32, 32, 1), square, a @ b, (a, b), (512,)),
        "reduction": Case((n // 256, 1, 1), line, x.reshape(-1, 256).sum(1), (x,), (n,)),
        "softmax": Case((side, 1, 1), (128, 1, 1), powers / powers.sum(1, keepdims=True), (x,), (side,)),
        "histogram": Case((1024, 1, 1), line, np.bincount(data).astype(np.uint32), (data,), (4 * n,)),
        "sort": Case((len(keys) // 512, 1, 1), line, np.sort(keys.reshape(-1, 512)), (keys,), ()),
        "divergent": Case((1024, 1, 1), line, collatz(1 << 18), (), (1 << 18,)),
    }


def on_device(text, name, case, threads):
    os.environ[THREADS_VARIABLE] = str(threads)
    device = open_device(DeviceChoice("cpu"))
    module, size = device.load(Program(text)), case.expected.nbytes
    out, *inputs = (device.map(array.nbytes) for array in (case.expected, *case.inputs))
    for address, array in zip(inputs, case.inputs, strict=True):
        device.write(address, array.tobytes())
    params = struct.pack(f"<{1 + len(inputs)}Q{len(case.numbers)}i", out, *inputs, *case.numbers)
    return (
        lambda: device.fill(out, b"\0", size),
        lambda: module.launch(name, Launch(case.grid, case.block, params)),
        lambda: np.frombuffer(device.read(out, size), case.expected.dtype),
    )


def pocl_program():
    if not find_spec("pyopencl"):
        return None
    import pyopencl as cl

    try:
        platform = next(p for p in cl.get_platforms() if "Portable" in p.name)
    except (cl.Error, StopIteration):
        return None
    context = cl.Context(platform.get_devices(cl.device_type.CPU)[:1])
    return cl.CommandQueue(context), cl.Program(context, KERNELS.read_text()).build()


def on_pocl(queue, program, name, case):
    import pyopencl as cl
    from pyopencl.array import to_device

    out, *inputs = (to_device(queue, array) for array in (case.expected, *case.inputs))
    kernel, zeros = cl.Kernel(program, name), np.zeros_like(case.expected)
    arguments = [out.data, *(array.data for array in inputs), *map(np.int32, case.numbers)]
    size = np.multiply(case.grid, case.block).tolist()
    return lambda: out.set(zeros), lambda: kernel(queue, size, case.block, *arguments).wait(), out.get


def in_c(function, case):
    out = np.zeros_like(case.expected)
    arguments = [*(ctypes.c_void_p(array.ctypes.data) for array in (out, *case.inputs)), *case.numbers]
    return lambda: out.fill(0), lambda: function(*arguments), lambda: out


def measure(runners: dict[str, Runner], case, clock):
    """The contenders take turns, so that a busy spell hits them alike."""
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(RUNS):
        for who, (clear, run, _) in runners.items():
            clear()
            started = clock()
            run()
            best[who] = min(best[who], clock() - started)
    tolerance = 1e-4 if case.expected.dtype.kind == "f" else 0
    for who, (_, _, result) in runners.items():
        np.testing.assert_allclose(result().ravel(), case.expected.ravel(), rtol=tolerance, err_msg=who)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("kernels", nargs="*")
    options = parser.parse_args()
    os.environ.setdefault(TIER_VARIABLE, "optimised")
    with tempfile.TemporaryDirectory() as folder:
        ptx, library = Path(folder, "kernels.ptx"), Path(folder, "loops.so")
        subprocess.run(["nvcc", "-x", "cu", "-arch=sm_80", "-ptx", KERNELS, "-o", ptx], check=True)
        subprocess.run(
            ["cc", "-O3", "-march=native", "-shared", "-fPIC", LOOPS, "-o", library, "-lm"], check=True
        )
        text, loops = ptx.read_text(), ctypes.CDLL(str(library))
    pocl, cores = pocl_program(), len(os.sched_getaffinity(0))
    print(
        f"{open_device(DeviceChoice('cpu')).info.name}, {cores} cores" + ("" if pocl else "; PoCL not found")
    )
    pairs = {
        "/ PoCL": ("all", "pocl"),
        "/ C": ("all", "c"),
        "1 core / C": ("one", "c"),
        "1 core / 2": ("one", "two"),
    }
    ratios = {title: [] for title in pairs}
    print(f"{'kernel':10}{'ms':>8}" + "".join(f"{title:>12}" for title in pairs))
    for name, case in cases().items():
        if options.kernels and name not in options.kernels:
            continue
        counts = {"all": cores, "one": 1} | ({} if options.cpu_time else {"two": 2})
        runners = {who: on_device(text, name, case, threads) for who, threads in counts.items()}
        if pocl:
            runners["pocl"] = on_pocl(*pocl, name, case)
        if hasattr(loops, name):
            runners["c"] = in_c(getattr(loops, name), case)
        best = measure(runners, case, time.process_time if options.cpu_time else time.perf_counter)
        found = {title: best[a] / best[b] for title, (a, b) in pairs.items() if b in best}
        for title, ratio in found.items():
            ratios[title].append(ratio)
        print(f"{name:10}{best['all'] * 1e3:8.2f}{row(pairs, found)}", flush=True)
    print(
        f"{'geometric mean':18}{row(pairs, {title: geometric_mean(r) for title, r in ratios.items() if r})}"
    )


def row(titles, ratios):
    return "".join(f"{ratios[title]:12.2f}" if title in ratios else " " * 12 for title in titles)


if __name__ == "__main__":
    main()
