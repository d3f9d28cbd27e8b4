"""What recording costs, on an NVIDIA GPU. Each figure is a ratio to a peer from the same run.

    python -m bench.recorder [calls|torch|stacks|hashes|full]... [--training COMMAND]

A workload prints the seconds of its timed part and a result, which must be the same when it is recorded.
`--training` gives another workload for `hashes`; its timed part must be an NVTX range named `timed`.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.toolkit import toolkit_of
from zluda_trace.common.native import build_library
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

FOLDER = Path(__file__).parent
Command = Sequence[object]


class Timing(NamedTuple):
    seconds: float
    result: str
    wall: float


def run(command: Command, **environment: str) -> Timing:
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    seconds, result = done.stdout.splitlines()[-1].split()
    return Timing(float(seconds), result, time.perf_counter() - start)


class Bench:
    def __init__(self, nvcc: str, folder: Path, training: str | None) -> None:
        self.toolkit, self.trace, self.program = toolkit_of(nvcc), folder / "trace.db", folder / "workload"
        self.training = shlex.split(training) if training else [self.program, "slices", 100, 32, 1]
        stubs = f"-L{self.toolkit}/lib64/stubs"
        subprocess.run([nvcc, "-O2", FOLDER / "recorder.cu", stubs, "-lcuda", "-o", self.program], check=True)

    def record(self, command: Command, capture: str, plain: Timing, *more: str) -> Timing:
        options = ["--force", "-o", self.trace, "--capture", capture, "--budget", "16GiB", *more]
        timing = run([sys.executable, "-m", "zluda_trace.tui.cli", "record", *options, *command])
        assert timing.result == plain.result, f"recording changed {plain.result} to {timing.result}"
        return timing

    def calls(self) -> None:
        roots = [self.toolkit, self.toolkit / "extras" / "CUPTI"]
        flags = [
            f for root in roots for f in (f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64")
        ]
        subscriber = build_library(
            "libsubscriber.so", [FOLDER / "recorder_cupti.c"], flags=[*flags, "-lcupti"]
        )
        for count in (400_000, 3_000_000):
            command = [self.program, "calls", count]
            plain, peer = run(command), run(command, CUDA_INJECTION64_PATH=str(subscriber))
            recorded = self.record(command, "calls", plain)
            ours, theirs = recorded.seconds - plain.seconds, peer.seconds - plain.seconds
            each = f"{ours / count * 1e9:.0f} ns added, CUPTI {theirs / count * 1e9:.0f} ns"
            print(f"one hooked call, of {count:,}: {ours / theirs:.2f}× ({each})")
        print(f"until the trace is whole: {(recorded.wall - plain.wall) / count * 1e9:.0f} ns a call")
        print(f"trace size: {self.trace.stat().st_size / count:.1f} bytes a call")

    def torch(self, passes: int = 2000) -> None:
        command = [sys.executable, FOLDER / "recorder_torch.py", passes]
        plain = run(command)
        recorded = self.record(command, "calls", plain)
        with Trace(self.trace) as trace:
            size = f"{trace.launch_count:,} launches, {trace.call_count:,} calls, {plain.seconds:.2f} s"
        print(f"--capture calls, launch-bound PyTorch: {recorded.seconds / plain.seconds:.2f}× ({size})")

    def stacks(self, passes: int = 2000, rounds: int = 3) -> None:
        command = [sys.executable, FOLDER / "recorder_torch.py", passes]
        plain, choices = run(command), (["--no-stacks"], [])
        times = [
            [self.record(command, "calls", plain, *more).seconds for more in choices] for _ in range(rounds)
        ]
        without, with_stacks = map(min, zip(*times, strict=True))
        print(f"host stacks: {with_stacks / without:.3f}× --no-stacks ({with_stacks:.3f} s, {without:.3f} s)")

    def hashes(self) -> None:
        plain = run(self.training)
        recorded = self.record(self.training, "hashes", plain)
        reading = self._reachable_bytes() / run([self.program, "bandwidth"]).seconds
        print(
            f"--capture hashes: {recorded.seconds / (plain.seconds + reading):.2f}× untraced plus one read "
            f"({plain.seconds:.3f} s + {reading:.3f} s), {recorded.seconds / plain.seconds:.1f}× untraced"
        )

    def full(self, mebibytes: int = 1024) -> None:
        command = [self.program, "slices", 4, 16, mebibytes // 64]
        plain = run(command)
        start_up = self.record(command, "calls", plain).wall
        ours = self.record(command, "full", plain).wall - start_up
        block, start = os.urandom(4 << 20), time.perf_counter()
        with self.trace.with_name("plain").open("wb") as file:
            file.writelines([block] * (mebibytes // 4))
        theirs = time.perf_counter() - start
        print(f"--capture full: {ours / theirs:.1f}× writing {mebibytes} MiB ({ours:.2f} s, {theirs:.2f} s)")
        print(f"trace size: {self.trace.stat().st_size / (mebibytes + 16 << 20):.3f}× the changed bytes")

    def _reachable_bytes(self) -> int:
        total = 0
        with Trace(self.trace) as trace:
            timed = {range_.id for range_ in trace.scan(r.Range) if range_.name == "timed"}
            for step in trace.scan(r.Step):
                if step.kind == "launch" and trace.get(r.Call, step.call).range in timed:
                    assert step.captured
                    live = trace.live(r.Allocation, step.id, step.process)
                    total += sum(each.size for each in live if step.reach is None or each.id in step.reach)
        return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["calls", "torch", "stacks", "hashes", "full"])
    parser.add_argument("--training")
    arguments = parser.parse_args()
    if not (nvcc := shutil.which("nvcc")) or not shutil.which("nvidia-smi"):
        print("skipped: this needs nvcc and an NVIDIA GPU")
        return
    print(subprocess.getoutput("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(nvcc, Path(folder), arguments.training)
        for part in arguments.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
