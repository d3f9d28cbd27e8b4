"""The registers of CUB's scan and sort, and our compiler's time over a large library. It needs no GPU.

    python -m bench.large_kernels [LIBRARY] [--longest N] [--every N]

Needs nvcc. LIBRARY is any file that `check` takes as code, such as llama.cpp's libggml-cuda.so. Times are
processor time.
"""

import argparse
import gc
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.common import ptx
from zluda_trace.replay.preflight.kernels import lower_unusual
from zluda_trace.replay.preflight.programs import CodeFile
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel, make_target

CUB_KERNELS = {"scan": "DeviceScanKernel", "radix sort": "DeviceRadixSortOnesweepKernel"}
ARCH = "gfx1100"


@contextmanager
def timed(seconds, stage):
    started = time.process_time()
    yield
    seconds[stage] += time.process_time() - started


def spills():
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_name("compile_time.cu"), Path(folder, "cub.ptx")
        subprocess.run(["nvcc", "-arch=sm_90", "-ptx", source, "-o", path], check=True)
        module = Source(path.read_text()).module
    for title, part in CUB_KERNELS.items():
        name = next(name for name in module.kernels if part in name)
        for exact in (True, False):
            figures = compile_kernel(module, name, "gfx1201", {}, exact).figures
            spilled = figures["spilled_vector_registers"] + figures["spilled_scalar_registers"]
            print(
                f"CUB's {title} on gfx1201, for {'a replay' if exact else 'run'}: "
                f"{figures['vector_registers']} vector registers, {spilled} spilled (goal 0)",
                flush=True,
            )


def check(file, every):
    """Takes `check`'s steps for a sample. Returns each module's longest kernel: length, module and name."""
    whole, sampled, count, longest = Counter(), Counter(), Counter(), []
    for number in range(len(file.modules)):
        with timed(whole, "unpack and index"):
            module = Source(file.code(number).text).module
        lengths = {name: len(kernel.text) for name, kernel in module.kernels.items()}
        longest += sorted((length, number, name) for name, length in lengths.items())[-1:]
        for name, length in lengths.items():
            count.update(kernels=1, bytes=length)
            if count["kernels"] % every:
                continue
            with timed(sampled, "parse"):
                ptx.reach(module, module.kernels[name])
            with timed(sampled, "passes"):
                target = make_target(module, name, ARCH)
            with timed(sampled, "write IR"):
                lower_unusual(target)
            count.update(sample=1, sample_bytes=length, scheduled=target.scheduled)
    whole.update({stage: s * count["bytes"] / count["sample_bytes"] for stage, s in sampled.items()})
    print(
        f"check for {ARCH}: {whole.total():.0f} s (goal 60) for {count['bytes'] / 1e6:.0f} MB of PTX, from "
        f"{count['sample']} of {count['kernels']} kernels, of which {count['scheduled']} are scheduled"
    )
    print(*(f"    {stage:18}{seconds:6.0f} s" for stage, seconds in whole.items()), sep="\n", flush=True)
    return sorted(longest, reverse=True)


def slowest(file, kernels):
    seconds = Counter()
    for length, number, name in kernels:
        module = Source(file.code(number).text).module
        with timed(seconds, name):
            compile_kernel(module, name, ARCH)
        print(f"    {seconds[name]:6.1f} s {length >> 10:5} KiB  {name[:70]}", flush=True)
    print(f"The slowest of those for {ARCH}: {max(seconds.values()):.1f} s (goal 20)")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.large_kernels")
    parser.add_argument("library", nargs="?", type=Path)
    parser.add_argument(
        "--longest", type=int, default=8, help="compile the longest kernel of this many modules"
    )
    parser.add_argument(
        "--every", type=int, default=1, help="check one kernel in this many, and scale the time"
    )
    options = parser.parse_args()
    gc.set_threshold(50_000)  # As in the commands and their workers.
    spills()
    if options.library:
        file = CodeFile(options.library, options.library)
        slowest(file, check(file, options.every)[: options.longest])


if __name__ == "__main__":
    main()
