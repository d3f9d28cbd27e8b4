"""What NVIDIA's libraries are called on Windows, and so on the system that we run on."""

import re

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.tracer.api.libraries import CUDA_VERSIONS, LIBRARIES, library_in_file

_IRREGULAR = {
    "driver": "nvcuda.dll",
    "nvml": "nvml.dll",
    "nvrtc": "nvrtc64_{}0_0.dll",
    "nvjitlink": "nvJitLink_{}0_0.dll",
}
_OF_CUDA_11 = {"cudart64_11.dll": "cudart64_110.dll", "nvrtc64_110_0.dll": "nvrtc64_112_0.dll"}
"""These broke the pattern."""
_DLL_NAME = re.compile(r"([a-z]+)(?:(?:64)?_(\d\d?)[\d_]*)?(?:-[0-9a-f]+)?(?:\.alt)?\.dll")
"""A minor version may follow the major one, as in cudart64_110.dll. Wheels add a hash to their copies."""


def dlls_by_version(library: str) -> dict[int, str]:
    """For each of `CUDA_VERSIONS`."""
    known = LIBRARIES[library]
    pattern = _IRREGULAR.get(library, known.stem.removeprefix("lib") + "64_{}.dll")
    names = map(pattern.format, known.majors)
    return {cuda: _OF_CUDA_11.get(name, name) for cuda, name in zip(CUDA_VERSIONS, names, strict=True)}


def dll_names(library: str) -> list[str]:
    """The newest first."""
    return list(dict.fromkeys(dlls_by_version(library).values()))


def library_in_dll(file_name: str) -> tuple[str, int | None] | None:
    """As `library_in_file`."""
    if found := _DLL_NAME.fullmatch(file_name.lower()):
        for name in LIBRARIES:
            if re.match(rf"{found[1]}[^a-z]", dll_names(name)[0].lower()):
                return name, int(found[2]) if found[2] else None
    return None


def library_here(file_name: str) -> tuple[str, int | None] | None:
    """As `library_in_file`, for a file of this system."""
    return library_in_dll(file_name) if SYSTEM == "Windows" else library_in_file(file_name)


def names_by_version(library: str) -> dict[int, str]:
    """The name that a program of each version of CUDA asks for on this system."""
    return dlls_by_version(library) if SYSTEM == "Windows" else LIBRARIES[library].sonames


def file_names(library: str) -> list[str]:
    """On this system, the newest first."""
    known = LIBRARIES[library]
    return dll_names(library) if SYSTEM == "Windows" else [*known.sonames.values(), f"{known.stem}.so"]
