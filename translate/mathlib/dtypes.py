"""Element types: their CUDA codes, the type that each is computed in, and their rounding."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import Untranslated

DType = np.dtype[Any]
Values = NDArray[Any]

F16, BF16, F32, F64 = (np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)
E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
I8, U8, I32, I64, U64 = (np.dtype(t) for t in (np.int8, np.uint8, np.int32, np.int64, np.uint64))

CUDA_TYPES: dict[int, DType] = {
    0: F32, 1: F64, 2: F16, 3: I8, 4: C64, 5: C128, 8: U8, 10: I32, 14: BF16, 24: I64, 28: E4M3, 29: E5M2,
}  # fmt: skip
"""By `cudaDataType`."""
TYPE_CODES = {dtype: code for code, dtype in CUDA_TYPES.items()}
"""`hipDataType` has the same numbers."""

BLAS_TYPES: dict[str, DType] = {"S": F32, "D": F64, "C": C64, "Z": C128}
"""By the letter in a routine's name."""

_limits: Any = ml_dtypes.finfo


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def real_part(dtype: DType) -> DType:
    return {C64: F32, C128: F64}.get(dtype, dtype)


def working(dtype: DType) -> DType:
    """The type that we compute in. Doubles hold sums of 8-bit products exactly, and BLAS multiplies them."""
    if is_integer(dtype):
        return F64
    return dtype if dtype in (F64, C64, C128) else F32


def epsilon(dtype: DType) -> float:
    """The distance from 1 to the next number; 0 for integers."""
    return 0.0 if is_integer(dtype) else float(_limits(real_part(dtype)).eps)


def underflow(dtype: DType) -> float:
    """How much a result loses if it underflows. Single precision may be flushed to zero."""
    if is_integer(dtype):
        return 0.0
    limits = _limits(real_part(dtype))
    return float(limits.smallest_normal if real_part(dtype) in (F32, BF16) else limits.smallest_subnormal)


def narrow(values: Any, dtype: DType) -> Values:
    """Round as the libraries do: 8-bit types saturate, and 32-bit integers wrap."""
    array: Values = np.asarray(values)
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" != dtype.kind:
        raise Untranslated(f"a complex result cannot be stored as {dtype}")
    if dtype in (E4M3, E5M2):
        largest = float(_limits(dtype).max)
        array = np.clip(array, -largest, largest)
    elif dtype.itemsize == 1:
        array = np.clip(np.rint(array), np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif is_integer(dtype):
        array = array.astype(np.int64)
    return np.asarray(array).astype(dtype)
