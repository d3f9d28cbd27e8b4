"""Runs the benchmarks that are named, or all that this machine can: `make bench BENCHMARKS="ui scaling"`."""

import os
import subprocess
import sys
from pathlib import Path

from tests.toolkit import find_nvcc
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import DeviceUnavailable

ANYWHERE = [
    "cpu_device",
    "compile_time",
    "large_kernels",
    "scaling",
    "recorder_growth",
    "ui",
    "planted_faults",
    "sanitize",
    "run",
]
ON_NVIDIA = ["recorder", "nvptx"]


def possible() -> list[str]:
    try:
        open_device(DeviceChoice("cuda")).close()
    except DeviceUnavailable as error:
        print(f"Not run: {', '.join(ON_NVIDIA)} ({error})")
        return ANYWHERE
    return ANYWHERE + ON_NVIDIA


os.environ["PATH"] += f"{os.pathsep}{Path(find_nvcc()).parent}"
failed = []
for name in sys.argv[1:] or possible():
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)
