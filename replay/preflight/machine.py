"""What can be learnt without opening a device. No vendor's library is loaded in this process."""

import platform
import re
import sysconfig
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from zluda_trace.common.errors import BuildError
from zluda_trace.common.system import host
from zluda_trace.common.system.compiler import find_compiler
from zluda_trace.common.system.hardware import GraphicsCard
from zluda_trace.common.system.libraries import library_path, system_folders
from zluda_trace.replay.preflight import dlls
from zluda_trace.replay.preflight.finding import Finding
from zluda_trace.tracer.api.libraries import LIBRARIES
from zluda_trace.tracer.api.library_files import file_names
from zluda_trace.tracer.recorder.probe import recording_problem
from zluda_trace.translate import rocm

_PACKAGES = {"frida": "record needs it", "llvmlite": "every translation needs it", "numpy": "", "scipy": ""}
_NVIDIA_LIBRARIES = ("driver", "runtime", "cublas", "cublaslt", "cufft", "cusparse", "cudnn", "nvrtc")
_ROCM_ADVICE = {
    "amdhip64": "the hip back end needs it: install ROCm's HIP runtime, or set ROCM_PATH",
    "amd_comgr": "it links AMD kernels, and comes with HIP; without it, Zig does that",
    "hipblas": "optional: without it, GEMMs on hip use our own kernel, and in a replay the host",
}


def tools() -> list[Finding]:
    system = f"{platform.platform()}, Python {platform.python_version()}"
    if host.is_supported():
        found = [Finding("system", "ok", system)]
    else:
        found = [Finding("system", "absent", system, "only info, dump, diff and view work on this system")]
    for name, use in _PACKAGES.items():
        if name == "frida" and host.SYSTEM != "Linux":
            continue
        try:
            found.append(Finding(name, "ok", version(name)))
        except PackageNotFoundError:
            found.append(
                Finding(name, "absent", "not installed", f"pip install {name}" + (use and f": {use}"))
            )
    try:
        found.append(Finding("C compiler", "ok", str(find_compiler().program)))
    except BuildError:
        found.append(Finding("C compiler", "absent", "not found", "pip install ziglang, or set CC"))
    recording = _recording(found)
    if recording.state == "broken" and recording.text.startswith("Frida"):
        found = [replace(tool, state="broken") if tool.name == "frida" else tool for tool in found]
    return [*found, recording]


def _recording(tools: list[Finding]) -> Finding:
    """Whether Frida is new enough and may attach shows only when it is tried."""
    if not host.is_supported():
        return Finding("record", "absent", f"`record` and `run` need {host.SUPPORTED}")
    needs = ("frida", "C compiler")
    if lacking := [tool.name for tool in tools if tool.name in needs and tool.state != "ok"]:
        return Finding("record", "absent", f"it needs what is absent above: {', '.join(lacking)}")
    if not (problem := recording_problem()):
        return Finding("record", "ok", "a small program was recorded")
    return Finding("record", "broken", problem)


def gpus(cards: Iterable[GraphicsCard]) -> list[Finding]:
    found = []
    for vendor, card, driver, problem in cards:
        text = f"{card}, kernel driver {driver}" if driver else f"{card}, with no kernel driver"
        advice = problem if driver else f"install {vendor}'s driver"
        found.append(Finding(f"{vendor} GPU", "absent" if advice else "ok", text, advice))
    return found


def libraries(driver: Path | None = None) -> list[Finding]:
    """With a foreign driver, the CUDA libraries are those beside it."""
    beside = driver and (driver if driver.is_dir() else driver.parent).absolute()
    if host.SYSTEM == "Windows":
        return dlls.libraries(_NVIDIA_LIBRARIES, beside)
    folders = [*map(Path, filter(None, library_path())), *system_folders()]
    wheels = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
    cuda_folders = [beside] if beside else [*folders, Path("/usr/local/cuda/lib64"), *wheels]
    found = []
    for name in _NVIDIA_LIBRARIES:
        paths = [folder / file for folder in cuda_folders for file in file_names(name)]
        found.append(_library(LIBRARIES[name].stem, paths, ""))
    for name, advice in _ROCM_ADVICE.items():
        paths = [folder / file for file in rocm.candidates(name) for folder in folders]
        found.append(_library(f"lib{name}", paths, advice))
    return found


def _library(name: str, paths: list[Path], advice: str) -> Finding:
    if not (path := next(filter(Path.is_file, paths), None)):
        return Finding(name, "absent", "not found", advice)
    number = re.search(r"\.so\.([\d.]+)", path.resolve().name)
    return Finding(name, "ok", f"{number[1]} at {path}" if number else str(path))
