"""The GEMM family on AMD's hipBLAS, for a hip device on a machine that has it.

It has not run against hipBLAS itself: the tests check it against AMD's headers, and drive it on a stand-in.
Whatever hipBLAS lacks or refuses is done by the host reference, and `Workspace.implementation` says
which ran.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from zluda_trace.common.worker import WorkerLost, call_in_worker
from zluda_trace.translate import rocm
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.gpu.memory import GpuDevice
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import Library
from zluda_trace.translate.mathlib.dtypes import BF16, C64, C128, F16, F32, F64, I8, I32, TYPE_CODES, DType
from zluda_trace.translate.mathlib.matrices import Term, combine, multiply
from zluda_trace.translate.mathlib.operands import Array, Operand, OpMatrix
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace

SETTING = "ZLUDA_TRACE_HIPBLAS"
"""Set it to `off` to leave hipBLAS unused even where it is installed."""

_GEMM = "hipblasGemmStridedBatchedEx"
_GEMM_ARGUMENTS = "qiiiii" + "p" + "qiiq" * 2 + "p" + "qiiq" + "iii"
HIP_PROTOTYPES = {"hipDeviceSynchronize": "", "hipMalloc": "pq", "hipMemcpy": "qqqi", "hipSetDevice": "i"}
PROTOTYPES = HIP_PROTOTYPES | {
    "hipblasCreate": "p",
    "hipblasSetStream": "qq",
    "hipblasSetPointerMode": "qi",
    "hipblasGemmEx": "qiiiii" + "p" + "qii" * 2 + "p" + "qii" + "ii",
    "hipblasGemmBatchedEx": "qiiiii" + "p" + "qii" * 2 + "p" + "qii" + "iii",
    _GEMM: _GEMM_ARGUMENTS,
    f"{_GEMM}_v2": _GEMM_ARGUMENTS,
}
OPERATIONS = _PLAIN, _TRANSPOSED, _CONJUGATED = 111, 112, 113
DEFAULT_ALGORITHM = 160
INFERRED_DIRECTION = 4
_DECLINED = (3, 7, 8, 10)
"""INVALID_VALUE, NOT_SUPPORTED, ARCH_MISMATCH and INVALID_ENUM, all given before anything is written."""
COMPUTE_TYPES = {F16: 0, F32: 2, C64: 2, F64: 7, C128: 7, I32: 9}
_TRIED = ((F32, F32), (F16, F32), (F16, F16), (BF16, F32), (F64, F64), (C64, C64), (C128, C128), (I8, I32))
"""The operands' type and the accumulator's. rocBLAS loads the kernels for each when they are first used."""
_TRIAL_SIZE = 8
_TRIAL_SECONDS = 60


def newest_name(library: Library, name: str) -> str:
    """ROCm 6 keeps an older prototype under a GEMM's plain name; ROCm 7 has only the newer one."""
    return f"{name}_v2" if library.has(f"{name}_v2") else name


class HipBlas(Library):
    """HIP's own functions are found through hipBLAS, which links it."""

    prototypes = PROTOTYPES

    def __init__(self, path: Path | str, ordinal: int) -> None:
        super().__init__(path)
        self.ordinal = ordinal
        self.gemm = newest_name(self, _GEMM)
        self.call("hipSetDevice", ordinal)
        self.handle = self.get("hipblasCreate")

    def multiply(self, arguments: tuple[object, ...], accumulator: DType) -> int:
        """`arguments` are those from the first operation to the batch count. Gives the status."""
        self.call("hipSetDevice", self.ordinal)
        return self.status(self.gemm, self.handle, *arguments, COMPUTE_TYPES[accumulator], DEFAULT_ALGORITHM)


def _load(ordinal: int) -> HipBlas:
    return rocm.load("hipblas", lambda path: HipBlas(path, ordinal))


def _try_products(ordinal: int) -> None:
    """Square a small matrix of ones in each type. Raises `DeviceError` unless that is right or declined."""
    library, n = _load(ordinal), _TRIAL_SIZE
    for dtype, accumulator in _TRIED:
        ones, product = np.ones(n * n, dtype), np.zeros(n * n, I32 if dtype == I8 else dtype)
        a, c = (library.get("hipMalloc", array.nbytes) for array in (ones, product))
        for native, array in ((a, ones), (c, product)):
            library.call("hipMemcpy", native, array.ctypes.data, array.nbytes, INFERRED_DIRECTION)
        alpha, beta = (np.array(value, accumulator).tobytes() for value in (1, 0))
        operand, result = (a, TYPE_CODES[dtype], n, 0), (c, TYPE_CODES[product.dtype], n, 0)
        arguments = (_PLAIN, _PLAIN, n, n, n, alpha, *operand, *operand, beta, *result, 1)
        if (status := library.multiply(arguments, accumulator)) in _DECLINED:
            continue
        library.check(library.gemm, status)
        library.call("hipDeviceSynchronize")
        library.call("hipMemcpy", product.ctypes.data, c, product.nbytes, INFERRED_DIRECTION)
        if (product != n).any():
            raise DeviceError(f"a product in {dtype} came out wrong")


def trial_failure(title: str, trial: Callable[[int], None], ordinal: int) -> str:
    """Why one of AMD's libraries cannot be used, if it cannot.

    It is tried in another process: rocBLAS calls `abort` on a GPU that it has no kernels for.
    """
    try:
        rocm.load(title.lower(), Library)
        call_in_worker(trial, ordinal, timeout=_TRIAL_SECONDS)
    except OSError as error:
        return str(error)
    except (WorkerLost, DeviceError) as error:
        return f"{title} does not work on this GPU: {error}"
    return ""


def _open(ordinal: int) -> HipBlas | str:
    if os.environ.get(SETTING) == "off":
        return f"{SETTING} is off"
    try:
        return trial_failure("hipBLAS", _try_products, ordinal) or _load(ordinal)
    except DeviceError as error:
        return f"hipBLAS does not start: {error}"


_opened: WeakKeyDictionary[Device, HipBlas | str] = WeakKeyDictionary()
_opening = threading.Lock()


def open_hipblas(device: Device) -> HipBlas | str:
    """The library for a hip device, or else why it is not used."""
    with _opening:
        if device not in _opened:
            _opened[device] = _open(int(device.info.details["device"]))
        return _opened[device]


def gemm(space: Workspace, term: Term, beta: Operand, c: Operand, precision: Precision) -> None:
    """`c = term + beta * c`, on the GPU where that can be done."""
    on_hip = not space.dry and c.size and space.device.info.backend == "hip"
    library = open_hipblas(space.device) if on_hip else None
    if isinstance(library, HipBlas) and isinstance(space.device, GpuDevice):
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
            status = library.multiply(arguments, precision.accumulator)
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
    return array.address, TYPE_CODES[array.dtype], array.strides[-1], (0, *array.strides)[-3]
