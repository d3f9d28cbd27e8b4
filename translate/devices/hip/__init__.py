"""The hip device: our AMDGPU code objects on AMD's HIP runtime."""

from zluda_trace.translate.device import Device
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.hip.runtime import OVERRIDE, Hip
from zluda_trace.translate.errors import DeviceUnavailable


def open_device(choice: DeviceChoice) -> Device:
    hip = Hip.open(choice.ordinal)
    # LLVM is loaded only now: `auto` comes here on every machine.
    from zluda_trace.translate.devices.gpu.direct import DirectDevice, keeps_host_addresses
    from zluda_trace.translate.devices.gpu.translated import PagedDevice
    from zluda_trace.translate.targets.amdgpu import WAVE_SIZES, emulator
    from zluda_trace.translate.targets.amdgpu.link import linker

    info = hip.info()
    if info.arch not in WAVE_SIZES:
        overridden = f" by {OVERRIDE}={info.details[OVERRIDE]}" if OVERRIDE in info.details else ""
        raise DeviceUnavailable(f"{info.name} is a {info.arch}{overridden}, for which there is no target")
    linker()
    hip.through_host = emulator.enabled()
    is_direct = not (choice.exact or hip.through_host) and keeps_host_addresses(hip)
    return (DirectDevice if is_direct else PagedDevice)(hip, info, info.arch)
