"""Level Zero: our declarations against its header, and our calls through its loader and validation layer.

`LEVEL_ZERO` names the prefix that they are installed under. The driver behind them is level_zero.c.
"""

import ctypes
import multiprocessing
import os
import re
import struct
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.intel import ze
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable, KernelFault, OutOfMemory

HERE, PREFIX = Path(__file__).parent, Path(os.environ.get("LEVEL_ZERO", "/usr"))
HEADERS = PREFIX / "include/level_zero"
needs_level_zero = pytest.mark.skipif(
    not (os.environ.get("LEVEL_ZERO") or HEADERS.exists()), reason="no Level Zero: set LEVEL_ZERO"
)
PTX = """.version 8.0
.target sm_80
.address_size 64
.entry plain(.param .u64 p) { ret; }
.entry wide(.param .u64 p) { .reg .b64 %a, %d; ld.param.u64 %a, [p]; sqrt.rn.f64 %d, %a; st.f64 [%a], %d; }
"""
DEVICE_LOST, INVALID_ENUMERATION = 0x70000001, 0x7800000C


@needs_level_zero
def test_our_declarations_are_the_headers():
    facts = [f'takes({name}, "{letters}")' for name, letters in ze.PROTOTYPES.items()]
    facts += [f"ZE_{name} == {value}" for name, value in vars(ze).items() if type(value) is int]
    for kind in ze.Structure.__subclasses__():
        name = re.sub("(?=[A-Z])", "_", kind.__name__).lower()
        facts += [
            f"ZE_STRUCTURE_TYPE{name.upper()} == {kind.number}",
            f"sizeof(ze{name}_t) == {ctypes.sizeof(kind)}",
        ]
        facts += [
            f"offsetof(ze{name}_t, {field}) == {getattr(kind, field).offset}" for field, _ in kind._fields_
        ]
    source = '#include "prototypes.h"\n#include <ze_api.h>\n' + "".join(
        f"static_assert({f});\n" for f in facts
    )
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{HERE}", f"-I{HEADERS}", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def exercise(driver_path):
    assert open_device(DeviceChoice("intel", 1)).info.name == "GPU 0"
    with pytest.raises(DeviceUnavailable, match="no device 2: 2 of 3"):
        open_device(DeviceChoice("intel", 2))
    device, driver = open_device(DeviceChoice("intel")), ctypes.CDLL(driver_path)
    info, runtime = device.info, device.runtime
    assert (info.name, info.memory_bytes, info.multiprocessors) == ("GPU 2", 8 << 30, 8)
    with pytest.raises(DeviceError, match=f"{INVALID_ENUMERATION:#x}"):  # The validation layer is there.
        runtime.loader.create("zeContextCreate", runtime.gpu.driver, ctypes.byref(ze.ContextDesc(flags=99)))

    source, destination = device.map(100), device.map(100)
    device.write(source, b"abc")
    device.fill(source + 3, b"\xfe", 7)
    device.copy(destination + 1, source, 11)
    assert device.read(destination, 13) == b"\0abc" + b"\xfe" * 7 + b"\0\0"
    with pytest.raises(OutOfMemory, match="at once"):
        runtime.allocate(5 << 30)

    module, launch = (
        device.load(Program(PTX)),
        Launch((2, 3, 4), (5, 7, 1), struct.pack("Q", 42), 640, timeout=5),
    )
    module.launch("plain", launch)
    assert list((ctypes.c_uint64 * 7).in_dll(driver, "launched")) == [2, 64, 640, 2, 3, 4, 42]
    with pytest.raises(Untranslated, match="needs cl_khr_fp64, which GPU 2 lacks"):
        module.prepare("wide")
    with pytest.raises(Untranslated, match="not SPIR-V"):
        runtime.load_kernel(bytes(32), "plain")
    module.unload()

    ctypes.c_int.in_dll(driver, "kernel_status").value = DEVICE_LOST
    with pytest.raises(KernelFault, match=f"{DEVICE_LOST:#x}"):
        device.load(Program(PTX)).launch("plain", launch)


@needs_level_zero
def test_our_calls_pass_the_validation_layer(tmp_path, monkeypatch):
    """The loader wants every table of functions, and reads its settings once in a process."""
    tables = set(
        re.findall(r"^ze\w+ProcAddrTable", "".join(map(Path.read_text, HEADERS.glob("*_ddi.h"))), re.M)
    )
    others = "".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in tables)
    driver = tmp_path / "libze_stand_in.so"
    sources = [HERE / "level_zero.c", "-xc", "-"]
    command = ["cc", "-shared", "-fPIC", f"-I{HEADERS.parent}", *sources, "-o", driver]
    subprocess.run(command, input=others, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(next(PREFIX.glob("lib/**/libze_loader.so.1")).parent))
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", str(driver))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    for check in ("VALIDATION_LAYER", "PARAMETER_VALIDATION"):
        monkeypatch.setenv(f"ZE_ENABLE_{check}", "1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(exercise, str(driver)).result()


def test_an_unknown_interface_is_named(monkeypatch):
    monkeypatch.setenv("ZLUDA_TRACE_INTEL", "vulkan")
    with pytest.raises(DeviceUnavailable, match="ZLUDA_TRACE_INTEL is 'vulkan': choose from"):
        open_device(DeviceChoice("intel"))
