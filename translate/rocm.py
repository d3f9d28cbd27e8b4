"""Finding ROCm's libraries."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

Loaded = TypeVar("Loaded")

USUAL_FOLDERS = ("opt/rocm/lib", "opt/rocm-*/lib")
VERSIONS = {"amdhip64": (7, 6), "amd_comgr": (3, 2), "hipblas": (3, 2)}


def candidates(name: str) -> Iterator[str]:
    """Under `ROCM_PATH` alone if that is set. Otherwise on the loader's path, then in the usual folders."""
    files = [*(f"lib{name}.so.{version}" for version in VERSIONS[name]), f"lib{name}.so"]
    if root := os.environ.get("ROCM_PATH"):
        folders = [Path(root, "lib"), Path(root, "lib64")]
    else:
        yield from files
        folders = [found for usual in USUAL_FOLDERS for found in sorted(Path("/").glob(usual), reverse=True)]
    yield from (str(folder / file) for folder in folders for file in files if (folder / file).exists())


def load(name: str, opener: Callable[[str], Loaded]) -> Loaded:
    """The first `lib{name}` that `opener` can load. Raises `OSError`, which says where it looked."""
    root = os.environ.get("ROCM_PATH")
    where = f"under ROCM_PATH ({root})" if root else "on the loader's path or in /opt/rocm (set ROCM_PATH)"
    problem = f"there is no lib{name}.so {where}"
    for path in candidates(name):
        try:
            return opener(path)
        except OSError as error:
            if Path(path).is_absolute():
                problem = f"{error} (try LD_LIBRARY_PATH={Path(path).parent})"
    raise OSError(problem)
