"""The devices, one a back end. Each is imported only when it is asked for."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.translate.device import Device
from zluda_trace.translate.errors import DeviceUnavailable

FORGIVE_VARIABLE = "ZLUDA_TRACE_CPU_FORGIVE"
BACKENDS = ("cpu", "hip", "cuda", "intel")
DRIVER_FILES = ("nvcuda.dll",) if SYSTEM == "Windows" else ("libcuda.so.1", "libcuda.so", "libnvcuda.so")
"""The system's own driver has the first name."""


@dataclass(frozen=True)
class DeviceChoice:
    backend: str = "auto"
    """One of `BACKENDS`, or `auto`: hip if there is an AMD GPU, else cpu."""
    ordinal: int = 0
    driver: Path | None = None
    """For cuda: the libcuda to use instead of the system's."""
    translate: bool = False
    """For cuda: put kernels through our compiler first."""
    reserve: tuple[tuple[int, int], ...] = ()
    """Address and size of each range that will be mapped by address: some drivers must be told early."""
    exact: bool = True
    """Keep NVIDIA's bits and the caller's addresses, as a replay does. See `Plan.exact`."""


def driver_file(path: Path) -> Path:
    """The libcuda that `path` is, or that is in that folder."""
    if not path.is_dir():
        return path
    if found := next(filter(Path.is_file, (path / name for name in DRIVER_FILES)), None):
        return found
    raise DeviceUnavailable(f"there is no CUDA driver in {path}: none of {', '.join(DRIVER_FILES)}")


def open_device(choice: DeviceChoice) -> Device:
    """Raises `DeviceUnavailable`. Only `auto` ever falls back."""
    if choice.backend == "auto":
        try:
            return _open("hip", choice)
        except DeviceUnavailable:
            return _open("cpu", choice)
    if choice.backend not in BACKENDS:
        raise DeviceUnavailable(f"unknown back end {choice.backend!r}: choose from {', '.join(BACKENDS)}")
    return _open(choice.backend, choice)


def _open(backend: str, choice: DeviceChoice) -> Device:
    device: Device = import_module(f"{__name__}.{backend}").open_device(choice)
    return device


def forgives() -> bool:
    """Whether a program is being run for the sanitizer, and is to go on after a bad access."""
    return os.environ.get(FORGIVE_VARIABLE) == "1"
