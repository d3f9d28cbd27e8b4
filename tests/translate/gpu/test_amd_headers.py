"""Every prototype, layout and constant of ROCm that we bind, against AMD's declarations.

`AMD_HEADERS` names a folder with these wheels unpacked in it, as `.ci/run` makes one:

- `triton`, for the headers of HIP 7 and hipBLAS's common one;
- `rocm-bindings-{core,hip,compiler,libraries}`, which AMD generates from the headers of comgr 3 and hipBLAS.

The header of comgr is the one under `ROCM_PATH`.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from zluda_trace.translate.devices.gpu import streams
from zluda_trace.translate.devices.gpu.queues import RELAXED_CAPTURE
from zluda_trace.translate.devices.hip import runtime as hip
from zluda_trace.translate.mathlib import dtypes, fourier, hipblas
from zluda_trace.translate.mathlib.queued.fourier import Hipfft
from zluda_trace.translate.queues import native as queues
from zluda_trace.translate.targets.amdgpu import link

FOLDER = Path(os.environ.get("AMD_HEADERS", ""))
pytestmark = pytest.mark.skipif(
    not (os.environ.get("AMD_HEADERS") and os.environ.get("ROCM_PATH")),
    reason="set AMD_HEADERS and ROCM_PATH",
)
TYPE_NAMES = {
    dtypes.F16: "R_16F", dtypes.BF16: "R_16BF", dtypes.F32: "R_32F", dtypes.F64: "R_64F", dtypes.C64: "C_32F",
    dtypes.C128: "C_64F", dtypes.I8: "R_8I", dtypes.U8: "R_8U", dtypes.I32: "R_32I", dtypes.I64: "R_64I",
    dtypes.E4M3: "R_8F_E4M3", dtypes.E5M2: "R_8F_E5M2",
}  # fmt: skip


def complaints(declarations, prototypes, constants):
    """What the compiler has against these."""
    lines = [f'#include "{Path(__file__).with_name("prototypes.h")}"', *declarations]
    lines += [f'static_assert(takes({name}, "{letters}"), "{name}");' for name, letters in prototypes.items()]
    lines += [f'static_assert(({name}) == {value}, "{name}");' for name, value in constants.items()]
    folders = (FOLDER / "triton/backends/amd/include", Path(os.environ["ROCM_PATH"], "include/amd_comgr"))
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__", "-xc++", "-"]
    command += ["-D__HIP_DISABLE_CPP_FUNCTIONS__", *(f"-I{folder}" for folder in folders)]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    return re.findall(r"error: (?:static assertion failed: )?(.*)", done.stderr)


def generated_declarations(module, names):
    """Those of AMD's bindings, which are C but for the words around them."""
    text = (FOLDER / f"rocm/bindings/cy{module}.pxd").read_text()
    return [re.search(rf"^cdef (.* {name}\(.*\))", text, re.MULTILINE)[1] + ";" for name in names]


def generated_values(module, *members):
    """As AMD's bindings were compiled."""
    script = f"from rocm.bindings.{module} import *; print([{', '.join(f'int({m})' for m in members)}])"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=FOLDER))


def test_a_wrong_binding_is_noticed():
    wrong = {"hipMalloc": "pi", "hipFree": "qq", "hipSetDevice": "p", "hipInit": "i"}
    found = complaints(["#include <hip/hip_runtime_api.h>"], wrong, {"hipErrorNotReady": 601})
    assert found == [*wrong, "hipErrorNotReady"]


def test_hip():
    constants = {
        "hipSuccess": 0,
        "hipErrorOutOfMemory": hip.Hip.out_of_memory,
        "hipErrorNotReady": queues.NOT_READY,
        "hipErrorIllegalAddress": hip.ILLEGAL_ADDRESS,
        "hipStreamNonBlocking": queues.NON_BLOCKING,
        "hipEventDisableTiming": queues.UNTIMED,
        "hipMemcpyDefault": hip.INFERRED_DIRECTION,
        "hipStreamCaptureModeRelaxed": RELAXED_CAPTURE,
        "hipHostRegisterMapped": streams.DEVICE_MAPPED,
        "hipMemAllocationTypePinned": streams.PINNED,
        "hipMemLocationTypeDevice": streams.ON_DEVICE,
        "hipMemAccessFlagsProtReadWrite": streams.READ_WRITE,
        "sizeof(hipMemAllocationProp)": 32,
        "offsetof(hipMemAllocationProp, location)": 8,
        "sizeof(hipMemAccessDesc)": 12,
        "hipLimitStackSize": streams.STACK_LIMIT,
        "hipDeviceAttributeIntegrated": hip.INTEGRATED,
        "hipDeviceAttributeMultiprocessorCount": hip.MULTIPROCESSORS,
        "hipDeviceAttributeMaxSharedMemoryPerBlock": hip.SHARED_PER_BLOCK,
        "sizeof(hipDeviceProp_tR0600)": hip.PROPERTIES_SIZE,
        "offsetof(hipDeviceProp_tR0600, name)": 0,
        "offsetof(hipDeviceProp_tR0600, gcnArchName)": hip.ARCH_NAME_OFFSET,
        "NUMBER(HIP_LAUNCH_PARAM_BUFFER_POINTER)": hip.PARAMETER_BUFFER,
        "NUMBER(HIP_LAUNCH_PARAM_BUFFER_SIZE)": hip.PARAMETER_SIZE,
        "NUMBER(HIP_LAUNCH_PARAM_END)": hip.PARAMETERS_END,
    }
    assert complaints(["#include <hip/hip_runtime_api.h>"], hip.PROTOTYPES, constants) == []


