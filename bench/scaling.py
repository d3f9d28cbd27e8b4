"""How record, replay and diff grow at ten times the calls, launches, allocations or buffer size.

    python -m bench.scaling [--backend cpu|cuda]

Each cell is CPU time and peak memory as ratios, large to small. The memory is that of the largest process, so
on `cpu` it includes the device's own. `diff` compares two separate recordings, which is its harder case.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL = {"calls": 1, "launches": 1, "allocations": 1, "buffer MiB": 1}
FROM = {"calls": 20_000, "launches": 300, "allocations": 300, "buffer MiB": 24}
COMMAND = [sys.executable, "-m", "zluda_trace.tui.cli"]


def measured(*arguments: object) -> tuple[float, int]:
    """CPU seconds and peak KiB of a command. It must succeed, so a replay or diff must find no difference."""
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} exited with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def build(folder: Path) -> Path:
    subprocess.run(["nvcc", Path(__file__).with_suffix(".cu"), "-o", folder / "scaling"], check=True)
    return folder / "scaling"


def costs(program: Path, backend: str, sizes: dict[str, int]) -> list[tuple[float, int]]:
    served = [] if backend == "cuda" else ["--backend", backend]
    first, second = program.with_name("first.db"), program.with_name("second.db")
    recording = [
        measured("record", *served, "--force", "-o", path, program, *sizes.values())
        for path in (first, second)
    ]
    return [min(recording), measured("replay", first, "--backend", backend), measured("diff", first, second)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    backend = parser.parse_args().backend
    with tempfile.TemporaryDirectory() as folder:
        program = build(Path(folder))
        costs(program, backend, SMALL)  # fills the caches
        print("| Ten times the | record | replay | diff |\n|---|---|---|---|")
        for name, size in FROM.items():
            small, large = (costs(program, backend, SMALL | {name: n}) for n in (size, 10 * size))
            cells = (
                f"{b[0] / a[0]:.1f}× time, {b[1] / a[1]:.2f}× memory"
                for a, b in zip(small, large, strict=True)
            )
            print(f"| {name}, from {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
