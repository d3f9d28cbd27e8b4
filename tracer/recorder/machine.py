"""The machine report: what a program ran on. It holds no host name and no user name."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from zluda_trace.common.system import host
from zluda_trace.tracer.format.records import Json
from zluda_trace.tracer.recorder.hooking import HookedFile

# Settings that change what CUDA programs compute. None holds a secret or a path.
ENVIRONMENT = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING"),
    *("CUDA_MODULE_LOADING", "CUDA_MODULE_DATA_LOADING", "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"),
    *("CUDA_CACHE_DISABLE", "CUDA_MANAGED_FORCE_DEVICE_ALLOC", "NVIDIA_TF32_OVERRIDE"),
    *("CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    *("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING", "CUPY_TF32"),
    *("TRITON_DISABLE_LINE_INFO", "XLA_PYTHON_CLIENT_*", "HSA_OVERRIDE_GFX_VERSION", "CUBLAS_EMULAT*"),
)  # fmt: skip


class Machine:
    def __init__(self) -> None:
        self._gpus: dict[int, Json] = {}
        self._driver_api: str | None = None

    def add_gpu(self, ordinal: int, name: str, capability: int, memory: int, driver: int) -> None:
        self._gpus[ordinal] = {
            "index": ordinal,
            "name": name,
            "compute_capability": f"{capability // 10}.{capability % 10}",
            "arch": f"sm_{capability}",
            "memory_bytes": memory,
        }
        self._driver_api = f"{driver // 1000}.{driver % 1000 // 10}"

    def report(self, files: Iterable[HookedFile]) -> Json:
        libraries = [
            {"name": file.library or "static", "path": str(file.path), "version": _version(file)}
            for file in files
        ]

        def version_of(*names: str) -> str | None:
            return next(
                (each["version"] for each in libraries if each["name"] in names and each["version"]), None
            )

        driver = [version_of("driver"), self._driver_api and f"CUDA {self._driver_api}"]
        return {
            "gpus": [self._gpus[ordinal] for ordinal in sorted(self._gpus)],
            "driver": ", ".join(filter(None, driver)) or None,
            "toolkit": version_of("runtime", "static"),
            "os": host.description(),
            "libraries": libraries,
            "environment": {
                name: value
                for name, value in sorted(os.environ.items())
                if any(fnmatchcase(name, allowed) for allowed in ENVIRONMENT)
            },
        }


def _version(file: HookedFile) -> str | None:
    in_name = re.search(r"\.so\.(\d+\.[\d.]+)$", file.path.name)
    return in_name[1] if in_name and file.library else file.version
