"""Reading a cuBLAS call. Its parameters are named alike throughout, so one reader serves each routine in all
its types and forms: `A` may come with `Atype`, with `strideA`, or as the table `Aarray`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from zluda_trace.executor.libraries.common import LibraryHandle, data_type, operation, scalar
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.overlay import expand
from zluda_trace.translate.mathlib.dtypes import (
    BF16,
    C64,
    C128,
    F16,
    F32,
    F64,
    I32,
    I64,
    DType,
    real_part,
    working,
)
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, PointerBatch
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.structures import Kind, Triangle

NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE, MAPPING_ERROR, INTERNAL_ERROR, NOT_SUPPORTED = (
    1,
    3,
    7,
    11,
    14,
    15,
)
TENSOR_OP_MATH, TF32_MATH, EMULATED_MATH, NO_REDUCED_REDUCTION = 1, 3, 4, 16

_C_TYPES = {
    "float": F32, "double": F64, "float2": C64, "double2": C128, "half": F16, "uint16_t": BF16,
    "int32_t": I32, "int64_t": I64,
}  # fmt: skip
_STEM = re.compile(r"cublas[A-Z]+")


class LtHandle(LibraryHandle):
    """cuBLASLt's handle."""


@dataclass
class BlasHandle(LtHandle):
    """It holds a cuBLASLt handle, and may be passed as one."""

    math_mode: int = 0
    atomics_mode: int = 0
    sm_count: int = 0
    emulation: int = 0


class Request:
    def __init__(self, thread: Thread, call: Call, handle: BlasHandle | None = None) -> None:
        self.thread, self.call = thread, call
        self.handle = handle or thread.get(BlasHandle, call.word("handle"), NOT_INITIALIZED)
        self.stem = _STEM.sub("", call.function.base)
        """`gemv` for `cublasSgemv_v2`."""
        self.answers: dict[str, HostValue] = {}

    def __getitem__(self, name: str) -> int:
        return int(self.call[name])

    def size(self, name: str) -> int:
        require(self[name] >= 0, INVALID_VALUE)
        return self[name]

    def choice(self, name: str) -> bool:
        """A two-valued enum: upper, unit, or right."""
        require(self[name] in (0, 1), INVALID_VALUE)
        return bool(self[name])

    def dtype(self, name: str, otherwise: DType | None = None) -> DType:
        """The type behind a pointer: what the prototype says, or else the argument that names it."""
        target = self.call.function.param[self._spelled(name)].type
        while target.target:
            target = target.target
        if target.name in _C_TYPES:
            return _C_TYPES[target.name]
        spellings = (f"{name}type", f"{name}Type", "csType" if name in "cs" else "abType")
        given = next((spelling for spelling in spellings if spelling in self.call), None)
        if given is None and otherwise is not None:
            return otherwise
        return data_type(self[given or "xType"])

    def scalar(self, name: str, dtype: DType | None = None, shape: tuple[int, ...] = ()) -> Operand:
        on_device = bool(self.handle.pointer_mode)
        return scalar(self.thread, self.call, name, self.dtype(name, dtype), on_device, shape)

    def result(self, name: str = "result", shape: tuple[int, ...] = (), read: bool = False) -> Operand:
        """A scalar that the call writes, and may `read` first."""
        require(self.call.word(name), INVALID_VALUE)
        if read or self.handle.pointer_mode:
            found = self.scalar(name, shape=shape)
        else:
            found = HostValue(self.dtype(name), None, shape)
        if isinstance(found, HostValue):
            self.answers[name] = found
        return found

    def vector(self, name: str, count: int, zero_step: bool = False) -> Operand:
        step = self[f"inc{name}"]
        require(step or zero_step, INVALID_VALUE)
        return self._placed(name, lambda address: Array.vector(address, self.dtype(name), count, step))

    def matrix(self, name: str, rows: int, columns: int, trans: int = 0) -> Operand:
        """A matrix that has this shape once the operation `trans` is applied."""
        rows, columns = (columns, rows) if trans else (rows, columns)
        leading = self["lda_inv" if name == "Ainv" else f"ld{name.lower()}"]
        require(leading >= max(rows, 1), INVALID_VALUE)
        stored = self._placed(name, lambda at: Array.matrix(at, self.dtype(name), rows, columns, leading))
        return operation(self.call, stored, trans)

    def half(self, matrix: Operand, kind: Kind | None = None) -> Triangle:
        """The triangle `uplo` of a matrix, of the kind that the routine's name gives."""
        if kind is None and self.stem[0] == "t":
            kind = "unit" if self.choice("diag") else "triangular"
        return Triangle(
            matrix, self.choice("uplo"), kind or ("hermitian" if self.stem[0] == "h" else "symmetric")
        )

    @property
    def batch(self) -> int | None:
        return next((self.size(name) for name in ("batchCount", "batchSize") if name in self.call), None)

    def precision(self, dtype: DType, tensor_cores: bool = False) -> Precision:
        """Only level 3 is sent to the tensor cores, and only as the handle's math mode allows."""
        mode = (
            self.handle.math_mode & ~NO_REDUCED_REDUCTION if tensor_cores and real_part(dtype) == F32 else 0
        )
        shortened = {TF32_MATH: "tf32", TENSOR_OP_MATH: "f16"}.get(mode)
        return Precision(
            working(dtype), shortened, slack=2 if "3m" in self.stem or mode == EMULATED_MATH else 1
        )

    def _spelled(self, name: str) -> str:
        return name if name in self.call else f"{name}array"

    def _placed(self, name: str, at: Callable[[int], Array]) -> Operand:
        param = self.call.function.param[self._spelled(name)]
        address = self.call.word(param.name)
        if self.batch is None:
            return at(address)
        if param.type.target and param.type.target.kind == "pointer":
            return PointerBatch(address, self.batch, at(0))
        return at(address).batched(self.batch, self[f"stride{name}"])


Reader = Callable[[Request], Routine | None]
"""Checks a call, and gives what is to be done; None if nothing is."""

READERS: dict[str, Reader] = {}
"""By export."""

_EXPORTS = frozenset(library("cublas").exports())


def _names(base: str) -> list[str]:
    """Where there is a `_v2`, the plain name is the legacy function, which takes no handle."""
    return [name for name in (f"{base}_v2", f"{base}_v2_64") if name in _EXPORTS] or [base]


def routine(*patterns: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        names = [name for pattern in patterns for base in expand(f"cublas{pattern}") for name in _names(base)]
        READERS.update(dict.fromkeys(names, reader))

        @handles(*names)
        def _serve(thread: Thread, call: Call) -> None:
            request = Request(thread, call)
            work = reader(request) or (lambda space: None)
            submit(thread, call, request.handle.stream, work, request.answers, repeatable=True)

        return reader

    return register
