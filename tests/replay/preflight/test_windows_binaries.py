"""`check` and `doctor` on PE files, which LLVM's linker for Windows makes."""

import struct
import subprocess
from pathlib import Path

import pytest
import ziglang

from zluda_trace.common.errors import UserError
from zluda_trace.replay.preflight import dlls
from zluda_trace.replay.preflight.check import check
from zluda_trace.tracer.api.library_files import dll_names, library_in_dll
from zluda_trace.tracer.images import fatbin
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.pe import Pe
from zluda_trace.translate.rocm import HipSdk

MIXED = Path(__file__).with_name("mixed.ptx")
DLLS = {
    # name: what it exports, and what it imports
    "KERNEL32.dll": (["LoadLibraryExW"], []),
    "nvcuda.dll": (["cuInit", "cuFromTheFuture"], []),
    "cudart64_102.dll": (["cudaFree"], []),
    "amdhip64_7.dll": (["hipInit"], []),
    "rocblas.dll": (["rocblas_sgemm"], ["hipInit"]),
    "Kernels.dll": (["cuOwn"], ["LoadLibraryExW"]),
    "app.dll": (["start"], ["cuOwn", "cuInit", "cuFromTheFuture", "cudaFree"]),
    "cublas64_12.dll": (["cublasSgemm_v2", "__delayLoadHelper2"], ["rocblas_sgemm"]),
}


def fatbin_of(ptx):
    entry = struct.pack("<H2xIQ12xI32x", 1, 64, len(ptx), 80) + ptx
    return fatbin.MAGIC + struct.pack("<HHQ", 1, 16, len(entry)) + entry


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dlls")
    zig = Path(ziglang.__file__).with_name("zig")
    (folder / "kernels.fatbin").write_bytes(fatbin_of(MIXED.read_bytes()))
    for name, (exported, imported) in DLLS.items():
        lines = [f".globl {function}\n{function}: ret" for function in exported]
        lines += [f"call *__imp_{function}(%rip)" for function in imported]
        if name == "Kernels.dll":
            lines += ['.section .nv_fatbin, "dr"', '.incbin "kernels.fatbin"']
        (folder / "source.s").write_text("\n".join([*lines, ""]))
        subprocess.run([zig, "clang", "--target=x86_64-windows", "-c", "source.s"], cwd=folder, check=True)
        flags = [f"-out:{name}", *(f"-export:{function}" for function in exported), *folder.glob("*.lib")]
        flags += ["-delayload:rocblas.dll"] * name.startswith("cublas")
        subprocess.run([zig, "lld-link", "-dll", "-noentry", "source.o", *flags], cwd=folder, check=True)
    return folder


def copy(built, folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name.lower()).write_bytes((built / name).read_bytes())
    return folder / names[0].lower()


def test_the_kernels_of_an_imported_dll_count(built, tmp_path):
    report = check(copy(built, tmp_path, "app.dll", "Kernels.dll"), "cpu")
    assert sorted(blocker.what for blocker in report.blockers) == [
        "cuFromTheFuture is not implemented",
        "cudart64_102.dll is not served by `run`, which has version 11 and 12 and 13",
        "unsupported instruction frobnicate",
        "unsupported instruction twiddle",
    ]
    assert "any library that kernels.dll opens with LoadLibrary" in report.unseen


def test_a_missing_dll_is_no_pass(built, tmp_path):
    report = check(copy(built, tmp_path, "app.dll"), "cuda")
    assert [each.what for each in report.blockers] == ["Kernels.dll was not found, so it was not checked"]


def test_damage_is_an_error_and_never_a_crash(built, tmp_path):
    whole = (built / "cublas64_12.dll").read_bytes()
    (tmp_path / "cut.dll").write_bytes(whole[:-1])
    with pytest.raises(UserError, match=r"cut\.dll: the PE file is cut short"):
        check(tmp_path / "cut.dll", "cpu")
    refused = set()
    for place in range(len(whole)):
        try:
            binary = Pe(whole[:place] + b"\xff" + whole[place + 1 :])
            binary.imports(), binary.exports, binary.section(".nv_fatbin")
        except ImageError as error:
            refused.add(str(error).partition(":")[0])
    assert {"not a PE file", "a 32-bit Windows binary"} < refused


def test_doctor_names_the_missing_dll_and_the_sdk_that_has_it(built, tmp_path, monkeypatch):
    rocblas = copy(built, tmp_path / "app", "rocblas.dll")
    finding = dlls.examine(rocblas)
    assert finding.state == "broken"
    assert finding.details["amdhip64_7.dll"].startswith("rocblas.dll needs it: install HIP SDK 7")
    sdk = copy(built, tmp_path / "AMD/ROCm/7.1/bin", "amdhip64_7.dll").parent
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    assert dlls.examine(rocblas).details["amdhip64_7.dll"].endswith(f"add {sdk} to PATH")
    copy(built, tmp_path / "app", "amdhip64_7.dll")
    assert dlls.examine(rocblas).state == "ok"


def test_a_dll_that_is_loaded_on_first_use_is_named_too(built, tmp_path):
    finding = dlls.examine(copy(built, tmp_path, "cublas64_12.dll"))
    assert finding.text.endswith("loads, but lacks rocblas.dll")


def test_hip_path_goes_before_a_newer_sdk(tmp_path, monkeypatch):
    files = ["6.4/bin/amdhip64_6.dll", "7.1/bin/amdhip64_7.dll", "6.4/bin/amd_comgr0604.dll"]
    for file in (paths := [tmp_path / "AMD/ROCm" / file for file in files]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("HIP_PATH", str(tmp_path / "AMD/ROCm/6.4"))
    assert [*HipSdk().candidates("amdhip64"), *HipSdk().candidates("amd_comgr")] == list(map(str, paths))


@pytest.mark.parametrize(
    ("file", "library", "major"),
    [
        ("nvcuda.dll", "driver", None),
        ("cudart64_12.dll", "runtime", 12),
        ("cudart64_110.dll", "runtime", 11),
        ("nvrtc64_112_0.dll", "nvrtc", 11),
        ("cublas64_13.dll", "cublas", 13),
        ("cublasLt64_12.dll", "cublaslt", 12),
        ("cufft64_11.dll", "cufft", 11),
        ("cudnn64_9.dll", "cudnn", 9),
        ("nvrtc64_120_0.dll", "nvrtc", 12),
        ("nvJitLink_130_0.dll", "nvjitlink", 13),
    ],
)
def test_nvidias_dlls_are_known_by_name(file, library, major):
    assert library_in_dll(file.upper()) == (library, major)
    assert file in dll_names(library)
    assert library_in_dll(f"my{file}") is None
