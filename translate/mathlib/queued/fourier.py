"""Fourier transforms on NVIDIA's cuFFT or on hipFFT, which differ in their prefix and their handles."""

import ctypes
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from zluda_trace.translate import rocm
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import Library
from zluda_trace.translate.mathlib.dtypes import C64, C128, I64, DType
from zluda_trace.translate.mathlib.fourier import FORWARD, INVERSE, TRANSFORM_TYPES, TYPE_LETTERS
from zluda_trace.translate.mathlib.hipblas import HIP_PROTOTYPES, INFERRED_DIRECTION
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.queues import STREAM, Queues, Work

_MOST_PLANS = 4096
_SCRATCH_ALIGNMENT = 256
_TRIAL_SIZE = 8
_TYPE_CODES = {types: code for code, types in TRANSFORM_TYPES.items()}
_LETTERS = {dtype: letter for letter, dtype in TYPE_LETTERS.items()}


class Side(NamedTuple):
    dtype: DType
    embedding: tuple[int, ...]
    stride: int
    distance: int

    @classmethod
    def of(cls, array: Array) -> Self | None:
        """None unless its elements lie apart, in order."""
        (distance, *strides), (batch, *shape) = array.strides, array.shape
        if min(strides) <= 0 or (batch > 1 and distance <= 0):
            return None
        room = (shape[0], *(outer // inner for outer, inner in pairwise(strides)))
        if any(length < needed for length, needed in zip(room, shape, strict=True)):
            return None
        return cls(array.dtype, room, strides[-1], distance if distance > 0 else shape[0] * strides[0])


class Transform(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    source: Side
    target: Side

    @property
    def function(self) -> str:
        return f"Exec{_LETTERS[self.source.dtype]}2{_LETTERS[self.target.dtype]}"


def _prototypes(prefix: str, handle: str) -> dict[str, str]:
    after_handle = {"Destroy": "", "SetAutoAllocation": "i", "MakePlanMany64": "ippqqpqqiqp"}
    after_handle |= {"SetStream": "q", "SetWorkArea": "q", "ExecC2C": "qqi", "ExecZ2Z": "qqi"}
    after_handle |= dict.fromkeys(("ExecR2C", "ExecC2R", "ExecD2Z", "ExecZ2D"), "qq")
    return {f"{prefix}Create": "p"} | {prefix + name: handle + rest for name, rest in after_handle.items()}


class FftLibrary(Library):
    prefix: ClassVar[str]
    handle_type: ClassVar[Any]
    keeps_input: ClassVar[bool]
    """Out of place, it leaves the input as cuFFT does."""

    def plan(self, transform: Transform) -> tuple[int, int]:
        """Its handle, and the size of the work area that it must be given."""
        handle, size = self.get(f"{self.prefix}Create", kind=self.handle_type), ctypes.c_uint64()
        arguments: list[object] = [len(transform.shape), np.array(transform.shape, I64).tobytes()]
        for side in transform.source, transform.target:
            arguments += [np.array(side.embedding, I64).tobytes(), side.stride, side.distance]
        arguments += [_TYPE_CODES[transform.source.dtype, transform.target.dtype], transform.batch]
        try:
            self.call(f"{self.prefix}SetAutoAllocation", handle, 0)
            self.call(f"{self.prefix}MakePlanMany64", handle, *arguments, ctypes.byref(size))
        except DeviceError:
            self.status(f"{self.prefix}Destroy", handle)
            raise
        return handle, size.value


class Cufft(FftLibrary):
    prefix, handle_type, keeps_input = "cufft", ctypes.c_int, True
    prototypes: ClassVar = _prototypes(prefix, "i")


class Hipfft(FftLibrary):
    prefix, handle_type, keeps_input = "hipfft", ctypes.c_uint64, False
    prototypes: ClassVar = _prototypes(prefix, "q") | HIP_PROTOTYPES


def try_hipfft(ordinal: int) -> None:
    """Transform a few ones in each precision. Raises `DeviceError` unless that is right."""
    library, n = rocm.load("hipfft", Hipfft), _TRIAL_SIZE
    library.call("hipSetDevice", ordinal)
    for dtype in (C64, C128):
        values, side = np.ones(n, dtype), Side(dtype, (n,), 1, n)
        handle, size = library.plan(transform := Transform((n,), 1, side, side))
        data, area = (library.get("hipMalloc", each) for each in (values.nbytes, size or 1))
        library.call("hipMemcpy", data, values.ctypes.data, values.nbytes, INFERRED_DIRECTION)
        library.call("hipfftSetWorkArea", handle, area)
        library.call(f"hipfft{transform.function}", handle, data, data, FORWARD)
        library.call("hipDeviceSynchronize")
        library.call("hipMemcpy", values.ctypes.data, data, values.nbytes, INFERRED_DIRECTION)
        if not np.allclose(values, [n] + [0] * (n - 1), atol=1e-4):
            raise DeviceError(f"a transform in {dtype} came out wrong")


class Fourier:
    def __init__(self, library: FftLibrary, allocate: Callable[[int], int]) -> None:
        self._library, self._allocate = library, allocate
        self._plans: dict[tuple[Transform, int], tuple[int, int] | None] = {}
        self._scratch: dict[int, tuple[int, int]] = {}
        """The address and size of each lane's. One that is outgrown is kept, since work may still use it."""

    def transform(
        self, source: Array, target: Array, inverse: bool, queues: Queues, lane: int
    ) -> Work | None:
        sides = Side.of(source), Side.of(target)
        alignment = max(source.dtype.itemsize, target.dtype.itemsize)
        if not (sides[0] and sides[1]) or (source.dtype, target.dtype) not in _TYPE_CODES:
            return None
        if source.address % alignment or target.address % alignment:
            return None
        transform = Transform(max(source.shape, target.shape)[1:], source.shape[0], sides[0], sides[1])
        if not (plan := self._plan(transform, lane)):
            return None
        (handle, size), library, origin = plan, self._library, source.address
        size += -size % _SCRATCH_ALIGNMENT
        copied = 0 if library.keeps_input or source.address == target.address else source.span()[1]
        try:
            area = self._scratch_of(lane, size + copied)
        except DeviceError:
            return None
        parts = [queues.copy(origin := area + size, source.address, copied)] if copied else []
        calls = {
            "SetStream": (STREAM,),
            "SetWorkArea": (area,),
            transform.function: (origin, target.address, INVERSE if inverse else FORWARD),
        }
        parts += [
            Work.call(library.address(library.prefix + name), handle, *words) for name, words in calls.items()
        ]
        return Work.all_of(parts)

    def _plan(self, transform: Transform, lane: int) -> tuple[int, int] | None:
        if (key := (transform, lane)) not in self._plans and len(self._plans) < _MOST_PLANS:
            try:
                self._plans[key] = self._library.plan(transform)
            except DeviceError:
                self._plans[key] = None
        return self._plans.get(key)

    def _scratch_of(self, lane: int, size: int) -> int:
        if lane not in self._scratch or self._scratch[lane][1] < size:
            size = 1 << (max(size, _SCRATCH_ALIGNMENT) - 1).bit_length()
            self._scratch[lane] = self._allocate(size), size
        return self._scratch[lane][0]
