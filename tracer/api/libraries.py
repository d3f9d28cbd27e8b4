"""The libraries that the API description covers: what their exports are called, and their files."""

import re
from typing import NamedTuple

CUDA_VERSIONS = (13, 12, 11)
"""The major versions that are described, newest first."""
_FILE_NAME = re.compile(r"(lib[\w-]+?)(?:-[0-9a-f]+)?(?:\.alt)?\.so(?:\.(\d+)[\d.]*)?")
"""Wheels rename their copies, as in libcudart-9335f6a2.so.12."""
_WITH_A_MINOR = {"libcudart.so.11": "libcudart.so.11.0", "libnvrtc.so.11": "libnvrtc.so.11.2"}
"""The sonames that hold more than a major version."""
RUNTIME_MARKS = (("cudaBindTexture", 11), ("cudaGetDeviceProperties_v2", 12), ("__cudaLaunchKernel", 13))
"""The first of these functions that a statically linked runtime has tells its version."""
_ZLUDA_STEMS = {
    "libnvcuda": "libcuda",
    "libnvml": "libnvidia-ml",
    "libcublaslt": "libcublasLt",
    "libcudnn64_8": "libcudnn",
    "libcudnn64_9": "libcudnn",
}
"""ZLUDA's files have these names, and NVIDIA's names are links to them."""


class Identity(NamedTuple):
    prefixes: tuple[str, ...]
    stem: str
    majors: tuple[int, int, int]
    """The number in its soname, for each of `CUDA_VERSIONS`."""
    status: str
    """The enum that its functions return."""
    unsupported: str
    """The status for a call that is not supported."""
    invalid: str
    """The status for a bad argument."""
    broken: str
    """The status once the device is gone."""
    stateful: bool = False
    """A call that computes also changes its handle, so none can be left out or made twice."""

    def major(self, cuda: int) -> int:
        return self.majors[CUDA_VERSIONS.index(cuda)]

    @property
    def sonames(self) -> dict[int, str]:
        names = {cuda: f"{self.stem}.so.{self.major(cuda)}" for cuda in CUDA_VERSIONS}
        return {cuda: _WITH_A_MINOR.get(name, name) for cuda, name in names.items()}


def _statuses(prefix: str, unsupported: str, invalid: str, broken: str) -> tuple[str, str, str]:
    return prefix + unsupported, prefix + invalid, prefix + broken


_USUAL = ("NOT_SUPPORTED", "INVALID_VALUE", "EXECUTION_FAILED")

# An export belongs to the first library here that has a prefix of it.
LIBRARIES = {
    "runtime": Identity(
        ("cuda", "__cuda"), "libcudart", (13, 12, 11), "cudaError_t",
        *_statuses("cudaError", "NotSupported", "InvalidValue", "LaunchFailure"),
    ),
    "cublaslt": Identity(
        ("cublasLt",), "libcublasLt", (13, 12, 11), "cublasStatus_t", *_statuses("CUBLAS_STATUS_", *_USUAL)
    ),
    "cublas": Identity(
        ("cublas",), "libcublas", (13, 12, 11), "cublasStatus_t", *_statuses("CUBLAS_STATUS_", *_USUAL)
    ),
    "cufft": Identity(
        ("cufft",), "libcufft", (12, 11, 10), "cufftResult",
        *_statuses("CUFFT_", "NOT_SUPPORTED", "INVALID_VALUE", "EXEC_FAILED"),
    ),
    "cusparse": Identity(
        ("cusparse",), "libcusparse", (12, 12, 11), "cusparseStatus_t",
        *_statuses("CUSPARSE_STATUS_", *_USUAL),
    ),
    "curand": Identity(
        ("curand",), "libcurand", (10, 10, 10), "curandStatus_t",
        *_statuses("CURAND_STATUS_", "ARCH_MISMATCH", "OUT_OF_RANGE", "LAUNCH_FAILURE"), stateful=True,
    ),
    "cusolver": Identity(
        ("cusolver",), "libcusolver", (12, 11, 11), "cusolverStatus_t",
        *_statuses("CUSOLVER_STATUS_", *_USUAL),
    ),
    "cudnn": Identity(
        ("cudnn",), "libcudnn", (9, 9, 8), "cudnnStatus_t",
        *_statuses("CUDNN_STATUS_", "NOT_SUPPORTED", "BAD_PARAM", "EXECUTION_FAILED"),
    ),
    "driver": Identity(
        ("cu",), "libcuda", (1, 1, 1), "CUresult",
        *_statuses("CUDA_ERROR_", "NOT_SUPPORTED", "INVALID_VALUE", "LAUNCH_FAILED"),
    ),
    "nvrtc": Identity(
        ("nvrtc",), "libnvrtc", (13, 12, 11), "nvrtcResult",
        *_statuses("NVRTC_ERROR_", "INTERNAL_ERROR", "INVALID_INPUT", "INTERNAL_ERROR"),
    ),
    "nvjitlink": Identity(
        ("nvJitLink", "__nvJitLink"), "libnvJitLink", (13, 12, 12), "nvJitLinkResult",
        *_statuses("NVJITLINK_ERROR_", "INTERNAL", "INVALID_INPUT", "INTERNAL"),
    ),
    "nvml": Identity(
        ("nvml",), "libnvidia-ml", (1, 1, 1), "nvmlReturn_t",
        *_statuses("NVML_ERROR_", "NOT_SUPPORTED", "INVALID_ARGUMENT", "GPU_IS_LOST"),
    ),
    "nccl": Identity(
        ("nccl",), "libnccl", (2, 2, 2), "ncclResult_t",
        *_statuses("nccl", "InvalidUsage", "InvalidArgument", "UnhandledCudaError"),
    ),
    "nvtx": Identity(("nvtx",), "libnvToolsExt", (1, 1, 1), "", "", "", ""),
}  # fmt: skip


MATH_LIBRARIES = ("cublas", "cublaslt", "cufft", "cusparse", "curand", "cusolver", "cudnn")

CUDNN_8_STATUSES = {0: 0, 1001: 1, 4003: 2, 2000: 3, 4000: 4, 2001: 5, 3007: 6, 4006: 7, 5000: 8, 3000: 9}
"""By cuDNN 9's numbers, which the tables have. Any other status counts as its thousand."""


def status_in(library: str, cuda: int, status: int) -> int:
    """A status as the library for that version of CUDA numbers it."""
    if (library, cuda) != ("cudnn", 11):
        return status
    return CUDNN_8_STATUSES.get(status, CUDNN_8_STATUSES.get(status // 1000 * 1000) or status)


def library_of(export: str) -> str | None:
    """The library that an export of this name would be in."""
    return next((name for name, known in LIBRARIES.items() if export.startswith(known.prefixes)), None)


def library_in_file(file_name: str) -> tuple[str, int | None] | None:
    """The library that a file of this name would be, and the major version in the name."""
    if not (found := _FILE_NAME.fullmatch(file_name)):
        return None
    major = int(found[2]) if found[2] else None
    stem = _ZLUDA_STEMS.get(found[1], found[1])
    return next(((name, major) for name, known in LIBRARIES.items() if known.stem == stem), None)


def base_of_versioned(export: str) -> str:
    """nvJitLink exports a function once for each release: `__nvJitLinkCreate_12_4` is `nvJitLinkCreate`."""
    return re.sub(r"^__(nvJitLink\w+?)_\d+_\d+$", r"\1", export)
