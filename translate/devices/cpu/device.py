"""This machine as a device: its memory, textures and settings. `module.py` adds the kernels."""

import os

import numpy as np

from zluda_trace.common.system.host import core_count, memory_bytes, processor
from zluda_trace.translate.device import MAX_SHARED_BYTES, Bytes, Device, DeviceInfo, Texture
from zluda_trace.translate.devices import forgives
from zluda_trace.translate.devices.cpu import native
from zluda_trace.translate.devices.cpu.memory import AddressSpace
from zluda_trace.translate.devices.cpu.services import Heap
from zluda_trace.translate.errors import DeviceUnavailable
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.textures import TextureTable

TIER_VARIABLE = "ZLUDA_TRACE_CPU_TIER"
THREADS_VARIABLE = "ZLUDA_TRACE_CPU_THREADS"
_MAX_THREADS = 1024


class HostDevice(Device):
    def __init__(self) -> None:
        self.machine = host()
        self.runtime = native.runtime(self.machine)
        self.memory = AddressSpace()
        self.textures = TextureTable(self)
        self.heap = Heap(self)
        self.workers = _worker_count()
        self.forgives = forgives()
        self.tier = os.environ.get(TIER_VARIABLE, "")
        if self.tier not in ("", "quick", "optimised"):
            raise DeviceUnavailable(f"{TIER_VARIABLE} is {self.tier!r}, and must be quick or optimised")
        self.info = DeviceInfo(
            backend="cpu",
            name=processor().name,
            arch="cpu",
            memory_bytes=memory_bytes(),
            multiprocessors=self.workers,
            max_shared_bytes=MAX_SHARED_BYTES,
            details={"instructions": self.machine.level, "threads": str(self.workers)},
        )

    def map(
        self, size: int, address: int | None = None, *, host: memoryview | None = None, label: str = ""
    ) -> int:
        return self.memory.map(size, address, host, label)

    def unmap(self, address: int) -> None:
        self.memory.unmap(address)

    def read(self, address: int, size: int) -> bytes:
        return b"".join([piece.data for piece in self.memory.pieces(address, size)])

    def write(self, address: int, data: Bytes) -> None:
        source = np.frombuffer(data, np.uint8)
        for piece in self.memory.pieces(address, len(source)):
            piece[:], source = source[: len(piece)], source[len(piece) :]

    def view(self, address: int, size: int) -> memoryview | None:
        pieces = self.memory.pieces(address, size)
        return pieces[0].data if len(pieces) == 1 else None

    def copy(self, destination: int, source: int, size: int) -> None:
        self.write(destination, self.view(source, size) or self.read(source, size))

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        pieces = self.memory.pieces(address, len(pattern) * count)
        if len(set(pattern)) == 1:
            for piece in pieces:
                piece.fill(pattern[0])
        elif len(pieces) == 1:
            pieces[0].view(f"V{len(pattern)}")[:] = np.void(pattern)
        else:
            super().fill(address, pattern, count)

    def bind_texture(self, handle: int, texture: Texture | None) -> None:
        self.textures.bind(handle, texture)

    def close(self) -> None:
        self.memory.clear()


def _worker_count() -> int:
    text = os.environ.get(THREADS_VARIABLE)
    if not text:
        return core_count()
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_THREADS):
        raise DeviceUnavailable(
            f"{THREADS_VARIABLE} is {text!r}, and must be a number from 1 to {_MAX_THREADS}"
        )
    return int(text)
