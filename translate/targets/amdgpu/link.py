"""Turning LLVM's relocatable object into a code object that HIP can load.

That takes `ld.lld -shared`, which llvmlite lacks. Every ROCm install has it inside comgr, and so has Zig.
"""

import ctypes
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate import rocm
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable
from zluda_trace.translate.library import Library

PROTOTYPES = {
    "amd_comgr_action_data_get_data": "qiqp",
    "amd_comgr_action_info_set_isa_name": "qp",
    "amd_comgr_create_action_info": "p",
    "amd_comgr_create_data": "ip",
    "amd_comgr_create_data_set": "p",
    "amd_comgr_data_set_add": "qq",
    "amd_comgr_destroy_action_info": "q",
    "amd_comgr_destroy_data_set": "q",
    "amd_comgr_do_action": "iqqq",
    "amd_comgr_get_data": "qpp",
    "amd_comgr_get_version": "pp",
    "amd_comgr_release_data": "q",
    "amd_comgr_set_data": "qqp",
    "amd_comgr_set_data_name": "qp",
}
RELOCATABLE, EXECUTABLE = 7, 8
LINK_ACTION = {2: 9, 3: 7}
"""By comgr's major version: version 3 numbered the actions anew."""


class Comgr(Library):
    prototypes = PROTOTYPES
    out_of_memory = 3

    def major_version(self) -> int:
        major, minor = ctypes.c_size_t(), ctypes.c_size_t()
        self.status("amd_comgr_get_version", ctypes.byref(major), ctypes.byref(minor))
        return major.value

    def link(self, relocatable: bytes, arch: str) -> bytes:
        with ExitStack() as stack:

            def make(maker: str, releaser: str, *arguments: object) -> int:
                handle = ctypes.c_uint64()
                self.call(f"amd_comgr_{maker}", *arguments, ctypes.byref(handle))
                stack.callback(self.call, f"amd_comgr_{releaser}", handle)
                return handle.value

            data = make("create_data", "release_data", RELOCATABLE)
            self.call("amd_comgr_set_data", data, len(relocatable), relocatable)
            self.call("amd_comgr_set_data_name", data, b"kernel.o")
            inputs, outputs = (make("create_data_set", "destroy_data_set") for _ in range(2))
            self.call("amd_comgr_data_set_add", inputs, data)
            action = make("create_action_info", "destroy_action_info")
            self.call("amd_comgr_action_info_set_isa_name", action, f"amdgcn-amd-amdhsa--{arch}".encode())
            self.call(
                "amd_comgr_do_action", LINK_ACTION[min(self.major_version(), 3)], action, inputs, outputs
            )
            linked = make("action_data_get_data", "release_data", outputs, EXECUTABLE, 0)
            size = ctypes.c_size_t()
            self.call("amd_comgr_get_data", linked, ctypes.byref(size), None)
            code = ctypes.create_string_buffer(size.value)
            self.call("amd_comgr_get_data", linked, ctypes.byref(size), code)
            return code.raw


class Zig:
    def link(self, relocatable: bytes, arch: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            source, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            source.write_bytes(relocatable)
            command = [sys.executable, "-m", "ziglang", "ld.lld", "-shared", str(source), "-o", str(linked)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise DeviceError(done.stderr.strip(), "ld.lld", done.returncode)
            return linked.read_bytes()


@cache
def linker() -> Comgr | Zig:
    """Raises `DeviceUnavailable`."""
    try:
        return rocm.load("amd_comgr", Comgr)
    except OSError as error:
        if find_spec("ziglang"):
            return Zig()
        advice = "install ROCm, or `pip install ziglang`"
        raise DeviceUnavailable(f"AMD code objects need a linker, and {error}: {advice}") from None


def link(relocatable: bytes, arch: str) -> bytes:
    try:
        try:
            return linker().link(relocatable, arch)
        except DeviceError:
            # comgr refuses a processor that is newer than it is. Zig's linker takes it from the object.
            if isinstance(linker(), Zig) or not find_spec("ziglang"):
                raise
            return Zig().link(relocatable, arch)
    except DeviceUnavailable as error:
        raise Untranslated(str(error)) from None
    except DeviceError as error:
        raise Untranslated(f"linking for {arch} failed: {error}") from None
