"""A device that runs what the AMD target writes, on the host: see waves.c.

It executes the target's LLVM IR with its page table, waves and scheduler. It does not execute AMD's machine
code, so LLVM's back end for it and the GPU's caches are not judged.
"""

import ctypes
import itertools
import re
import struct
import subprocess
import time
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import llvmlite.binding as llvm

from zluda_trace.translate.device import DeviceInfo
from zluda_trace.translate.devices.gpu.memory import Mapping
from zluda_trace.translate.devices.gpu.pages import Pages
from zluda_trace.translate.devices.gpu.runtime import CodeRuntime
from zluda_trace.translate.devices.gpu.translated import PagedDevice, TranslatingDevice
from zluda_trace.translate.library import address_of
from zluda_trace.translate.targets.amdgpu import WAVE_SIZES, AmdgpuTarget, FastAmdgpuTarget
from zluda_trace.translate.targets.gpu_compiler import FAST_TARGETS, TARGETS

RESIDENT_BLOCKS = 4
PREFIX = "ir-of-"
FOR_THE_HOST = {
    r"^target .*": "",
    r"external addrspace\(3\) global": "external thread_local global",
    r"addrspacecast": "bitcast",
    r",? addrspace\(\d\)|amdgpu_kernel | byref\(%block\)": "",
    r"(@llvm\.[\w.]+\.p)\d": r"\g<1>0",
    r"@llvm\.(?:amdgcn\.|(?=readsteadycounter))": "@amdgcn.",
    r"^(declare .*@amdgcn\..*) #\d+$": r"\1",
    r" immarg| range\(i32 \d+, \d+\)": "",
}


class IrTarget(AmdgpuTarget):
    passes = ("always_inliner", "sroa")

    def __init__(self, plan, arch):
        super().__init__(plan, arch.removeprefix(PREFIX))

    def code(self, module, machine):
        return str(module).encode()


class FastIrTarget(IrTarget, FastAmdgpuTarget):
    pass


class OwnPointerDevice(TranslatingDevice):
    exact = False

    def __init__(self, runtime, info, target_arch):
        super().__init__(runtime, NoPages())
        self.info = info
        self.start_translating(target_arch)

    def place(self, size, address, host):
        assert address is host is None
        native = self.runtime.allocate(size)
        return Mapping(native, size, native)


class NoPages(Pages):
    create = destroy = None


class Waves(CodeRuntime):
    def __init__(self, folder, wave):
        self.folder, self.wave = folder, wave
        self.buffers, self.numbers = {}, itertools.count()
        self.library = self.link(Path(__file__).with_name("waves.c"), "-O1", "-march=native")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features().flatten()
        # Unoptimised, the code stays in the order of the IR, by which waves.c brings lanes together.
        self.machine = llvm.Target.from_default_triple().create_target_machine(
            features=features, opt=0, reloc="pic", codemodel="small"
        )

    def link(self, *inputs):
        path = self.folder / f"{next(self.numbers)}.so"
        subprocess.run(["cc", "-shared", "-fPIC", *inputs, "-lm", "-o", path], check=True)
        return ctypes.CDLL(str(path))

    def allocate(self, size):
        buffer = ctypes.create_string_buffer(size + 256)
        native = ctypes.addressof(buffer) + -ctypes.addressof(buffer) % 256
        self.buffers[native] = buffer
        return native

    def free(self, native):
        del self.buffers[native]

    def upload(self, native, data):
        ctypes.memmove(native, address_of(data), len(data))

    def download(self, native, size):
        return ctypes.string_at(native, size)

    def load_kernel(self, code, name):
        text, path = code.decode(), self.folder / "kernel.o"
        for pattern, replacement in FOR_THE_HOST.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            path.write_bytes(self.machine.emit_object(module))
        return ctypes.cast(self.link(path, self.library._name)[name], ctypes.c_void_p).value

    def unload_kernel(self, kernel):
        pass

    def resident_blocks(self, kernel, threads, shared_bytes):
        return RESIDENT_BLOCKS

    def run(self, kernel, launch):
        start, arguments = time.perf_counter(), self.allocate(len(launch.params))
        self.upload(arguments, launch.params)
        shape = self.wave, prod(launch.block), *launch.grid, *launch.block, launch.shared_bytes
        work = struct.pack("2Q5I3H2I", kernel, arguments, *shape, 0)
        self.library.run(ctypes.create_string_buffer(work), RESIDENT_BLOCKS)
        self.free(arguments)
        return time.perf_counter() - start


@contextmanager
def on_the_host(arch, exact=True):
    kind = PagedDevice if exact else OwnPointerDevice
    with (
        TemporaryDirectory() as folder,
        patch.dict(TARGETS, {PREFIX + arch: IrTarget}),
        patch.dict(FAST_TARGETS, {PREFIX + arch: FastIrTarget}),
    ):
        info = DeviceInfo("waves", f"{arch} on the host", arch, 1 << 30, 1, 64 << 10)
        device = kind(Waves(Path(folder), WAVE_SIZES[arch]), info, PREFIX + arch)
        yield device
        device.close()
