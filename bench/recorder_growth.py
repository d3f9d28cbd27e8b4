"""How the recorder's time and memory grow with ten times the work. It uses the test driver, so needs no GPU.

    python -m bench.recorder_growth

Time is CPU seconds of the recorder and the program; memory is the peak of the larger.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.toolkit import toolkit_of
from zluda_trace.tracer.format.reader import Trace

TESTS = Path(__file__).parents[1] / "tests" / "tracer" / "recorder"
# What grows: the capture level, the smaller amount, the client's words, and the calls that they make.
WORK = {
    "calls": ("calls", 1_000_000, lambda n: [f"flood={n}"], lambda n: n),
    "launches": ("full", 5_000, lambda n: ["alloc=64", f"add={n}"], lambda n: 2 * n + 2),
    "allocations": ("full", 3_000, lambda n: ["alloc=64", "upload=0"] * n, lambda n: 2 * n),
    "buffer bytes": ("full", 16 << 20, lambda n: [f"alloc={n}", "add=2"], lambda n: 6),
}


def measure(folder: Path, capture: str, words: list[str], calls: int) -> tuple[float, float]:
    trace = folder / "trace.db"
    command = ["record", "--force", "-o", trace, "--capture", capture, folder / "client", *words]
    environment = os.environ | {"DRIVER": str(folder / "libcuda.so.1"), "KERNELS": str(TESTS / "kernels.ptx")}
    with subprocess.Popen(
        [sys.executable, "-m", "zluda_trace.tui.cli", *command], env=environment, stderr=subprocess.DEVNULL
    ) as recorder:
        _, status, usage = os.wait4(recorder.pid, 0)
    with Trace(trace) as written:
        assert (status, written.call_count) == (0, calls)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    if not (nvcc := shutil.which("nvcc")):
        print("skipped: this needs the NVTX headers that come with nvcc")
        return
    with tempfile.TemporaryDirectory() as name:
        folder, headers = Path(name), f"-I{toolkit_of(nvcc)}/include"
        for command in (
            ["-fPIC", "-shared", TESTS / "driver.c", "-o", "libcuda.so.1"],
            ["-w", "-D_GNU_SOURCE", headers, TESTS / "client.c", "-o", "client", "-pthread", "-ldl"],
        ):
            subprocess.run(["cc", "-O1", *command], cwd=folder, check=True)
        measure(folder, "calls", ["init"], 1)  # builds the agent
        for what, (capture, amount, words, calls) in WORK.items():
            small, large = (measure(folder, capture, words(n), calls(n)) for n in (amount, 10 * amount))
            print(
                f"{amount:,} {what} and ten times as many: {large[0] / small[0]:.1f}× the time, "
                f"{large[1] / small[1]:.2f}× the memory ({small[1]:.0f} MiB, {large[1]:.0f} MiB)"
            )


if __name__ == "__main__":
    main()
