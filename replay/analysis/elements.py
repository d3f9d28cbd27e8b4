"""Element types, and the distance between two values of one."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.errors import ReplayError

Array = NDArray[Any]

FLOATS: dict[str, np.dtype[Any]] = {
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
DTYPES: dict[str, np.dtype[Any]] = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **FLOATS,
}
FROM_PTX = {
    **{f"{kind}{bits}": f"uint{bits}" for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "f16x2"), "float16"),
    **dict.fromkeys(("bf16", "bf16x2"), "bfloat16"),
    **dict.fromkeys(("f32", "tf32", "f32x2"), "float32"),
    "f64": "float64",
    "e4m3x2": "float8_e4m3fn",
    "e5m2x2": "float8_e5m2",
    "u16x2": "uint16",
    "s16x2": "int16",
    "b128": "uint64",
}


def dtype_named(name: str) -> str:
    """Our name for a type that a user gave by that name or by PTX's."""
    if (found := FROM_PTX.get(name, name)) not in DTYPES:
        raise ReplayError(f"unknown element type {name!r}: choose from {', '.join(DTYPES)}")
    return found


def is_float(values: Array) -> bool:
    return values.dtype.name in FLOATS


def mantissa_bits(dtype: str) -> int:
    finfo: Any = ml_dtypes.finfo
    return int(finfo(FLOATS[dtype]).nmant)


def epsilon(dtype: str) -> float:
    return 2.0 ** -mantissa_bits(dtype)


def smallest_normal(dtype: str) -> float:
    finfo: Any = ml_dtypes.finfo
    return float(finfo(FLOATS[dtype]).smallest_normal)


def bits(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")


def as_float64(values: Array) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


def ulps(recorded: Array, replayed: Array) -> NDArray[np.uint64]:
    """How many representable values apart they are. The two zeros are one value; NaNs mean nothing here."""
    a, b = _in_order(recorded), _in_order(replayed)
    distance: NDArray[np.uint64] = np.maximum(a, b) - np.minimum(a, b)
    return distance


def errors(recorded: Array, replayed: Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The absolute error, and the error relative to the recorded value."""
    with np.errstate(all="ignore"):
        if is_float(recorded):
            absolute = np.abs(as_float64(replayed) - as_float64(recorded))
        else:
            absolute = ulps(recorded, replayed).astype(np.float64)
        return absolute, np.where(absolute == 0, 0.0, absolute / np.abs(as_float64(recorded)))


def plain(value: Any) -> int | float | str:
    """An element as JSON can hold it: the shortest decimal that reads back as it, or `nan`, `inf`, `-inf`."""
    if value.dtype.name not in FLOATS:
        return int(value)
    number = float(str(value))
    return number if np.isfinite(number) else str(number)


def _in_order(values: Array) -> NDArray[np.uint64]:
    """Unsigned numbers that sort as the values do."""
    middle = np.uint64(1 << 63)
    if is_float(values):
        sign = np.uint64(1 << 8 * values.dtype.itemsize - 1)
        wide = bits(values).astype(np.uint64)
        magnitude = wide & ~sign
        return np.where(wide & sign, middle - magnitude, middle + magnitude)
    if values.dtype.kind == "i":
        return values.astype(np.int64).view(np.uint64) ^ middle
    return values.astype(np.uint64)
