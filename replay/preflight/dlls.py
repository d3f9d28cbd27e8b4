"""`doctor`'s report on DLLs: which a program would get, whether they load, and what they lack."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zluda_trace.common.system.libraries import open_library
from zluda_trace.common.worker import map_in_workers
from zluda_trace.replay.preflight.finding import Finding
from zluda_trace.tracer.api.library_files import dll_names, library_in_dll
from zluda_trace.tracer.images.dlls import PYTHON, VISUAL_CPP, imported_dlls, search_folders
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.pe import Pe
from zluda_trace.translate.rocm import HipSdk

_SDK_LIBRARIES = ("amdhip64", "amd_comgr", "hipblas", "rocblas", "hipblaslt", "rocsparse", "rocfft", "MIOpen")
_SOURCES = {
    r"amdhip64\.dll": "install HIP SDK 5",
    r"amdhip64_(\d+)\.dll": "install HIP SDK {}, or an AMD driver that has it",
    r"(?:amd_comgr|hiprtc|hiprtc-builtins)0?(\d\d?)0(\d)\.dll": "install HIP SDK {}.{}",
    r"miopen\.dll": "install a nightly build of the HIP SDK: the official one lacks MIOpen",
    r"(?:lib)?(?:amd_comgr|hip|roc)\w+\.dll": "install the HIP SDK",
    VISUAL_CPP.pattern: "install Microsoft's Visual C++ Redistributable",
    r"nvcuda\.dll": "install NVIDIA's driver, or start the program through ZLUDA",
}
_TIMEOUT_SECONDS = 60


def libraries(nvidia: Sequence[str], beside: Path | None) -> list[Finding]:
    """`beside` is the folder of a foreign driver, which has the CUDA libraries too."""
    sdk, folders = HipSdk(), [beside] if beside else search_folders()
    copies = {}
    for names in map(dll_names, nvidia):
        places = dict.fromkeys(folder / name for name in names for folder in folders)
        copies[re.split("[_.]", names[0])[0]] = list(filter(os.path.isfile, places))
    copies |= {name: list(map(Path, sdk.candidates(name))) for name in _SDK_LIBRARIES}
    first = [paths[0] for paths in copies.values() if paths]
    problems = iter(map_in_workers(_load_problem, first, 1, timeout=_TIMEOUT_SECONDS))
    found = _sdks(sdk)
    for name, paths in copies.items():
        if not paths:
            found.append(Finding(name, "absent", "not found"))
            continue
        finding = examine(paths[0])
        if (problem := next(problems)) and finding.state != "broken":
            finding = Finding(name, "broken", f"{paths[0]} does not load: {problem}")
        others = {"also": ", ".join(map(str, paths[1:]))} if paths[1:] else {}
        found.append(replace(finding, name=name, details=finding.details | others))
    return found


def examine(path: Path) -> Finding:
    """Whether all that a DLL or a program imports can be found. Nothing is loaded; Python brings its own."""
    try:
        imported = imported_dlls(Pe.open(path), path, lambda name: not PYTHON.fullmatch(name))
        missing = [dll for dll in imported if not (dll.path or PYTHON.fullmatch(dll.name))]
    except ImageError as error:
        return Finding(path.name, "broken", f"{path}: {error}")
    if not missing:
        return Finding(path.name, "ok", str(path))
    details = {
        dll.name: f"{dll.needed_by.name} needs it{' on first use' * dll.delayed}: {_remedy(dll.name)}"
        for dll in missing
    }
    loads = all(dll.delayed for dll in missing)
    text = f"{path} {'loads, but lacks' if loads else 'cannot load without'} {', '.join(details)}"
    return Finding(path.name, "absent" if loads else "broken", text, details=details)


def _sdks(sdk: HipSdk) -> list[Finding]:
    found = []
    if (root := os.environ.get("HIP_PATH")) and not Path(root, "bin").is_dir():
        found.append(Finding("HIP SDK", "broken", f"HIP_PATH is {root}, which has no bin folder"))
    for folder in sdk.installed():
        where = "on the path" if folder in search_folders() else "not on the path"
        found.append(Finding("HIP SDK", "ok", f"{folder.parent}, {where}"))
    return found or [Finding("HIP SDK", "absent", "not found", "for an AMD GPU: install it, or set HIP_PATH")]


def _remedy(name: str) -> str:
    for folder in HipSdk().installed():
        if any(file.name.lower() == name.lower() for file in folder.iterdir()):
            return f"the HIP SDK in {folder.parent} has it, so add {folder} to PATH"
    return _source(name)


def _source(name: str) -> str:
    for pattern, advice in _SOURCES.items():
        if found := re.fullmatch(pattern, name, re.IGNORECASE):
            return advice.format(*found.groups())
    owner = "it is NVIDIA's, or ZLUDA's stand-in: " if library_in_dll(name) else ""
    return f"{owner}put it beside the file that needs it, or add its folder to PATH"


def _load_problem(path: Path) -> str:
    try:
        open_library(path)
    except OSError as error:
        return str(error)
    return ""
