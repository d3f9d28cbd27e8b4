"""The `cpu` device: kernels compiled for this processor, on all its cores, with every access checked."""

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cpu.queues import QueuedCpuDevice
from zluda_trace.translate.errors import DeviceUnavailable


def open_device(choice: DeviceChoice) -> Device:
    if choice.ordinal:
        raise DeviceUnavailable(f"the cpu back end has only device 0, not {choice.ordinal}")
    return QueuedCpuDevice()
