"""`sanitize` against a plain replay on the CPU, as whole commands with their kernels in the cache."""

import subprocess
import tempfile
from pathlib import Path

from bench.replay import seconds

TRACES = Path(__file__).parents[1] / "traces"


def compare(name: str, trace: Path, result: Path, *selection: str) -> None:
    commands = ("replay", trace, "--backend", "cpu", "-o", result), ("sanitize", trace)
    replaying, checking = (min(seconds(*command, *selection) for _ in range(2)) for command in commands)
    print(f"{name}: {checking / replaying:.1f}× ({checking:.1f} s, replay {replaying:.1f} s)", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, trace, result = (Path(folder, name) for name in ("program", "trace.db", "result.db"))
        source = Path(__file__).with_suffix(".cu")
        subprocess.run(["nvcc", "-arch=compute_90", source, "-o", program], check=True)
        seconds("record", "--backend", "cpu", "-o", trace, program)
        for kernel in ("saxpy", "naive_product", "tiled_product"):
            compare(kernel, trace, result, "--kernel", kernel)
        for name in ("demo.db", "gpt.db"):
            compare(name, TRACES / name, result)


if __name__ == "__main__":
    main()
