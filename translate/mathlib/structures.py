"""BLAS's other ways to store a matrix. Each reads as the full matrix, so one product serves them all."""

from abc import abstractmethod
from typing import Literal

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Device
from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.operands import Array, Operand

MOST_EXPANDED_ELEMENTS = 1 << 28

Kind = Literal["symmetric", "hermitian", "triangular", "unit"]
"""`unit` is triangular, with ones on the diagonal that are not stored."""


class _Compact(Operand):
    """Some elements of a matrix, at places of their own in a run of memory. The others are zero."""

    def __init__(self, storage: Array, rows: int, columns: int) -> None:
        self.storage, self.dtype, self.shape = storage, storage.dtype, (rows, columns)

    @abstractmethod
    def places(self) -> tuple[Values, Values, Values]:
        """The row, the column and the index in storage of each stored element."""

    def read(self, device: Device) -> Values:
        if self.size > MOST_EXPANDED_ELEMENTS:
            rows, columns = self.shape
            raise Untranslated(f"a band or packed matrix of {rows} by {columns} is too large to expand")
        row, column, index = self.places()
        full = np.zeros(self.shape, self.dtype)
        full[row, column] = self.storage.read(device)[index]
        return full

    def write(self, device: Device, values: Values) -> None:
        row, column, index = self.places()
        stored = self.storage.read(device).copy()
        stored[index] = values[row, column]
        self.storage.write(device, stored)

    def arrays(self, device: Device) -> list[Array]:
        return self.storage.arrays(device)

    def as_stored(self, values: Values) -> list[Values]:
        row, column, index = self.places()
        stored = np.zeros(self.storage.shape, values.dtype)
        stored[index] = values[row, column]
        return [stored]


class Band(_Compact):
    def __init__(
        self, address: int, dtype: DType, rows: int, columns: int, below: int, above: int, leading: int
    ) -> None:
        self.below, self.above, self.leading = below, above, leading
        last = min(columns, rows + above) - 1
        count = last * leading + above + min(below, rows - 1 - last) + 1 if rows and columns else 0
        super().__init__(Array(address, dtype, (count,), (1,)), rows, columns)

    def places(self) -> tuple[Values, Values, Values]:
        rows, columns = self.shape
        inside = np.tri(rows, columns, self.above, bool) & ~np.tri(rows, columns, -self.below - 1, bool)
        row, column = np.nonzero(inside)
        return row, column, column * self.leading + self.above + row - column


class Packed(_Compact):
    def __init__(self, address: int, dtype: DType, order: int, upper: bool) -> None:
        self.upper = upper
        super().__init__(Array(address, dtype, (order * (order + 1) // 2,), (1,)), order, order)

    def places(self) -> tuple[Values, Values, Values]:
        column, row = (np.tril_indices if self.upper else np.triu_indices)(self.shape[0])
        return row, column, np.arange(len(row))


class NarrowComplex(Operand):
    """Complex numbers with 16-bit parts, which NumPy has no type for. They read as those of `like` would."""

    def __init__(self, like: Array, parts: DType) -> None:
        self.dtype, self.shape = like.dtype, like.shape
        self.storage = Array(like.address, parts, (*like.shape, 2), (*(2 * s for s in like.strides), 1))

    def read(self, device: Device) -> Values:
        return np.ascontiguousarray(self.storage.read(device), np.float32).view(self.dtype)[..., 0]

    def write(self, device: Device, values: Values) -> None:
        self.storage.write(device, np.stack([values.real, values.imag], -1).astype(self.storage.dtype))

    def arrays(self, device: Device) -> list[Array]:
        return self.storage.arrays(device)

    def as_stored(self, values: Values) -> list[Values]:
        return [np.stack([values, values], -1)]


class Triangle(Operand):
    """A square matrix of which one triangle is stored. The other is neither used nor changed."""

    def __init__(self, inner: Operand, upper: bool, kind: Kind) -> None:
        self.inner, self.upper, self.kind = inner, upper, kind
        self.dtype, self.shape = inner.dtype, inner.shape

    def read(self, device: Device) -> Values:
        stored = self.inner.read(device)
        other: Values = np.zeros((), self.dtype)
        if self.kind in ("symmetric", "hermitian"):
            other = stored.mT.conj() if self.kind == "hermitian" else stored.mT
        return self._with_diagonal(np.where(self._inside(), stored, other))

    def write(self, device: Device, values: Values) -> None:
        self.inner.write(
            device, self._with_diagonal(np.where(self._inside(), values, self.inner.read(device)))
        )

    def arrays(self, device: Device) -> list[Array]:
        return self.inner.arrays(device)

    def as_stored(self, values: Values) -> list[Values]:
        return self.inner.as_stored(np.where(self._inside(), values, 0))

    def _inside(self) -> Values:
        lower = np.tri(self.shape[-1], dtype=bool)
        return lower.T if self.upper else lower

    def _with_diagonal(self, matrix: Values) -> Values:
        index = np.arange(self.shape[-1])
        if self.kind == "unit":
            matrix[..., index, index] = 1
        elif self.kind == "hermitian":
            matrix[..., index, index] = matrix[..., index, index].real
        return matrix
