"""The cuda device: recorded images on a CUDA driver, NVIDIA's or another's."""

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.native import NativeDevice


def open_device(choice: DeviceChoice) -> Device:
    if not choice.translate:
        return NativeDevice(choice)
    from zluda_trace.translate.devices.cuda.translated import open_translating  # It loads LLVM.

    return open_translating(choice)
