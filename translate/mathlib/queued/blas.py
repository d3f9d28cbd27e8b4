"""GEMMs on NVIDIA's cuBLAS or on hipBLAS, whose functions take the same arguments in the same order."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.library import Library
from zluda_trace.translate.mathlib import hipblas
from zluda_trace.translate.mathlib.dtypes import C64, C128, F16, F32, F64, I8, TYPE_CODES
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.queued.product import LARGEST_SIZE, Matrix, Product
from zluda_trace.translate.queues import STREAM, Work
from zluda_trace.translate.queues.native import native

if TYPE_CHECKING:
    from zluda_trace.translate.devices.gpu.direct import DirectDevice

_TRIAL_SIZE = 8
_TRIAL_COUNT = 2
_TRIAL_BYTES = _TRIAL_COUNT * _TRIAL_SIZE**2 * C128.itemsize
_NO_REDUCED_REDUCTION = 16


class Blas(ABC):
    operations: ClassVar[tuple[int, int, int]]
    """Plain, transposed and conjugated."""
    algorithm: ClassVar[int]

    def __init__(self, library: Library, device: "DirectDevice") -> None:
        self.library, self._device = library, device
        self._handles: dict[int, int] = {}
        """One for each lane, since a handle has one workspace."""
        self._taken: dict[object, bool] = {}
        # The trials' zeros, their results, and a table that points to each.
        self._trial = device.map(2 * _TRIAL_BYTES + 16)
        places = (self._trial + n * _TRIAL_BYTES for n in range(2))
        device.write(self._trial + 2 * _TRIAL_BYTES, b"".join(at.to_bytes(8, "little") for at in places))
        self._trial_stream = device.streams.create_stream()
        self._handle(self._trial_stream)

    @abstractmethod
    def export(self, name: str) -> str:
        """The library's name for a function, given without the prefix."""

    @abstractmethod
    def compute_type(self, precision: Precision) -> int: ...

    def settings(self, handle: int, product: Product) -> list[Work]:
        return [self.call("SetPointerMode", handle, isinstance(product.alpha, Array))]

    def call(self, name: str, *words: int | None, kept: tuple[object, ...] = ()) -> Work:
        return Work.call(self.library.address(self.export(name)), *words, kept=kept)

    def multiply(self, product: Product, lane: int) -> Work | None:
        """For a plain product.

        Libraries differ in whether they read a and b if alpha is zero, and which products of integers they
        take depends on the alignment. So they get neither.
        """
        if not _is_by_columns(product.d, product.m, product.n):
            product = product.transposed()
        p, a, b, d = product, product.a, product.b, product.d
        if not p.k or a.dtype == I8 or (isinstance(p.alpha, HostValue) and not p.alpha.values):
            return None
        if not (_is_by_columns(d, p.m, p.n) and _is_in_lines(a, p.m, p.k) and _is_in_lines(b, p.k, p.n)):
            return None
        if {a.in_table, b.in_table} != {d.in_table}:
            return None
        if p.count > 1 and min(a.batch_step, b.batch_step, d.batch_step) < (1 if d.in_table else 0):
            return None
        try:
            return self._work(product, self._handle(lane)) if self._takes(product) else None
        except DeviceError:
            return None

    def _handle(self, lane: int) -> int:
        if lane not in self._handles:
            native().bind_thread(self._device.streams.table)
            self._handles[lane] = self.library.get(self.export("Create"))
        return self._handles[lane]

    def _takes(self, product: Product) -> bool:
        """A refusal in a stream would end the context, so each kind of product is first tried on zeros."""
        size, count = _TRIAL_SIZE, 1 if product.d.in_table else min(product.count, _TRIAL_COUNT)

        def small(matrix: Matrix, place: int) -> Matrix:
            down, across = (1, size) if matrix.down == 1 and not matrix.conjugate else (size, 1)
            offset = 2 * _TRIAL_BYTES + 8 * place if matrix.in_table else _TRIAL_BYTES * place
            return matrix._replace(address=self._trial + offset, down=down, across=across, batch_step=size**2)

        a, b, d = small(product.a, 0), small(product.b, 0), small(product.d, 1)
        if (kind := (a, b, d, count, product.alpha.dtype, product.precision)) not in self._taken:
            one = HostValue.of(1, product.alpha.dtype)
            trial = Product(size, size, size, count, one, a, b, one, d, d, product.precision)
            work = self._work(trial, self._handle(self._trial_stream))
            table = self._device.streams.table
            self._taken[kind] = not native().make_calls(table, self._trial_stream, work.calls, work.count)
        return self._taken[kind]

    def _work(self, product: Product, handle: int) -> Work:
        p = product
        form = "Batched" if p.d.in_table else "StridedBatched" if p.count > 1 else ""

        def stored(matrix: Matrix, rows: int, columns: int) -> tuple[int, ...]:
            """The operation, and then the arguments that say where it is."""
            if _is_by_columns(matrix, rows, columns):
                operation, leading = self.operations[0], max(matrix.across, rows)
            else:
                operation, leading = self.operations[1 + matrix.conjugate], max(matrix.down, columns)
            step = (matrix.batch_step,) if form == "StridedBatched" else ()
            return operation, matrix.address, TYPE_CODES[matrix.dtype], leading, *step

        a, b, d = stored(p.a, p.m, p.k), stored(p.b, p.k, p.n), stored(p.d, p.m, p.n)
        (alpha, first), (beta, second) = _pointer_to(p.alpha), _pointer_to(p.beta)
        words = [handle, a[0], b[0], p.m, p.n, p.k, alpha, *a[1:], *b[1:], beta, *d[1:]]
        words += [*((p.count,) if form else ()), self.compute_type(p.precision), self.algorithm]
        gemm = self.call(f"Gemm{form}Ex", *words, kept=(first, second))
        return Work.sequence([self.call("SetStream", handle, STREAM), *self.settings(handle, p), gemm])


