"""What recording costs, on an NVIDIA GPU. Each figure is a ratio to a peer from the same run.

    python -m bench.recorder [calls|torch|stacks|hashes|full|resnet|last]... [--training COMMAND]

A workload prints the seconds of its timed part and a result, which must be the same when it is recorded.
`--training` gives another workload for `hashes`; its timed part must be an NVTX range named `timed`.
An indented line says where the time of the row above it goes.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.toolkit import toolkit_of
from zluda_trace.common.native import build_library
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.occasions import occasions_of
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import PACK_BYTES

FOLDER = Path(__file__).parent
WARM_UP_STEPS = 2
"""As recorder_resnet.py takes."""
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

    def record(self, command: Command, plain: Timing | None, *options: object) -> Timing:
        self.trace.unlink(missing_ok=True)
        timing = run(
            [sys.executable, "-m", "zluda_trace.tui.cli", "record", "-o", self.trace, *options, *command]
        )
        assert not plain or timing.result == plain.result, f"recording changed the result to {timing.result}"
        return timing

    def calls(self) -> None:
        roots = [self.toolkit, self.toolkit / "extras" / "CUPTI"]
        flags = [
            f for root in roots for f in (f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64")
        ]
        subscriber = build_library(
            "libsubscriber.so", [FOLDER / "recorder_cupti.c"], flags=[*flags, "-lcupti"]
        )
        for count, rounds in ((400_000, 4), (3_000_000, 1)):
            command = [self.program, "calls", count]
            plain = run(command)
            peer = min(run(command, CUDA_INJECTION64_PATH=str(subscriber)) for _ in range(rounds))
            recorded = min(self.record(command, plain, "--capture=calls") for _ in range(rounds))
            ours, theirs = recorded.seconds - plain.seconds, peer.seconds - plain.seconds
            each = f"{ours / count * 1e9:.0f} ns added, CUPTI {theirs / count * 1e9:.0f} ns"
            print(f"one hooked call, of {count:,}: {ours / theirs:.2f}× ({each})")
        print(f"  reading the clock twice takes {2 * run([self.program, 'clock']).seconds * 1e9:.0f} ns")
        print(f"until the trace is whole: {(recorded.wall - plain.wall) / count * 1e9:.0f} ns a call")
        print(f"trace size: {self.trace.stat().st_size / count:.1f} bytes a call")

    def torch(self, passes: int = 2000) -> None:
        command = [sys.executable, FOLDER / "recorder_torch.py", passes]
        plain = run(command)
        recorded = self.record(command, plain, "--capture=calls")
        with Trace(self.trace) as trace:
            launches, calls = trace.launch_count, trace.call_count
        print(f"--capture calls, launch-bound PyTorch: {recorded.seconds / plain.seconds:.2f}×")
        clock = 2 * run([self.program, "clock"]).seconds
        added = (recorded.seconds - plain.seconds) / calls
        print(f"  a launch takes {plain.seconds / launches * 1e6:.1f} µs, and has {calls // launches} calls")
        print(f"  each adds {added * 1e9:.0f} ns, of which reading the clock twice is {clock * 1e9:.0f} ns")

    def stacks(self, passes: int = 2000, rounds: int = 3) -> None:
        command = [sys.executable, FOLDER / "recorder_torch.py", passes]
        plain, choices = run(command), (["--no-stacks"], [])
        times = [
            [self.record(command, plain, "--capture=calls", *more).seconds for more in choices]
            for _ in range(rounds)
        ]
        without, with_stacks = map(min, zip(*times, strict=True))
        print(f"host stacks: {with_stacks / without:.3f}× --no-stacks ({with_stacks:.3f} s, {without:.3f} s)")

    def hashes(self) -> None:
        plain = run(self.training)
        recorded = self.record(self.training, plain, "--capture=hashes")
        times = f"{recorded.seconds:.3f} s, {plain.seconds:.3f} s"
        print(f"--capture hashes, a training step: {recorded.seconds / plain.seconds:.1f}× ({times})")

    def full(self, mebibytes: int = 1024, rounds: int = 3) -> None:
        command = [self.program, "slices", 4, 16, mebibytes // 64]
        plain = run(command)
        start_up = min(self.record(command, plain, "--capture=calls").wall for _ in range(rounds))
        ours = min(self.record(command, plain).wall for _ in range(rounds)) - start_up
        theirs = min(self._writing_seconds(mebibytes) for _ in range(rounds))
        print(f"--capture full: {ours / theirs:.1f}× writing {mebibytes} MiB ({ours:.2f} s, {theirs:.2f} s)")
        blobs, index = self._sqlite_seconds(mebibytes)
        print(f"  SQLite alone takes {blobs:.2f} s to write the packs, and {index:.2f} s to index the pages")
        print(f"trace size: {self.trace.stat().st_size / (mebibytes + 16 << 20):.3f}× the changed bytes")

    def resnet(self, steps: int = 40, stored_steps: int = 1) -> None:
        """The default budget is spent as the network warms up. The second row has a larger one."""
        script = [sys.executable, FOLDER / "recorder_resnet.py", 2, 224]
        plain = run([*script, steps])
        step = plain.seconds / steps
        recorded = self.record([*script, steps], plain).seconds / steps
        times = f"{recorded * 1e3:.0f} ms, {step * 1e3:.1f} ms"
        print(f"the default, a ResNet-18 training step: {recorded / step:.1f}× ({times})")
        with Trace(self.trace) as trace:
            launches = trace.launch_count / (steps + WARM_UP_STEPS)
            changed = (
                PAGE_SIZE
                * trace.query_sql("SELECT total(page_count) FROM writes")[0][0]
                / (steps + WARM_UP_STEPS)
            )
            live = sum(each.size for each in trace.live(r.Allocation, trace.last_id(r.Step), 1))
        reading = launches * live / run([self.program, "bandwidth"]).seconds
        print(
            f"  reading {live >> 20} MiB after each of {launches:.0f} launches takes {reading * 1e3:.0f} ms"
        )
        storing = self.record([*script, stored_steps], None, "--budget=16GiB").seconds / stored_steps
        print(f"the same while the budget lasts: {storing / step:.0f}× ({storing * 1e3:.0f} ms)")
        writing = self._writing_seconds(mebibytes := int(changed) >> 20)
        print(f"  a step changes {mebibytes} MiB, and writing so many to a file takes {writing * 1e3:.0f} ms")

    def last(self, steps: int = 500, launches: int = 200) -> None:
        command = [sys.executable, FOLDER / "recorder_resnet.py", 1, 32, steps + 1, steps]
        recorded = self.record(command, None, "--last", launches)
        with Trace(self.trace) as trace:
            found = "; ".join(occasion.sentence for occasion in occasions_of(trace.meta))
        size = f"{self.trace.stat().st_size / 1e6:.0f} MB, {recorded.seconds / steps * 1e3:.0f} ms a step"
        print(f"--last {launches}, a NaN at step {steps}: {size}: {found}")

    def _sqlite_seconds(self, mebibytes: int) -> tuple[float, float]:
        """At its best: in one transaction, and with the hashes sorted beforehand."""
        path, pack = self.trace.with_name("plain"), os.urandom(PACK_BYTES)
        pages = json.dumps(sorted(random.getrandbits(63) for _ in range((mebibytes << 20) // PAGE_SIZE)))
        with closing(sqlite3.connect(path)) as database:
            database.executescript(
                "PRAGMA page_size=65536; PRAGMA synchronous=OFF; PRAGMA cache_size=-1024;"
                "CREATE TABLE packs (data); CREATE TABLE pages (id INTEGER PRIMARY KEY, pack, offset, size)"
            )
            start = time.perf_counter()
            for row in range(1, (mebibytes << 20) // PACK_BYTES + 1):
                database.execute("INSERT INTO packs VALUES (zeroblob(?))", (PACK_BYTES,))
                with database.blobopen("packs", "data", row) as blob:
                    blob.write(pack)
            middle = time.perf_counter()
            database.execute("INSERT INTO pages SELECT value, key, key, 4096 FROM json_each(?)", (pages,))
            database.commit()
        end = time.perf_counter()
        path.unlink()
        return middle - start, end - middle

    def _writing_seconds(self, mebibytes: int) -> float:
        path, block, start = self.trace.with_name("plain"), os.urandom(4 << 20), time.perf_counter()
        with path.open("wb") as file:
            file.writelines([block] * (mebibytes // 4))
        seconds = time.perf_counter() - start
        path.unlink()
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["calls", "torch", "stacks", "hashes", "full", "resnet", "last"]
    )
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
