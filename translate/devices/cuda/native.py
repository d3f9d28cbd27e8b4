"""The cuda device that gives recorded images to the driver as they are.

The driver decides where a module's variables are, while the program's pointers to them hold the recorded
addresses. So such a variable exists twice. The copy at the recorded address is the true one: it goes to the
driver's before each launch of the module, and the bytes that the kernel changed there come back. A launch
parameter that points into it is turned to the driver's copy, so that one kernel sees one variable.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.ptx.syntax import may_be_overaligned
from zluda_trace.common.system.console import Console
from zluda_trace.translate.device import ArrayShape, Launch, Module, Outcome, Program, Span, Texture
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.devices.cuda.driver import Launcher
from zluda_trace.translate.devices.cuda.memory import CudaDevice, with_words_moved
from zluda_trace.translate.devices.cuda.textures import Textures
from zluda_trace.translate.devices.gpu.memory import Mapping, merge
from zluda_trace.translate.errors import DeviceError, KernelFault


@dataclass
class Alias:
    address: int
    native: int
    size: int
    driver_copy: bytes = b""


class NativeModule(Module):
    def __init__(self, device: "NativeDevice", program: Program) -> None:
        self._device = device
        self._driver = device.driver
        self._program = program
        self.handle = self._load(program)
        self._kernels: dict[str, tuple[int, list[int] | None]] = {}
        self._never_prints = not program.binary and not re.search("vprintf|__assert", program.ptx or "")
        self._own: dict[str, Span] = {}
        self._aliases = {
            name: Alias(address, *found)
            for name, address in program.variables.items()
            if (found := self._find(name))
        }

    def _load(self, program: Program) -> int:
        images = [image for image in (program.binary, program.ptx and program.ptx.encode()) if image]
        if not images:
            raise Untranslated("the module has no code")
        for image in images[:-1]:
            with suppress(Untranslated):
                module = self._driver.load_image(image)
                # ZLUDA takes machine code, bare or in a fatbin, with success, as a module with nothing in it.
                if self._driver.foreign and self._index:
                    for kernel in islice(self._index.kernels, 1):
                        self._driver.function(module, kernel)
                return module
        return self._driver.load_image(images[-1])

    def _find(self, name: str) -> Span | None:
        size = ctypes.c_size_t()
        try:
            native = self._driver.get("cuModuleGetGlobal_v2", ctypes.byref(size), self.handle, name.encode())
        except DeviceError:
            return None
        return Span(native, size.value)

    def variable(self, name: str) -> Span | None:
        if alias := self._aliases.get(name):
            return Span(alias.address, alias.size)
        if name not in self._own and (found := self._find(name)):
            self._own[name] = found
            self._device.map_driver_memory(found)
        return self._own.get(name)

    def function(self, kernel: str) -> int:
        """The driver's `CUfunction`."""
        self.prepare(kernel)
        return self._kernels[kernel][0]

    def prepare(self, kernel: str) -> None:
        if kernel not in self._kernels:
            function = self._driver.function(self.handle, kernel)
            places = self._driver.parameter_places(function)
            offsets = [*(offset for offset, _ in places), sum(places[-1])] if places else None
            if not places or may_be_overaligned(size for _, size in places):
                offsets = self._offsets(kernel) or offsets
            self._kernels[kernel] = function, offsets

    def _offsets(self, kernel: str) -> list[int] | None:
        """Where each parameter starts according to the PTX, and last where they end."""
        with suppress(Untranslated):
            if self._index and (function := self._index.kernels.get(kernel)):
                signature = function.signature
                return [*(param.offset for param in signature.params), signature.param_bytes]
        return None

    @cached_property
    def _index(self) -> ptx.Module | None:
        return ptx.index(self._program.ptx) if self._program.ptx else None

    def launch(self, kernel: str, launch: Launch) -> Outcome:
        self.prepare(kernel)
        function, offsets = self._kernels[kernel]
        device = self._device
        launcher = device.launchers.get(kernel)
        if self._aliases or device.relocated:
            launch = replace(launch, params=self._parameters(launch.params))
        with device.working(), device.textures.working(), self._variables_synced():
            if self._never_prints:
                return Outcome(seconds=self._driver.launch(function, launch, offsets, launcher))
            device.console.enter()
            try:
                seconds = self._driver.launch(function, launch, offsets, launcher)
            except KernelFault as fault:
                fault.printed, errors = device.console.leave()
                fault.message = ": ".join([fault.message, *errors.decode(errors="replace").splitlines()[:1]])
                raise
            except BaseException:
                device.console.leave()
                raise
            printed, errors = device.console.leave()
        if errors:
            os.write(2, errors)
        return Outcome(printed, seconds=seconds)

    def unload(self) -> None:
        while self._own:
            self._device.unmap(self._own.popitem()[1].address)
        self._driver.unload_image(self.handle)

    def _parameters(self, params: bytes) -> bytes:
        def move(word: int) -> int:
            for alias in self._aliases.values():
                if 0 <= word - alias.address < alias.size:
                    return word - alias.address + alias.native
            return self._device.moved(word) if self._device.relocated else word

        return with_words_moved(params, move)

    @contextmanager
    def _variables_synced(self) -> Iterator[None]:
        device = self._device
        for alias in self._aliases.values():
            if (now := device.read(alias.address, alias.size)) != alias.driver_copy:
                self._driver.upload(alias.native, now)
                alias.driver_copy = now
        yield
        for alias in self._aliases.values():
            if (now := self._driver.download(alias.native, alias.size)) != alias.driver_copy:
                merged = bytearray(device.read(alias.address, alias.size))
                merge(merged, alias.driver_copy, now)
                device.write(alias.address, merged)
                alias.driver_copy = now


class NativeDevice(CudaDevice):
    def __init__(self, choice: DeviceChoice) -> None:
        super().__init__(choice)
        self.info = replace(self.info, runs_binaries=True)
        self.textures = Textures(self)
        self.console = Console()
        self.launchers: dict[str, Launcher] = {}
        """By kernel: what starts it, in place of a launch call of our own choosing."""
        self._driver_owned: set[Mapping] = set()

    def load(self, program: Program) -> NativeModule:
        return NativeModule(self, program)

    def launch_and_read(self, module: Module, kernel: str, launch: Launch, result: Span) -> bytes:
        """With one wait for both."""
        assert isinstance(module, NativeModule)
        if self.driver.foreign or self.relocated or self._on_host:
            return super().launch_and_read(module, kernel, launch, result)
        return self.driver.launch_and_download(module.function(kernel), launch, result)

    def map_driver_memory(self, span: Span) -> None:
        """Let `read` and `write` reach memory that the driver owns."""
        with self.lock:
            self.check_room(span.size, span.address)
            mapping = Mapping(*span, native=span.address)
            self._driver_owned.add(mapping)
            self.add_mapping(mapping, zero=False)

    def map_array(self, shape: ArrayShape, size: int, address: int | None = None) -> int:
        with self.lock:
            self.check_room(size, address)
            native = self.driver.allocate(size)
            mapping = Mapping(address or native, size, native)
            self.textures.declare(mapping, shape)
            return self.add_mapping(mapping, zero=True)

    def release(self, mapping: Mapping) -> None:
        self.textures.forget(mapping)
        if mapping in self._driver_owned:
            self._driver_owned.remove(mapping)
        else:
            super().release(mapping)

    def bind_texture(self, handle: int, texture: Texture | None) -> None:
        with self.lock:
            self.textures.bind(handle, texture)

    def close(self) -> None:
        self.textures.close()
        super().close()
        self.console.close()
