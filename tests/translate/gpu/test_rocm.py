"""AMD's own libraries judge what needs no GPU. Set ROCM_PATH, or these are skipped."""

import ctypes
import io
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from zluda_trace.translate import rocm
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable
from zluda_trace.translate.targets.amdgpu import link
from zluda_trace.translate.targets.gpu.abi import ENTRY, HEADER_SIZE
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel

U64 = ctypes.c_uint64
OPEN = "from zluda_trace.translate.devices import *; print(open_device(DeviceChoice({!r})).info.backend)\n"


def library(name, opener):
    try:
        return rocm.load(name, opener)
    except OSError as error:
        if os.environ.get("ROCM_PATH"):
            raise
        pytest.skip(str(error))


class CodeObject:
    """As comgr reads it."""

    def __init__(self, code):
        self.comgr = library("amd_comgr", ctypes.CDLL)
        self.data = self.make("create_data", link.EXECUTABLE)
        self.call("set_data", self.data, U64(len(code)), code)

    def call(self, name, *arguments):
        assert self.comgr[f"amd_comgr_{name}"](*arguments) == 0, name

    def make(self, name, *arguments):
        made = U64()
        self.call(name, *arguments, ctypes.byref(made))
        return made

    def text(self, name, handle):
        size, buffer = U64(256), ctypes.create_string_buffer(256)
        self.call(name, handle, ctypes.byref(size), buffer)
        return buffer.value.decode()

    def kernel(self, key):
        kernels = self.make("metadata_lookup", self.make("get_data_metadata", self.data), b"amdhsa.kernels")
        node = self.make("metadata_lookup", self.make("index_list_metadata", kernels, U64(0)), key.encode())
        return self.text("get_metadata_string", node)


@pytest.fixture(scope="module")
def module(kernels_ptx):
    return Source(kernels_ptx.read_text()).module


@pytest.mark.parametrize(
    ("arch", "wave"), [("gfx1030", 32), ("gfx1100", 32), ("gfx1201", 32), ("gfx90a", 64), ("gfx942", 64)]
)
@pytest.mark.parametrize("name", ["any_space", "hand_over"])
def test_comgr_reads_our_code_objects(module, name, arch, wave):
    library("amd_comgr", ctypes.CDLL)
    kernel = compile_kernel(module, name, arch, {})
    found = CodeObject(kernel.code)
    assert found.text("get_data_isa_name", found.data) == f"amdgcn-amd-amdhsa--{arch}"
    assert found.kernel(".symbol") == f"{ENTRY}.kd"
    assert int(found.kernel(".wavefront_size")) == wave
    assert int(found.kernel(".kernarg_segment_size")) >= 8 + HEADER_SIZE + 8 * len(kernel.symbols)
    assert int(found.kernel(".group_segment_fixed_size")) == 0
    assert int(found.kernel(".vgpr_count")) == kernel.figures["vector_registers"]
    assert int(found.kernel(".private_segment_fixed_size")) == kernel.figures["stack_bytes"]


@pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")
def test_zig_links_the_code_that_comgr_does(module, monkeypatch):
    library("amd_comgr", ctypes.CDLL)
    by_comgr = compile_kernel(module, "saxpy", "gfx1100").code
    monkeypatch.setattr(link, "linker", link.Zig)
    by_zig = compile_kernel(module, "saxpy", "gfx1100").code
    texts = [ELFFile(io.BytesIO(code)).get_section_by_name(".text").data() for code in (by_comgr, by_zig)]
    assert texts[0] == texts[1]
    assert CodeObject(by_zig).kernel(".symbol") == f"{ENTRY}.kd"


def test_a_processor_that_comgr_refuses_is_linked_by_zig(module, monkeypatch):
    class Refusing:
        def link(self, relocatable, arch):
            raise DeviceError("status 1")

    monkeypatch.setattr(link, "linker", Refusing)
    assert ELFFile(io.BytesIO(compile_kernel(module, "saxpy", "gfx1153").code))["e_type"] == "ET_DYN"


def with_rocm(script, **environment):
    """In a new process: HIP may need a newer C++ library than this one has loaded."""
    hip = next((path for path in rocm.candidates("amdhip64") if "/" in path), None)
    if not hip and not os.environ.get("ROCM_PATH"):
        pytest.skip("no HIP runtime")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(Path(hip).parent), "LD_PRELOAD": "", **environment}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    return done.stdout + done.stderr


def test_hip_has_every_function_that_we_call_and_our_status_codes():
    said = with_rocm("""if True:
        from zluda_trace.translate.devices.hip.runtime import *
        from zluda_trace.translate.devices.gpu.streams import NOT_READY
        hip = rocm.load("amdhip64", Hip)
        print([name for name in PROTOTYPES if not hip.has(name)])
        print(*map(hip.describe, (NOT_READY, ILLEGAL_ADDRESS, hip.out_of_memory)))
    """)
    assert said == "[]\nhipErrorNotReady (600) hipErrorIllegalAddress (700) hipErrorOutOfMemory (2)\n"


def test_with_no_amd_gpu_hip_is_an_error_and_auto_is_the_cpu():
    said = with_rocm(OPEN.format("auto") + OPEN.format("hip"), HIP_VISIBLE_DEVICES="-1")
    assert said.startswith("cpu\n")
    assert "DeviceUnavailable: HIP finds no AMD GPU: hipInit returned hipErrorNoDevice (100)" in said


def test_a_missing_runtime_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(DeviceUnavailable, match=f"no libamdhip64.so under ROCM_PATH .{tmp_path}"):
        open_device(DeviceChoice("hip"))


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    path = tmp_path / "lib/libamdhip64.so.7"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("hip.c"), "-o", path], check=True)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    return ctypes.c_int.in_dll(ctypes.CDLL(str(path)), "current_device")


def test_a_discrete_gpu_comes_before_an_integrated_one(two_gpus):
    for ordinal, arch, in_hip in ((0, "gfx1100", 1), (1, "gfx1036", 0)):
        device = open_device(DeviceChoice("hip", ordinal))
        device.map(16)
        assert (device.info.arch, two_gpus.value) == (arch, in_hip)
        device.close()


def test_target_features_and_an_override_are_reported(two_gpus, monkeypatch):
    monkeypatch.setenv("TARGET", "gfx90a:sramecc+:xnack-")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "9.0.10")
    device = open_device(DeviceChoice("hip"))
    assert (device.info.arch, device.info.details["target"]) == ("gfx90a", "gfx90a:sramecc+:xnack-")
    assert device.info.details["HSA_OVERRIDE_GFX_VERSION"] == "9.0.10"
    device.close()
    monkeypatch.setenv("TARGET", "gfx803")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "8.0.3")
    with pytest.raises(DeviceUnavailable, match=r"gfx803 by HSA_OVERRIDE_GFX_VERSION=8\.0\.3, for which"):
        open_device(DeviceChoice("hip"))
