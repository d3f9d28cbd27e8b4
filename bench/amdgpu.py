"""The code that `run` uses on AMD GPUs, against the same source compiled by clang as HIP. It needs no GPU.

    python -m bench.amdgpu [--mix] [CLANG'S OPTION...]

Needs nvcc, Zig's clang, and HIP's headers and device libraries. clang looks for those in ROCM_PATH, unless
its options say otherwise. The hot loop is the longest one. Every instruction in it counts, waits included.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel

SOURCE = Path(__file__).with_suffix(".cu")
ARCHITECTURES = ("gfx1100", "gfx1201", "gfx942")
GOAL = 1.15


def output_of(*command):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, SOURCE, "-o", path := Path(folder, "output")], check=True)
        return path.read_text()


def hot_loop(assembly):
    """How often each opcode stands between the label and the branch back to it that are farthest apart."""
    lines = re.findall(r"^(?:\.LBB\w+:|\t[a-z].*)", assembly, re.MULTILINE)
    labels = {line[:-1]: n for n, line in enumerate(lines) if line.startswith(".")}
    loops = (lines[labels.get(line.split()[-1], n) : n + 1] for n, line in enumerate(lines))
    return Counter(line.split()[0] for line in max(loops, key=len) if line.startswith("\t"))


def figures(assembly):
    """Vector registers, and bytes of stack."""
    names = ("next_free_vgpr", "private_segment_fixed_size")
    return [int(re.search(rf"\.amdhsa_{name} (\d+)", assembly)[1]) for name in names]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.amdgpu", allow_abbrev=False)
    parser.add_argument("--mix", action="store_true", help="show the opcodes whose counts differ most")
    options, for_clang = parser.parse_known_args()
    module = Source(output_of("nvcc", "-arch=sm_90", "-ptx")).module
    clang = [
        sys.executable,
        "-m",
        "ziglang",
        "clang",
        "-xhip",
        "--offload-device-only",
        "-O3",
        "-S",
        *for_clang,
    ]
    print(f"{'':20}{'instructions':>14}{'':9}{'VGPRs':>12}{'stack bytes':>14}\n{'':20}{'clang   ours':>14}")
    for arch in ARCHITECTURES:
        whole = output_of(*clang, f"--offload-arch={arch}")
        for kernel in module.kernels:
            compile_kernel(module, kernel, arch, stages := {}, exact=False)
            sides = (
                re.search(rf"^{kernel}:.*?\.end_amdhsa_kernel", whole, re.M | re.S)[0],
                stages[".s"].decode(),
            )
            theirs, ours = map(hot_loop, sides)
            (their_registers, their_stack), (registers, stack) = map(figures, sides)
            ratio = ours.total() / theirs.total()
            verdict = "" if ratio <= GOAL and (their_stack or not stack) else "  misses the goal"
            print(
                f"{arch:8}{kernel:12}{theirs.total():7}{ours.total():7}{ratio:8.2f}×"
                f"{their_registers:7}{registers:5}{their_stack:9}{stack:5}{verdict}"
            )
            if options.mix:
                names = sorted(theirs | ours, key=lambda name: (-abs(ours[name] - theirs[name]), name))[:8]
                print(*(f"        {name:32}{theirs[name]:5}{ours[name]:5}" for name in names), sep="\n")


if __name__ == "__main__":
    main()
