"""A recording's memory as a device, so that a math routine can read its operands there."""

from typing import Any, NoReturn

from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.translate.device import Device, DeviceInfo
from zluda_trace.translate.errors import DeviceError


class RecordedDevice(Device):
    """A recording's memory at one step, to be read."""

    info = DeviceInfo("recording", "recording", "", 0, 0, 0)

    def __init__(self, memory: RecordedMemory, live: AllocationMap, step: int) -> None:
        self._memory, self._live, self._step = memory, live, step

    def read(self, address: int, size: int) -> bytes:
        data = b"".join(
            self._memory.read(found, self._step, start - found.address, address + size - start)
            for found in self._live.overlapping(address, size)
            for start in [max(address, found.address)]
        )
        if len(data) != size:
            raise DeviceError(f"{size:,} bytes at {address:#x} are not all allocated")
        return data

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise DeviceError("a recording can only be read")

    map = unmap = write = bind_texture = load = close = _refuse
