"""The cuda device with our compiler in front of the driver."""

from dataclasses import replace

from zluda_trace.translate.device import Device, DeviceInfo, Launch
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.driver import open_driver
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.devices.gpu.direct import DirectDevice, keeps_host_addresses
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.gpu.abi import Kernel
from zluda_trace.translate.targets.nvptx import PTX_VERSIONS, capability_of


def _target_for(info: DeviceInfo) -> str:
    usable = [arch for arch in PTX_VERSIONS if capability_of(arch) <= capability_of(info.arch)]
    if not usable:
        raise DeviceUnavailable(f"--translate needs sm_70 or newer, and {info.name} is {info.arch}")
    return max(usable, key=capability_of)


def open_translating(choice: DeviceChoice) -> Device:
    if not choice.exact:
        driver = open_driver(choice.driver, choice.ordinal)
        driver.open_context()
        if not driver.foreign and keeps_host_addresses(driver):
            return DirectDevice(driver, info := driver.info(), _target_for(info))
    return TranslatingCudaDevice(choice)


class TranslatingCudaDevice(CudaDevice, TranslatingDevice):
    def __init__(self, choice: DeviceChoice) -> None:
        super().__init__(choice)
        self.start_translating(_target_for(self.info))

    def arguments(self, kernel: Kernel, launch: Launch, symbols: bytes) -> bytes:
        moved = replace(launch, params=self.relocate(launch.params))
        return super().arguments(kernel, moved, self.relocate(symbols))