def test_comgr():
    kinds = {
        "AMD_COMGR_DATA_KIND_RELOCATABLE": link.RELOCATABLE,
        "AMD_COMGR_DATA_KIND_EXECUTABLE": link.EXECUTABLE,
    }
    action, full = (
        "AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE",
        "AMD_COMGR_STATUS_ERROR_OUT_OF_RESOURCES",
    )
    by_version = f"AMD_COMGR_INTERFACE_VERSION_MAJOR == 2 ? {link.LINK_ACTION[2]} : {link.LINK_ACTION[3]}"
    constants = kinds | {action: f"({by_version})", full: link.Comgr.out_of_memory}
    header = "#include <amd_comgr.h>"
    assert complaints([header], link.PROTOTYPES, constants) == []

    newest = [header, "namespace newest {", *generated_declarations("amd_comgr", link.PROTOTYPES), "}"]
    assert complaints(newest, {f"newest::{name}": each for name, each in link.PROTOTYPES.items()}, {}) == []
    members = [f"amd_comgr_data_kind_s.{kind}" for kind in kinds]
    members += [f"amd_comgr_action_kind_s.{action}", f"amd_comgr_status_s.{full}"]
    expected = [*kinds.values(), link.LINK_ACTION[3], link.Comgr.out_of_memory]
    assert generated_values("amd_comgr", *members) == expected


def test_hipblas():
    prototypes = {name: letters for name, letters in hipblas.PROTOTYPES.items() if not name.endswith("_v2")}
    declarations = [
        "#include <hip/hip_runtime_api.h>",
        "#include <hip/library_types.h>",
        "#include <hipblas-common/hipblas-common.h>",
        "enum hipblasGemmAlgo_t {}; enum hipblasPointerMode_t {};",
        *generated_declarations("hipblas", [name for name in prototypes if name.startswith("hipblas")]),
    ]
    declined = ("INVALID_VALUE", "NOT_SUPPORTED", "ARCH_MISMATCH", "INVALID_ENUM")
    constants = {
        "HIPBLAS_OP_N": hipblas._PLAIN,
        "HIPBLAS_OP_T": hipblas._TRANSPOSED,
        "HIPBLAS_OP_C": hipblas._CONJUGATED,
        "HIPBLAS_STATUS_ALLOC_FAILED": hipblas.HipBlas.out_of_memory,
        "hipMemcpyDefault": hipblas.INFERRED_DIRECTION,
        **{f"HIPBLAS_STATUS_{name}": n for name, n in zip(declined, hipblas._DECLINED, strict=True)},
        **{f"HIP_{TYPE_NAMES[dtype]}": n for dtype, n in dtypes.TYPE_CODES.items()},
    }
    for dtype, number in hipblas.COMPUTE_TYPES.items():
        declarations.append(f"static_assert(HIPBLAS_COMPUTE_{TYPE_NAMES[dtype][2:]} == {number});")
    assert complaints(declarations, prototypes, constants) == []
    modes = (f"hipblasPointerMode_t.HIPBLAS_POINTER_MODE_{name}" for name in ("HOST", "DEVICE"))
    values = generated_values("hipblas", "hipblasGemmAlgo_t.HIPBLAS_GEMM_DEFAULT", *modes)
    assert values == [hipblas.DEFAULT_ALGORITHM, False, True]


def test_hipfft():
    declarations = [
        "#include <hip/hip_runtime_api.h>",
        "#include <hip/hip_vector_types.h>",
        "enum hipfftResult_t {}; enum hipfftType_t {}; typedef struct hipfftHandle_t *hipfftHandle;",
        *generated_declarations("hipfft", [name for name in Hipfft.prototypes if name.startswith("hipfft")]),
    ]
    assert complaints(declarations, Hipfft.prototypes, {}) == []
    letters = {dtype: letter for letter, dtype in fourier.TYPE_LETTERS.items()}
    types = (f"hipfftType_t.HIPFFT_{letters[a]}2{letters[b]}" for a, b in fourier.TRANSFORM_TYPES.values())
    values = generated_values("hipfft", "HIPFFT_FORWARD", "HIPFFT_BACKWARD", *types)
    assert values == [fourier.FORWARD, fourier.INVERSE, *fourier.TRANSFORM_TYPES]
