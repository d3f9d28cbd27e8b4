"""Finding ROCm's libraries, which on Windows are those of the HIP SDK."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.libraries import library_path, system_folders

Loaded = TypeVar("Loaded")

USUAL_FOLDERS = ("opt/rocm/lib", "opt/rocm-*/lib")
VERSIONS = {"amdhip64": (7, 6), "amd_comgr": (3, 2), "hipblas": (3, 2), "hipfft": (0,)}


class Rocm:
    def candidates(self, name: str) -> Iterator[str]:
        """Under `ROCM_PATH` alone if that is set, or else on the loader's path, then in the usual folders."""
        files = [*(f"lib{name}.so.{version}" for version in VERSIONS[name]), f"lib{name}.so"]
        if root := os.environ.get("ROCM_PATH"):
            folders = [Path(root, "lib"), Path(root, "lib64")]
        else:
            yield from files
            folders = [at for usual in USUAL_FOLDERS for at in sorted(Path("/").glob(usual), reverse=True)]
        yield from (str(folder / file) for folder in folders for file in files if (folder / file).exists())

    def absence(self, name: str) -> str:
        if root := os.environ.get("ROCM_PATH"):
            return f"there is no lib{name}.so under ROCM_PATH ({root})"
        return f"there is no lib{name}.so on the loader's path or in /opt/rocm (set ROCM_PATH)"

    def failure(self, path: Path, error: OSError) -> str:
        return f"{error} (try LD_LIBRARY_PATH={path.parent})"


class HipSdk:
    def installed(self) -> list[Path]:
        """The `bin` folder of each. That of `HIP_PATH` comes first, and then the newest."""
        named = [os.environ[name] for name in sorted(os.environ)[::-1] if name.startswith("HIP_PATH_")]
        usual = sorted(Path(os.environ.get("PROGRAMFILES", "/"), "AMD", "ROCm").glob("*"), reverse=True)
        roots = filter(None, [os.environ.get("HIP_PATH"), *named, *usual])
        return list(filter(os.path.isdir, dict.fromkeys(Path(root, "bin") for root in roots)))

    def candidates(self, name: str) -> Iterator[str]:
        """Under `HIP_PATH`, then the copies of AMD's driver, then on the path, then in any other SDK."""
        files = [f"{name}_{version}.dll" for version in VERSIONS.get(name, ())]
        files += [f"{name}[0-9][0-9][0-9][0-9].dll", f"{name}.dll", f"lib{name}.dll"]  # 0604 is release 6.4
        chosen = [Path(root, "bin")] if (root := os.environ.get("HIP_PATH")) else []
        on_path = filter(Path.is_absolute, map(Path, library_path()))
        folders = [*chosen, *system_folders(), *on_path, *self.installed()]
        for folder in filter(os.path.isdir, dict.fromkeys(folders)):
            yield from (str(found) for file in files for found in sorted(folder.glob(file), reverse=True))

    def absence(self, name: str) -> str:
        root = os.environ.get("HIP_PATH")
        where = f"under HIP_PATH ({root}) or on the path" if root else "on the path, and HIP_PATH is not set"
        return f"there is no {name} DLL {where}"

    def failure(self, path: Path, error: OSError) -> str:
        return str(error)


_HERE = HipSdk() if SYSTEM == "Windows" else Rocm()
candidates = _HERE.candidates


def load(name: str, opener: Callable[[str], Loaded]) -> Loaded:
    """The first library of this name that `opener` can load. Raises `OSError`, which says where it looked."""
    problem = _HERE.absence(name)
    for path in candidates(name):
        try:
            return opener(path)
        except OSError as error:
            if Path(path).is_absolute():
                problem = _HERE.failure(Path(path), error)
    raise OSError(problem)
