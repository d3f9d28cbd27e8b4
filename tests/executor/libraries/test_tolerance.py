"""A tolerance passes another way of rounding, and no mistake."""

import numpy as np
import pytest

from tests.executor.libraries.ours import Memory
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, I32
from zluda_trace.translate.mathlib.matrices import Term, multiply
from zluda_trace.translate.mathlib.operands import Array, HostValue
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix
from zluda_trace.translate.mathlib.sparse.products import sparse_product
from zluda_trace.translate.mathlib.workspace import Workspace

ONE, ZERO = HostValue.of(1, F32), HostValue(F32)
TF32 = Precision(F32, "tf32")


def place(device, values):
    values = np.ascontiguousarray(values)
    address = device.map(values.nbytes, (len(device.mappings) + 1) << 32)
    device.write(address, values.tobytes())
    return Array(address, values.dtype, values.shape, tuple(s // values.itemsize for s in values.strides))


def accepts(a, b, precision, candidate):
    device = Memory()
    c = place(device, np.zeros((len(a), b.shape[1]), a.dtype))
    space = Workspace(device, judged=True)
    multiply(space, [Term(ONE, place(device, a), place(device, b))], ZERO, c, precision)
    (written,) = space.written
    return np.allclose(c.read(device).astype(float), candidate, written.relative, written.absolute, True)


def operands(k, dtype=F32, size=1.0):
    random = np.random.default_rng(k)
    return [(random.normal(size=shape) * size).astype(dtype) for shape in ((32, k), (k, 32))]


def exactly(a, b):
    return a.astype(float) @ b.astype(float)


def truncated(values):
    return (values.view(np.uint32) & 0xFFFF_E000).view(F32)


@pytest.mark.parametrize("size", [1e-15, 1, 1e15])
@pytest.mark.parametrize("k", [8, 768, 50_000])
def test_tf32_is_close_only_where_it_was_allowed(k, size):
    a, b = operands(k, size=size)
    if k > 768:  # Among so many terms of both signs, another order of addition may cost as much as TF32.
        a, b = np.abs(a), np.abs(b)
    in_tf32 = exactly(truncated(a), truncated(b))
    assert accepts(a, b, TF32, in_tf32)
    assert accepts(a, b, Precision(F32), exactly(a, b))
    assert not accepts(a, b, Precision(F32), in_tf32)


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(F32, TF32), (BF16, Precision(F32, partial_sums=BF16)), (F16, Precision(F16, partial_sums=F16))],
)
@pytest.mark.parametrize("k", [32, 4096])
def test_mistakes_are_not_close(dtype, precision, k):
    a, b = operands(k, dtype)
    right = exactly(a, b)
    assert accepts(a, b, precision, right)
    assert not accepts(a, b, precision, right.T)
    assert not accepts(a, b, precision, exactly(a, b.T.reshape(k, 32)))
    assert not accepts(a, b, precision, exactly(a[:, :-32], b[:-32]))
    assert not accepts(a, b, precision, right * 1.125)


@pytest.mark.parametrize(("dtype", "precision"), [(F32, TF32), (BF16, Precision(F32, partial_sums=BF16))])
def test_a_small_row_has_a_small_bound(dtype, precision):
    a, b = operands(256, dtype)
    a[7] *= dtype.type(2**-20)
    right = exactly(a, b)
    assert accepts(a, b, precision, right)
    right[7] *= 1.125
    assert not accepts(a, b, precision, right)


def test_an_infinity_does_not_widen_the_tolerance():
    a, b = operands(64)
    a[0, 0] = np.inf
    right = exactly(a, b)
    assert accepts(a, b, TF32, right)
    assert not accepts(a, b, TF32, right + 0.25)


@pytest.mark.parametrize("views", [True, False])
def test_a_strided_batch_may_span_two_allocations(views):
    device = Memory(views)
    first, second = (place(device, np.full((2, 2), value, F32)) for value in (1, 2))
    batch = first.batched(2, (second.address - first.address) // 4)
    multiply(Workspace(device), [Term(ONE, batch, batch)], ZERO, batch, Precision(F32))
    assert first.read(device).tolist() == [[2, 2], [2, 2]]
    assert second.read(device).tolist() == [[8, 8], [8, 8]]


def test_an_operand_that_runs_past_its_allocation_is_a_fault():
    device = Memory()
    short = place(device, np.ones((2, 2), F32))
    with pytest.raises(KernelFault, match="36 bytes at 0x100000000"):
        Array.matrix(short.address, F32, 3, 3, 3).read(device)
    with pytest.raises(KernelFault, match="11,999,999,996 bytes at 0x100000000"):
        Array.matrix(short.address, F32, 2, 10**9, 3).read(device)


@pytest.mark.parametrize(
    ("offsets", "columns"),
    [([0, 1, 2], [0, 2]), ([0, 1, 2], [-1, 0]), ([0, 2, 1], [0, 1]), ([0, 1, 9], [0, 1])],
)
def test_a_bad_sparse_index_is_a_fault(offsets, columns):
    device = Memory()
    arrays = (np.array([offsets], I32), np.array([columns], I32), np.ones((1, 2), F32))
    matrix = SparseMatrix("csr", (2, 2), *(place(device, array) for array in arrays))
    dense = place(device, np.ones((1, 2, 1), F32))
    with pytest.raises(KernelFault, match="sparse matrix"):
        sparse_product(Workspace(device), ONE, matrix, (False, False), dense, ZERO, dense, Precision(F32))
