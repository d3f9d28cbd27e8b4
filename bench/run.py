"""What `run` costs: on an NVIDIA GPU against the native program, and on `cpu` against an earlier release.

    python -m bench.run [calls|copies|kernels|libraries|training|replay|cpu]...
                        [--llmc COMMAND] [--earlier COMMAND]

On the GPU, kernels go through our compiler, which is the path that `hip` shares. Each figure is a ratio to a
peer from the same run, whose result must agree. `--llmc` starts llm.c's `train_gpt2_fp32` in the current
folder, with few steps. `--earlier` is another release's `zluda-trace`.
"""

import argparse
import math
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench import replay
from bench.scaling import COMMAND
from zluda_trace.translate.mathlib.queued import planner

ON_THE_GPU = [*COMMAND, "run", "--backend", "cuda", "--translate", "--"]
LAUNCHES, CPU_LAUNCHES, EARLIER_LAUNCHES = 100_000, 50_000, 2_000
ROWS = {
    "calls": {
        "launch": "100,000 empty launches and a synchronisation",
        "graph": "a graph of 100 empty launches",
        "round_trip": "an empty launch, waited for",
        "get_device": "cudaGetDevice",
        "last_error": "cudaGetLastError",
    },
    "copies": {"upload": "64 MiB, pinned, to the device", "download": "64 MiB, pinned, from the device"},
    "kernels": {"wmma": "a wmma GEMM", "activation": "an activation kernel"},
    "libraries": {"sgemm": "a cuBLAS GEMM"},
}
OWN_GEMM = "our own f32 GEMM at 4096³, against cuBLAS with no TF32"


class Timing(NamedTuple):
    seconds: float
    result: float


def output_of(command: Sequence[object]) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def timings(command: Sequence[object]) -> dict[str, Timing]:
    rows = map(str.split, output_of(command).splitlines())
    return {name: Timing(float(seconds), float(result)) for name, seconds, result in rows}


def show(title: str, ours: Timing, peer: Timing, peer_name: str = "native") -> None:
    if not math.isclose(ours.result, peer.result, rel_tol=1e-3):
        sys.exit(f"{title}: the result is {ours.result}, and {peer_name} gives {peer.result}")
    figures = f"{ours.seconds * 1e6:,.3f} µs, {peer_name} {peer.seconds * 1e6:,.3f} µs"
    print(f"{title}: {ours.seconds / peer.seconds:.3f}× ({figures})", flush=True)


def build(folder: Path, *options: str) -> Path:
    output_of(["nvcc", "-O2", Path(__file__).with_suffix(".cu"), *options, "-o", folder / "workloads"])
    return folder / "workloads"


def workloads(program: Path, rows: dict[str, str]) -> None:
    native, ours = (timings([*prefix, program, LAUNCHES, *rows]) for prefix in ([], ON_THE_GPU))
    for name, title in rows.items():
        show(title, ours[name], native[name])


def own_gemm(program: Path) -> None:
    without_cublas = ["env", f"{planner.SETTING}=own", *ON_THE_GPU]
    native, ours = (timings([*prefix, program, LAUNCHES, "sgemm"]) for prefix in ([], without_cublas))
    show(OWN_GEMM, ours["sgemm"], native["sgemm"])


def training(command: list[str]) -> None:
    def step(prefix: list[str]) -> Timing:
        """The fastest, with the last one's loss."""
        steps = re.findall(r"train loss (\S+) \((\S+) ms", output_of([*prefix, *command]))
        return Timing(min(float(taken) for _, taken in steps) / 1000, float(steps[-1][0]))

    native = step([])
    show("llm.c's training step", step(ON_THE_GPU), native)


def on_the_cpu(program: Path, earlier: list[str]) -> None:
    arguments = "run", "--backend", "cpu", "--", program
    rows = {name: ROWS["calls"][name] for name in ("round_trip", "get_device")} | {
        "launch": "an empty launch"
    }
    ours = timings([*COMMAND, *arguments, CPU_LAUNCHES, *rows])
    peer = timings([*earlier, *arguments, EARLIER_LAUNCHES, *rows]) if earlier else {}
    for name, title in rows.items():
        if peer:
            show(f"on cpu, {title}", ours[name], peer[name], "earlier")
        else:
            print(f"on cpu, {title}: {ours[name].seconds * 1e6:,.3f} µs")


def on_the_gpu(folder: Path, parts: list[str], llmc: list[str]) -> None:
    print(subprocess.getoutput("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"))
    if rows := {row: title for part in parts for row, title in ROWS.get(part, {}).items()}:
        workloads(program := build(folder, "-arch=compute_80", "-DWITH_CUBLAS", "-lcublas"), rows)
        if "libraries" in parts:
            own_gemm(program)
    if "training" in parts and llmc:
        training(llmc)
    elif "training" in parts:
        print("Not run, for want of --llmc: training")
    if "replay" in parts:
        replay.main()


def main() -> None:
    known = [*ROWS, "training", "replay", "cpu"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=known)
    parser.add_argument("--llmc", type=shlex.split, default=[])
    parser.add_argument("--earlier", type=shlex.split, default=[])
    arguments = parser.parse_args()
    if unknown := set(arguments.parts).difference(known):
        parser.error(f"there is no part named {', '.join(sorted(unknown))}")
    gpu_parts = [part for part in arguments.parts if part != "cpu"]
    with tempfile.TemporaryDirectory() as folder:
        if "cpu" in arguments.parts:
            on_the_cpu(build(Path(folder), "-arch=compute_80"), arguments.earlier)
        if gpu_parts and shutil.which("nvidia-smi"):
            on_the_gpu(Path(folder), gpu_parts, arguments.llmc)
        elif gpu_parts:
            print(f"Not run, for want of an NVIDIA GPU: {', '.join(gpu_parts)}")


if __name__ == "__main__":
    main()
