"""Finding NVIDIA's math libraries. The worker is not redirected to our stubs, as the program is."""

import os
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from zluda_trace.common.system.host import SYSTEM

Loaded = TypeVar("Loaded")

VERSIONS = {"cublas": (13, 12), "cufft": (12, 11)}


def _candidates(name: str) -> Iterator[str]:
    """On the loader's path, then in the toolkit, then in the wheels that are installed beside us."""
    roots = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))), "/usr/local/cuda"]
    folders = [Path(root, part) for root in roots for part in ("lib64", "bin", "bin/x64")]
    folders += Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
    for version in VERSIONS[name]:
        file = f"{name}64_{version}.dll" if SYSTEM == "Windows" else f"lib{name}.so.{version}"
        yield file
        yield from (str(folder / file) for folder in folders if (folder / file).exists())


def load(name: str, opener: Callable[[str], Loaded]) -> Loaded | None:
    """The first library of this name that `opener` can load."""
    for path in _candidates(name):
        try:
            return opener(path)
        except OSError:
            continue
    return None
