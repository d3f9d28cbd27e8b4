"""A device whose kernels see memory at other addresses than its caller does, as on a relocating driver."""

from collections.abc import Callable
from dataclasses import replace

from zluda_trace.translate.device import Bytes, Device, Launch, Module, Outcome, Program, Span, Texture
from zluda_trace.translate.devices.cuda.memory import with_words_moved

Relocate = Callable[[int], int]
"""Where kernels see an address. Any other number stays as it is."""


class RelocatedDevice(Device):
    def __init__(self, inner: Device, relocate: Relocate) -> None:
        self.info = inner.info
        self._inner, self._relocate = inner, relocate
        self._mapped: dict[int, int] = {}

    def map(
        self, size: int, address: int | None = None, *, host: memoryview | None = None, label: str = ""
    ) -> int:
        assert address is not None
        self._mapped[address] = self._inner.map(size, self._relocate(address), host=host, label=label)
        return address

    def unmap(self, address: int) -> None:
        self._inner.unmap(self._mapped.pop(address))

    def read(self, address: int, size: int) -> bytes:
        return self._inner.read(self._relocate(address), size)

    def write(self, address: int, data: Bytes) -> None:
        self._inner.write(self._relocate(address), data)

    def bind_texture(self, handle: int, texture: Texture | None) -> None:
        self._inner.bind_texture(
            handle, texture and replace(texture, address=self._relocate(texture.address))
        )

    def load(self, program: Program) -> Module:
        variables = {name: self._relocate(address) for name, address in program.variables.items()}
        return _RelocatedModule(self._inner.load(replace(program, variables=variables)), self._relocate)

    def close(self) -> None:
        self._inner.close()


class _RelocatedModule(Module):
    def __init__(self, inner: Module, relocate: Relocate) -> None:
        self._inner, self._relocate = inner, relocate

    def variable(self, name: str) -> Span | None:
        return self._inner.variable(name)

    def prepare(self, kernel: str) -> None:
        self._inner.prepare(kernel)

    def launch(self, kernel: str, launch: Launch) -> Outcome:
        relocated = replace(launch, params=with_words_moved(launch.params, self._relocate))
        return replace(self._inner.launch(kernel, relocated), written=None)

    def unload(self) -> None:
        self._inner.unload()
