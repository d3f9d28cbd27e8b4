"""A matrix product as a kernel or a vendor's library needs to know it: addresses, strides and sizes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from zluda_trace.translate.mathlib.dtypes import DType
from zluda_trace.translate.mathlib.fused import Activation, FusedProduct
from zluda_trace.translate.mathlib.operands import Array, Operand, OpMatrix, PointerBatch
from zluda_trace.translate.mathlib.precision import Precision

LARGEST_SIZE = 2**31 - 1024
"""Sizes are 32-bit integers, and a kernel counts to the end of a tile."""


class Digit(NamedTuple):
    size: int
    step: int
    move: int = 0
    """How far each one moves the coordinate that has a bound."""


class Folding(NamedTuple):
    """A tensor as a matrix. Each index is a number of several digits, the lowest first."""

    rows: tuple[Digit, ...]
    columns: tuple[Digit, ...]
    offset: int
    bounds: tuple[tuple[int, int], ...]
    """For each digit but the first and the last: where a coordinate starts, and how many values it has. An
    element that is outside them is zero."""


class Matrix(NamedTuple):
    """One of a batch. The steps are in elements."""

    address: int
    dtype: DType
    down: int
    across: int
    batch_step: int = 0
    in_table: bool = False
    """`address` is that of a table of addresses."""
    past_entry: int = 0
    """The bytes from an address in that table to the first element, where a step is negative."""
    conjugate: bool = False
    folding: Folding | None = None
    """With one, `down` and `across` only say which neighbours are nearer."""

    def transposed(self) -> "Matrix":
        folding = self.folding and self.folding._replace(rows=self.folding.columns, columns=self.folding.rows)
        return self._replace(down=self.across, across=self.down, folding=folding)


def matrix_of(operand: Operand) -> Matrix:
    if isinstance(operand, OpMatrix):
        inner = matrix_of(operand.inner)._replace(conjugate=operand.conjugate)
        return inner.transposed() if operand.transpose else inner
    is_batch = len(operand.shape) > 2 and operand.shape[0] > 1
    if isinstance(operand, PointerBatch):
        member = matrix_of(operand.member)
        table = operand.table.address
        return member._replace(
            address=table, batch_step=int(is_batch), in_table=True, past_entry=member.address
        )
    assert isinstance(operand, Array)
    down, across = operand.strides[-2:]
    return Matrix(operand.address, operand.dtype, down, across, operand.strides[0] if is_batch else 0)


@dataclass(frozen=True)
class Product:
    """`d = activation(alpha * a @ b + beta * c + bias)`, for `count` matrices of m by n."""

    m: int
    n: int
    k: int
    count: int
    alpha: Operand
    a: Matrix
    b: Matrix
    beta: Operand
    c: Matrix
    d: Matrix
    precision: Precision
    skipped_at_zero: bool = True
    bias: Matrix | None = None
    activation: Activation | None = None
    auxiliary: Matrix | None = None

    @classmethod
    def of(cls, job: FusedProduct) -> Self | None:
        """None if it is empty or huge, or has more to it than the formula and GELU's saved input."""
        (count, m, n), k = (1, *job.d.shape)[-3:], job.a.shape[-1]
        factors = (*job.alphas, *job.betas)
        if not job.d.size or max(count, m, n, k) > LARGEST_SIZE:
            return None
        if len(factors) > 2 or any(factor.shape for factor in factors):
            return None
        if job.gradient or job.d_scale or job.d_maximum:
            return None
        if job.auxiliary and job.activation not in ("gelu", "dgelu"):
            return None
        (alpha, beta), (a, b, c, d) = factors, map(matrix_of, (job.a, job.b, job.c, job.d))
        bias, saved = (matrix_of(each) if each else None for each in (job.bias, job.auxiliary))
        product = cls(m, n, k, count, alpha, a, b, beta, c, d, job.precision, job.skipped_at_zero)
        return replace(product, bias=bias, activation=job.activation, auxiliary=saved)

    def transposed(self) -> Self:
        """The same work, for one that `is_plain`."""
        a, b, d = (matrix.transposed() for matrix in (self.b, self.a, self.d))
        return replace(self, m=self.n, n=self.m, a=a, b=b, c=d, d=d)

    @property
    def is_plain(self) -> bool:
        """BLAS has it."""
        return self.c == self.d and not (self.bias or self.activation)
