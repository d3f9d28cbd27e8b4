"""The device that an answer is for: the one that is here, or else the usual one of its kind."""

import re
from dataclasses import replace
from functools import cache

from zluda_trace.common.system.host import has_amd_driver
from zluda_trace.common.worker import WorkerLost, call_in_worker
from zluda_trace.replay.errors import ReplayError
from zluda_trace.translate.device import MAX_SHARED_BYTES, DeviceInfo
from zluda_trace.translate.devices import BACKENDS, DeviceChoice, open_device
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.gpu.target import GpuTarget
from zluda_trace.translate.targets.gpu_compiler import TARGETS, Source, make_target

_USUAL = {"cpu": "cpu", "hip": "gfx1100", "cuda": "sm_90", "intel": "spirv"}
_AMD_TARGET_ID = re.compile(r"(?:amdgcn-amd-amdhsa--)?(gfx[0-9a-z]+)(?::(?:xnack|sramecc)[+-])*")
_TIMEOUT_SECONDS = 120


def architecture(name: str) -> str:
    """Ours for what a user wrote. AMD code is made to run with XNACK and SRAM ECC on or off."""
    amd = _AMD_TARGET_ID.fullmatch(spelt := name.strip().lower())
    if (arch := amd[1] if amd else spelt) in ("cpu", *TARGETS):
        return arch
    if amd:
        raise ReplayError(f"{arch} is not supported: we compile for Vega (gfx900), CDNA, and RDNA 1 to 4")
    raise ReplayError(f"unknown architecture {name!r}: choose from cpu, {', '.join(TARGETS)}")


@cache
def empty_target(arch: str) -> GpuTarget:
    """For what a target says of itself."""
    return make_target(Source(".entry empty() { ret; }").module, "empty", arch)


def usual_device(arch: str) -> DeviceInfo:
    """One that runs what our compiler makes for `arch`."""
    return DeviceInfo(TARGETS[arch].backend if arch in TARGETS else "cpu", arch, arch, 0, 0, MAX_SHARED_BYTES)


def device_for(backend: str, arch: str | None = None) -> DeviceInfo:
    if backend not in ("auto", *BACKENDS):
        raise ReplayError(f"unknown back end {backend!r}: choose from {', '.join(BACKENDS)}")
    if arch:
        device = usual_device(architecture(arch))
        if backend not in ("auto", device.backend):
            raise ReplayError(f"{device.arch} belongs to the back end {device.backend}, not to {backend}")
        return device
    if backend == "intel" or (backend in ("auto", "hip") and has_amd_driver()):
        try:
            return device_here(backend)
        except DeviceUnavailable:
            pass
    return replace(usual_device(_USUAL.get(backend, "cpu")), runs_binaries=backend == "cuda")


def device_here(backend: str) -> DeviceInfo:
    """Its `arch` is what kernels are compiled for. Raises `DeviceUnavailable`."""
    try:
        choice = DeviceChoice(backend, translate=backend == "cuda")
        return call_in_worker(_describe, choice, timeout=_TIMEOUT_SECONDS)
    except WorkerLost as error:
        raise DeviceUnavailable(f"the {backend} device cannot be opened: {error}") from None


def _describe(choice: DeviceChoice) -> DeviceInfo:
    device = open_device(choice)
    return (
        replace(device.info, arch=device.target_arch)
        if isinstance(device, TranslatingDevice)
        else device.info
    )