def _is_by_columns(matrix: Matrix, rows: int, columns: int) -> bool:
    apart = matrix.across >= rows or columns == 1
    return matrix.down == 1 and apart and matrix.across <= LARGEST_SIZE and not matrix.conjugate


def _is_in_lines(matrix: Matrix, rows: int, columns: int) -> bool:
    """Whether a leading dimension and an operation describe it."""
    by_rows = _is_by_columns(matrix.transposed()._replace(conjugate=False), columns, rows)
    return by_rows or _is_by_columns(matrix, rows, columns)


def _pointer_to(scalar: Operand) -> tuple[int, object]:
    """And what keeps it valid."""
    if isinstance(scalar, Array):
        return scalar.address, None
    assert isinstance(scalar, HostValue)
    return scalar.values.ctypes.data, scalar.values


class CublasLibrary(Library):
    prototypes: ClassVar = {"cublasCreate_v2": "p"}
    out_of_memory = 3


class Cublas(Blas):
    operations, algorithm = (0, 1, 2), -1

    def export(self, name: str) -> str:
        return f"cublas{name}_v2" if name in ("Create", "SetStream", "SetPointerMode") else f"cublas{name}"

    def compute_type(self, precision: Precision) -> int:
        if precision.shortened:
            return {"f16": 74, "bf16": 75, "tf32": 77}[precision.shortened]
        return {F16: 64, F32: 68, C64: 68, F64: 70, C128: 70}[precision.accumulator]

    def settings(self, handle: int, product: Product) -> list[Work]:
        mode = 0 if product.precision.partial_sums is not None else _NO_REDUCED_REDUCTION
        return [*super().settings(handle, product), self.call("SetMathMode", handle, mode)]


class Hipblas(Blas):
    operations, algorithm = hipblas.OPERATIONS, hipblas.DEFAULT_ALGORITHM

    def export(self, name: str) -> str:
        return hipblas.newest_name(self.library, f"hipblas{name}")

    def compute_type(self, precision: Precision) -> int:
        return hipblas.COMPUTE_TYPES[precision.accumulator]
