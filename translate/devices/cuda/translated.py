"""The cuda device with our compiler in front of the driver."""

from dataclasses import replace

from zluda_trace.translate.device import Launch
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.devices.gpu.translated import TranslatingDevice
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.gpu.abi import Kernel
from zluda_trace.translate.targets.nvptx import PTX_VERSIONS, capability_of


class TranslatingCudaDevice(CudaDevice, TranslatingDevice):
    def __init__(self, choice: DeviceChoice) -> None:
        super().__init__(choice)
        usable = [arch for arch in PTX_VERSIONS if capability_of(arch) <= capability_of(self.info.arch)]
        if not usable:
            raise DeviceUnavailable(
                f"--translate needs sm_70 or newer, and {self.info.name} is {self.info.arch}"
            )
        self.start_translating(max(usable, key=capability_of))

    def arguments(self, kernel: Kernel, launch: Launch, symbols: bytes) -> bytes:
        moved = replace(launch, params=self.relocate(launch.params))
        return super().arguments(kernel, moved, self.relocate(symbols))
