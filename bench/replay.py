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
        times = []
        for launches in (1, 1, LAUNCHES):  # The first fills the caches.
            times.append((seconds(*record, launches, 8, 1), seconds("replay", trace, "--backend", "cuda")))
    _, (record_start, replay_start), (recording, replaying) = times
    ratio = replaying / recording
    print(f"replay of {LAUNCHES:,} launches: {ratio:.2f}× ({replaying:.1f} s, record {recording:.1f} s)")
    for name, start, whole in (("replay", replay_start, replaying), ("record", record_start, recording)):
        each = (whole - start) / LAUNCHES * 1e6
        print(f"  {name}: {start:.2f} s with one launch, and {each:.0f} µs for each more")


if __name__ == "__main__":
    main()
