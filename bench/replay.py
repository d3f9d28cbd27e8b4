"""Replaying a launch-bound trace on an NVIDIA GPU, every launch checked, against recording it with hashes."""

import subprocess
import tempfile
import time
from pathlib import Path

from bench.scaling import COMMAND, build

LAUNCHES = 10_000


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, trace = build(Path(folder)), Path(folder) / "trace.db"
        record = "record", "--capture", "hashes", "--force", "-o", trace, program, 0
        seconds(*record, 1, 1, 1)  # fills the caches
        recording = seconds(*record, LAUNCHES, 8, 1)
        replaying = seconds("replay", trace, "--backend", "cuda")
    ratio = replaying / recording
    print(f"replay of {LAUNCHES:,} launches: {ratio:.2f}× ({replaying:.1f} s, record {recording:.1f} s)")


if __name__ == "__main__":
    main()
