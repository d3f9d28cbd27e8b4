"""A real AMD GPU gets none of the workarounds for AMD's emulator, and the switch brings each of them back."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.targets.amdgpu import link, target
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel

SWITCH = "ZLUDA_TRACE_AMD_EMULATOR"
HEAD = ".version 8.0 .target sm_80 .address_size 64"
ARITHMETIC = """.entry k(.param .u64 out, .param .f32 in) {
    .reg .b64 %at, %wide; .reg .b32 %x; ld.param.u64 %at, [out];
    ld.param.f32 %x, [in]; ex2.approx.ftz.f32 %x, %x; neg.f32 %x, %x; cvt.f64.f32 %wide, %x;
    st.global.f64 [%at], %wide; mul.f64 %wide, %wide, 0d4008000000000000; st.global.f64 [%at+8], %wide;
    mov.u32 %x, %tid.x; red.shared.add.u32 [%x], %x;
    popc.b32 %x, %x; add.u32 %x, %x, 7; st.global.u32 [%at+16], %x; ret;
}"""


@pytest.fixture(params=[False, True], ids=["gpu", "emulator"])
def emulated(request, monkeypatch):
    monkeypatch.delenv(SWITCH, raising=False)
    if request.param:
        monkeypatch.setenv(SWITCH, "1")
    return request.param


@pytest.fixture(autouse=True)
def without_linking(monkeypatch):
    monkeypatch.setattr(target, "link", lambda code, arch: code)
    monkeypatch.setattr(link, "linker", lambda: None)


def assembly(kernel, arch):
    stages = {}
    compile_kernel(Source(f"{HEAD} {kernel}").module, "k", arch, stages)
    return stages[".s"].decode()


@pytest.mark.parametrize(
    ("natural", "workaround"),
    [
        (r"v_mul_f64.*0x40080000", r"v_mul_f64(?!.*0x)"),
        (r"v_cvt_f64_f32_e64 .*, -", r"v_cvt_f64_f32_e32"),
        (r"v_bcnt.*, 7", r"v_bcnt.*, 0"),
        (r"ds_add_u32", r"ds_add_rtn_u32"),
    ],
)
def test_only_the_emulator_is_spared_the_instructions_that_it_gets_wrong(emulated, natural, workaround):
    text = assembly(ARITHMETIC, "gfx1100")
    assert bool(re.search(natural, text)) != emulated
    assert bool(re.search(workaround, text)) == emulated


def test_only_the_emulator_goes_without_the_last_scalar_registers(emulated):
    loads = "".join(f"ld.param.u32 %r{n}, [p+{4 * n}];" for n in range(200))
    stores = "".join(f"st.volatile.shared.u32 [s], %r{n};" for n in range(200))
    body = f".reg .b32 %r<200>; .shared .u32 s; {loads} again: {stores} bra again;"
    text = assembly(f".entry k(.param .align 4 .b8 p[800]) {{ {body} }}", "gfx1201")
    highest = max(int(number) for number in re.findall(r"\bs(?:\[\d+:)?(\d+)", text))
    assert 96 <= highest <= 101 if emulated else highest > 101


def test_the_cache_keeps_the_two_builds_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("ZLUDA_TRACE_CACHE", str(tmp_path))
    source, codes = Source(f"{HEAD} {ARITHMETIC}"), []
    for setting in ("", "1", "0"):
        monkeypatch.setenv(SWITCH, setting)
        codes.append(source.compiled("k", "gfx1100").code)
    assert codes[0] == codes[2] != codes[1]


def test_only_the_emulators_copies_and_fills_go_through_the_host(emulated, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    library = tmp_path / "lib/libamdhip64.so.6"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("hip.c"), "-o", library], check=True)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    device = open_device(DeviceChoice("hip"))
    source, destination = device.map(1000), device.map(1000)
    device.write(source, b"abc")
    through_host = ctypes.c_size_t.in_dll(ctypes.CDLL(str(library)), "bytes_through_host")
    through_host.value = 0
    device.fill(source + 3, b"\xfe", 497)
    device.copy(destination + 100, source, 600)
    assert through_host.value == (497 + 2 * 600 if emulated else 0)
    assert device.read(destination, 1000) == bytes(100) + b"abc" + b"\xfe" * 497 + bytes(400)
    device.close()
