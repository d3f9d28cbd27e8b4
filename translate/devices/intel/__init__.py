"""The intel device: our SPIR-V on OpenCL, through pyopencl."""

from importlib.util import find_spec

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable


def open_device(choice: DeviceChoice) -> Device:
    if not find_spec("pyopencl"):
        raise DeviceUnavailable("the intel back end needs pyopencl: `pip install pyopencl`")
    from zluda_trace.translate.devices.gpu.translated import PagedDevice
    from zluda_trace.translate.devices.intel.runtime import OpenCl

    runtime = OpenCl(choice.ordinal)
    return PagedDevice(runtime, runtime.info(), "spirv")
