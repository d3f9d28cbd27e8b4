"""Where a routine's numbers are: strided arrays in device memory, batches of them, and values on the host."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from zluda_trace.translate.device import Device
from zluda_trace.translate.errors import DeviceError, KernelFault
from zluda_trace.translate.mathlib.dtypes import U64, DType, Values


class Operand(ABC):
    """In a matrix operand the last two axes are rows and columns, and any before them count a batch."""

    dtype: DType
    shape: tuple[int, ...]

    @abstractmethod
    def read(self, device: Device) -> Values:
        """May be a view of the device's memory. Raises `KernelFault` if that is not mapped."""

    @abstractmethod
    def write(self, device: Device, values: Values) -> None:
        """`values` have this operand's type, and broadcast to its shape."""

    @abstractmethod
    def arrays(self, device: Device) -> "list[Array]":
        """The device memory that it takes up."""

    def as_stored(self, values: Values) -> list[Values]:
        """Given a number for each element: those of each of its `arrays`, and 0 where none is stored."""
        return [values]

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Array(Operand):
    address: int
    """Of the element whose indices are all 0."""
    dtype: DType
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    """In elements. They may be negative or zero."""

    @classmethod
    def vector(cls, address: int, dtype: DType, count: int, step: int = 1) -> Self:
        """A BLAS vector, as one column. With a negative step it runs backwards, down to `address`."""
        start = address + max(count - 1, 0) * max(-step, 0) * dtype.itemsize
        return cls(start, dtype, (count, 1), (step, 0))

    @classmethod
    def matrix(cls, address: int, dtype: DType, rows: int, columns: int, leading: int) -> Self:
        """Stored column by column."""
        return cls(address, dtype, (rows, columns), (1, leading))

    def batched(self, count: int, stride: int) -> Self:
        return replace(self, shape=(count, *self.shape), strides=(stride, *self.strides))

    def transposed(self) -> Self:
        (*batch, rows, columns), (*batch_strides, down, across) = self.shape, self.strides
        return replace(self, shape=(*batch, columns, rows), strides=(*batch_strides, across, down))

    def at(self, index: int, axis: int = 0) -> Self:
        address = self.address + index * self.strides[axis] * self.dtype.itemsize
        shape, strides = (whole[:axis] + whole[axis + 1 :] for whole in (self.shape, self.strides))
        return replace(self, address=address, shape=shape, strides=strides)

    def span(self) -> tuple[int, int]:
        """The lowest address, and the number of bytes from there to the end of the highest element."""
        reaches = [(n - 1) * s * self.dtype.itemsize for n, s in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(min(r, 0) for r in reaches), sum(map(abs, reaches)) + self.dtype.itemsize

    def runs(self) -> "Array":
        """The same elements over the fewest axes, with strides that are positive and fall to 1."""
        axes = [(1, 1)]
        for stride, count in sorted((abs(s), n) for n, s in zip(self.shape, self.strides, strict=True)):
            if stride == prod(axes[-1]):
                axes[-1] = (axes[-1][0], axes[-1][1] * count)
            elif stride and count > 1:
                axes.append((stride, count))
        strides, shape = zip(*reversed(axes), strict=True)
        return Array(self.span()[0], self.dtype, shape, strides)

    def as_runs(self, values: Values) -> Values:
        """A number for each element, in the shape of `runs`. Elements that share a place get the largest."""
        values = np.flip(values, tuple(axis for axis, stride in enumerate(self.strides) if stride < 0))
        if shared := tuple(axis for axis, stride in enumerate(self.strides) if not stride):
            values = values.max(shared, keepdims=True)
        order = sorted(range(values.ndim), key=lambda axis: (abs(self.strides[axis]), self.shape[axis]))
        return values.transpose(order[::-1]).reshape(self.runs().shape)

    def read(self, device: Device) -> Values:
        if not self.size:
            return np.zeros(self.shape, self.dtype)
        try:
            return self._over(device.view(*self.span()) or device.read(*self.span()))
        except DeviceError as error:
            axis = self._axis_with_gaps(device, error)
        return np.stack([self.at(i, axis).read(device) for i in range(self.shape[axis])], axis)

    def write(self, device: Device, values: Values) -> None:
        if not self.size:
            return
        start, size = self.span()
        try:
            if view := device.view(start, size):
                self._over(view)[...] = values
            else:
                dense = len(self.runs().shape) == 1
                staged = bytearray(size) if dense else bytearray(device.read(start, size))
                self._over(staged)[...] = values
                device.write(start, staged)
        except DeviceError as error:
            axis = self._axis_with_gaps(device, error)
            for index, part in enumerate(np.moveaxis(np.broadcast_to(values, self.shape), axis, 0)):
                self.at(index, axis).write(device, part)

    def arrays(self, device: Device) -> "list[Array]":
        return [self] if self.size else []

    def _over(self, data: bytes | bytearray | memoryview) -> Values:
        strides = [s * self.dtype.itemsize * (n > 1) for n, s in zip(self.shape, self.strides, strict=True)]
        return np.ndarray(self.shape, self.dtype, data, self.address - self.span()[0], strides)

    def _axis_with_gaps(self, device: Device, error: DeviceError) -> int:
        """The members of a strided batch may lie in separate allocations, with nothing between them."""
        start, size = self.span()
        if len(self.runs().shape) == 1 or not all(
            _is_mapped(device, end) for end in (start, start + size - 1)
        ):
            message = f"an operand of {size:,} bytes at {start:#x} is not all in device memory"
            raise KernelFault("out-of-bounds", message, address=start) from error
        return max(range(len(self.shape)), key=lambda axis: abs(self.strides[axis]) * (self.shape[axis] > 1))


def _is_mapped(device: Device, address: int) -> bool:
    try:
        device.read(address, 1)
    except DeviceError:
        return False
    return True


class PointerBatch(Operand):
    """A batch given as a table of addresses in device memory. `member` is one of them, as if at address 0."""

    def __init__(self, table: int, count: int, member: Array) -> None:
        self.table, self.member = Array(table, U64, (count,), (1,)), member
        self.dtype, self.shape = member.dtype, (count, *member.shape)

    def read(self, device: Device) -> Values:
        if not self.size:
            return np.zeros(self.shape, self.dtype)
        return np.stack([array.read(device) for array in self.arrays(device)])

    def write(self, device: Device, values: Values) -> None:
        for array, part in zip(self.arrays(device), np.broadcast_to(values, self.shape), strict=False):
            array.write(device, part)

    def arrays(self, device: Device) -> list[Array]:
        addresses = self.table.read(device).tolist() if self.size else []
        return [replace(self.member, address=self.member.address + address) for address in addresses]

    def as_stored(self, values: Values) -> list[Values]:
        return list(values)


class HostValue(Operand):
    """A scalar or a few numbers that the caller holds, such as alpha, or the result of a dot product."""

    def __init__(self, dtype: DType, data: bytes | None = None, shape: tuple[int, ...] = ()) -> None:
        self.dtype, self.shape = dtype, shape
        self.values: Values = np.zeros(shape, dtype)
        if data is not None:
            self.values[...] = np.frombuffer(data, dtype, self.size).reshape(shape)

    @classmethod
    def of(cls, value: complex, dtype: DType) -> Self:
        return cls(dtype, np.array(value, dtype).tobytes())

    def read(self, device: Device) -> Values:
        return self.values

    def write(self, device: Device, values: Values) -> None:
        self.values = np.broadcast_to(values, self.shape).copy()

    def arrays(self, device: Device) -> list[Array]:
        return []


class OpMatrix(Operand):
    """BLAS's op(A): a matrix transposed, conjugated or both. `apply_op` makes one."""

    def __init__(self, inner: Operand, transpose: bool, conjugate: bool) -> None:
        self.inner, self.transpose, self.conjugate = inner, transpose, conjugate
        *batch, rows, columns = inner.shape
        self.dtype, self.shape = inner.dtype, (*batch, columns, rows) if transpose else inner.shape

    def read(self, device: Device) -> Values:
        return self._apply(self.inner.read(device))

    def write(self, device: Device, values: Values) -> None:
        self.inner.write(device, self._apply(np.broadcast_to(values, self.shape)))

    def arrays(self, device: Device) -> list[Array]:
        return self.inner.arrays(device)

    def as_stored(self, values: Values) -> list[Values]:
        return self.inner.as_stored(self._apply(values))

    def _apply(self, values: Values) -> Values:
        values = values.mT if self.transpose else values
        return values.conj() if self.conjugate else values


def apply_op(matrix: Operand, transpose: bool = True, conjugate: bool = False) -> Operand:
    conjugate = conjugate and matrix.dtype.kind == "c"
    return OpMatrix(matrix, transpose, conjugate) if transpose or conjugate else matrix
