"""The intel device: our SPIR-V on OpenCL, through pyopencl, or on Level Zero."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable

if TYPE_CHECKING:
    from zluda_trace.translate.devices.intel.level_zero import LevelZero
    from zluda_trace.translate.devices.intel.runtime import OpenCl

SETTING = "ZLUDA_TRACE_INTEL"
"""Names the one interface to use."""


def _opencl(ordinal: int) -> "OpenCl":
    if not find_spec("pyopencl"):
        raise DeviceUnavailable("OpenCL needs pyopencl: `pip install pyopencl`")
    from zluda_trace.translate.devices.intel.runtime import OpenCl

    return OpenCl(ordinal)


def _level_zero(ordinal: int) -> "LevelZero":
    from zluda_trace.translate.devices.intel.level_zero import LevelZero

    return LevelZero(ordinal)


def open_device(choice: DeviceChoice) -> Device:
    runtime = _open_runtime(choice.ordinal)
    from zluda_trace.translate.devices.gpu.translated import PagedDevice

    return PagedDevice(runtime, runtime.info(), "spirv")


def _open_runtime(ordinal: int) -> "OpenCl | LevelZero":
    """The devices are those of one interface: OpenCL's, unless it has none."""
    match os.environ.get(SETTING, ""):
        case "opencl":
            return _opencl(ordinal)
        case "level-zero":
            return _level_zero(ordinal)
        case other if other:
            raise DeviceUnavailable(f"{SETTING} is {other!r}: choose from opencl, level-zero")
    try:
        first = _opencl(0)
    except DeviceUnavailable as absence:
        try:
            return _level_zero(ordinal)
        except DeviceUnavailable as error:
            raise DeviceUnavailable(f"{absence}; {error}") from None
    return _opencl(ordinal) if ordinal else first
