"""The GEMM family on AMD's hipBLAS, for a hip device on a machine that has it.

NOT YET RUN against hipBLAS itself. The prototypes and numbers are those of AMD's published Python bindings
(rocm-bindings-libraries), and the tests drive this file against a stand-in with the same interface. Whatever
hipBLAS lacks or refuses is done by the host reference, and `Workspace.implementation` says which ran.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from zluda_trace.translate import rocm
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.gpu.memory import GpuDevice
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import Library
from zluda_trace.translate.mathlib.dtypes import C64, C128, CUDA_TYPES, F16, F32, F64, I32
from zluda_trace.translate.mathlib.matrices import Term, combine, multiply
from zluda_trace.translate.mathlib.operands import Array, Operand, OpMatrix
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace

SETTING = "ZLUDA_TRACE_HIPBLAS"
"""Set it to `off` to use the host reference even where hipBLAS is installed."""

_GEMM = "hipblasGemmStridedBatchedEx"
_GEMM_ARGUMENTS = "qiiiii" + "p" + "qiiq" * 2 + "p" + "qiiq" + "iii"
PROTOTYPES = {
    "hipblasCreate": "p",
    "hipDeviceSynchronize": "",
    _GEMM: _GEMM_ARGUMENTS,
    f"{_GEMM}_v2": _GEMM_ARGUMENTS,
}
_PLAIN, _TRANSPOSED, _CONJUGATED = 111, 112, 113
_DEFAULT_ALGORITHM = 160
_DECLINED = (3, 7, 8, 10)
"""INVALID_VALUE, NOT_SUPPORTED, ARCH_MISMATCH and INVALID_ENUM, all given before anything is written."""
_COMPUTE_TYPES = {F16: 0, F32: 2, C64: 2, F64: 7, C128: 7, I32: 9}
_DATA_TYPES = {dtype: code for code, dtype in CUDA_TYPES.items()}
"""`hipDataType` has CUDA's numbers."""


class HipBlas(Library):
    """HIP's own function is found through hipBLAS, which links it."""

    prototypes = PROTOTYPES

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        # ROCm 6 keeps an older prototype under the plain name; ROCm 7 has only the newer one.
        self.gemm = f"{_GEMM}_v2" if self.has(f"{_GEMM}_v2") else _GEMM
        self.handle = self.get("hipblasCreate")


_opened: WeakKeyDictionary[Device, HipBlas | None] = WeakKeyDictionary()


def open_hipblas(device: Device) -> HipBlas | None:
    if device.info.backend != "hip":
        return None
    if device not in _opened:
        _opened[device] = None
        with suppress(OSError, DeviceError):
            _opened[device] = None if os.environ.get(SETTING) == "off" else rocm.load("hipblas", HipBlas)
    return _opened[device]


def gemm(space: Workspace, term: Term, beta: Operand, c: Operand, precision: Precision) -> None:
    """`c = term + beta * c`, on the GPU where that can be done."""
    library = None if space.dry or not c.size else open_hipblas(space.device)
    if library is not None and isinstance(space.device, GpuDevice):
        reference = combine(space, [term], beta, c, precision) if space.judged else None
        if _on_gpu(library, space.device, term, beta, c, precision):
            space.implementation = "hipblas"
            return space.declare(c, reference) if reference else None
    return multiply(space, [term], beta, c, precision)


def _on_gpu(
    library: HipBlas, device: GpuDevice, term: Term, beta: Operand, c: Operand, precision: Precision
) -> bool:
    (operation_a, a), (operation_b, b) = _unwrap(term.a), _unwrap(term.b)
    members = [operand.arrays(device) for operand in (a, b, c)]
    if not (operation_a and operation_b and all(members)) or len(set(map(len, members))) > 1:
        return False
    alpha, factor = (scalar.read(device).tobytes() for scalar in (term.alpha, beta))
    sizes = (*c.shape[-2:], term.a.shape[-1])
    with device.working():
        try:
            calls = [[_matrix(device, array) for array in three] for three in zip(*members, strict=True)]
        except DeviceError:
            return False
        count = c.shape[0] if isinstance(c, Array) and len(c.shape) > 2 else 1
        if max(*sizes, count, *(matrix[2] for matrix in calls[0])) >= 1 << 31:
            return False
        for index, (first, second, result) in enumerate(calls):
            arguments = (operation_a, operation_b, *sizes, alpha, *first, *second, factor, *result, count)
            compute = _COMPUTE_TYPES[precision.accumulator]
            status = library.status(library.gemm, library.handle, *arguments, compute, _DEFAULT_ALGORITHM)
            if status in _DECLINED and not index:
                return False
            library.check(library.gemm, status)
        library.call("hipDeviceSynchronize")
    return True


def _unwrap(operand: Operand) -> tuple[int | None, Operand]:
    if not isinstance(operand, OpMatrix):
        return _PLAIN, operand
    return (_CONJUGATED if operand.conjugate else _TRANSPOSED) if operand.transpose else None, operand.inner


def _matrix(device: GpuDevice, array: Array) -> tuple[int, int, int, int]:
    """The address, type, leading dimension and batch stride."""
    start, size = array.span()
    array = replace(array, address=device.native_address(start, size) + array.address - start)
    return array.address, _DATA_TYPES[array.dtype], array.strides[-1], (0, *array.strides)[-3]
