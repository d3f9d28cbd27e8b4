"""How long the cpu device takes to have a CUB kernel ready: against `ptxas -O3`, and from a warm cache.

    python -m bench.compile_time [FILE.ptx]

Needs nvcc and ptxas. Times are processor time, and leave out loading Python, LLVM and the module's index.
"""

import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from zluda_trace.common import ptx
from zluda_trace.common.cache import FOLDER_VARIABLE
from zluda_trace.translate.devices.cpu.kernels import Kernel
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget

SMALLEST = 50
"""Kernels with fewer instructions only clear a buffer or do nothing."""
RATIOS = "{:10.2f}{:13.4f}{:13.0%}"


def ours(text, name, threads):
    kernel = Kernel(ptx.index(text), name, host())
    started = time.process_time()
    assert kernel.version((threads, 1, 1)).entry
    return time.process_time() - started


def before_llvm(text, name, threads):
    module = ptx.index(text)
    started = time.process_time()
    lower(CpuTarget(prepare(module, name), host(), block=(threads, 1, 1), quick=True))
    return time.process_time() - started


def ptxas(path, target, name):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(["ptxas", "-O3", f"-arch={target}", "-e", name, path, "-o", os.devnull], check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    gc.set_threshold(50_000)  # As in the commands and their workers.
    with tempfile.TemporaryDirectory() as folder:
        os.environ[FOLDER_VARIABLE] = folder
        path = Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "cub.ptx")
        if not sys.argv[1:]:
            subprocess.run(
                ["nvcc", "-arch=sm_90", "-ptx", Path(__file__).with_suffix(".cu"), "-o", path], check=True
            )
        text = path.read_text()
        module = ptx.index(text)
        ours(".target sm_90 .entry first() { ret; }", "first", 32)
        print(f"{'instructions':>12}{'cold ms':>10}{'/ ptxas':>10}{'warm / cold':>13}{'before LLVM':>13}")
        ratios = []
        for name, function in sorted(module.kernels.items(), key=lambda item: len(item[1].body.instructions)):
            if (size := len(function.body.instructions)) < SMALLEST:
                continue
            # ptxas reads the whole file whichever entry it is given, so it gets one that holds no other.
            alone = text
            for other in module.kernels.values():
                alone = alone if other is function else alone.replace(other.text, "")
            (single := Path(folder, "single.ptx")).write_text(alone)
            threads = function.signature.max_threads or 256
            cold, warm = (ours(text, name, threads) for _ in range(2))
            in_python = before_llvm(text, name, threads)
            ratios.append((cold / ptxas(single, module.target, name), warm / cold, in_python / cold))
            print(f"{size:12}{cold * 1e3:10.0f}{RATIOS.format(*ratios[-1])}", flush=True)
        print(f"{'median':22}{RATIOS.format(*map(median, zip(*ratios, strict=True)))}")


if __name__ == "__main__":
    main()
