"""The cuda device: recorded images on a CUDA driver, NVIDIA's or another's."""

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.native import NativeDevice
from zluda_trace.translate.errors import DeviceUnavailable


def open_device(choice: DeviceChoice) -> Device:
    if choice.translate:
        raise DeviceUnavailable("the NVPTX target is not built yet")
    return NativeDevice(choice)
