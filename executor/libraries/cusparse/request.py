"""Reading a cuSPARSE call: its descriptors, or the loose arrays of an older routine."""

from collections.abc import Callable
from dataclasses import replace

from zluda_trace.executor.libraries.common import WORK_BYTES, answer, data_type, operation, scalar
from zluda_trace.executor.libraries.cusparse.descriptors import (
    INVALID_VALUE,
    MATRIX_TYPE_NOT_SUPPORTED,
    NOT_INITIALIZED,
    DnMat,
    LegacyDescriptor,
    SparseHandle,
    SpMat,
)
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import BLAS_TYPES, F32, I32, DType
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix
from zluda_trace.translate.mathlib.sparse.products import Op


class Request:
    def __init__(self, thread: Thread, call: Call) -> None:
        self.thread, self.call = thread, call
        self.handle = thread.get(SparseHandle, call.word("handle"), NOT_INITIALIZED)
        self.answers: dict[str, HostValue] = {}
        self.waits = False
        """Whether the routine finds something out that the program may ask for next."""

    def __getitem__(self, name: str) -> int:
        return int(self.call[name])

    @property
    def dtype(self) -> DType:
        """What it computes in. The routines that have an X for the type's letter read no values."""
        code = self.call.get("computeType", self.call.get("valType"))
        return (
            BLAS_TYPES.get(self.call.function.name[len("cusparse")], F32) if code is None else data_type(code)
        )

    def size(self, name: str) -> int:
        require(self[name] >= 0, INVALID_VALUE)
        return self[name]

    def choice(self, name: str) -> int:
        require(self[name] in (0, 1), INVALID_VALUE)
        return self[name]

    def op(self, name: str) -> Op:
        require(self[name] in range(3), INVALID_VALUE)
        return self[name] != 0, self[name] == 2

    def scalar(self, name: str) -> Operand:
        return scalar(self.thread, self.call, name, self.dtype, bool(self.handle.pointer_mode))

    def count(self, name: str) -> Operand:
        """An integer that the call gives, on the side that the pointer mode names."""
        require(self.call.word(name), INVALID_VALUE)
        if self.handle.pointer_mode:
            return Array(self.call.word(name), I32)
        return self.answers.setdefault(name, HostValue(I32))

    def sparse(self, name: str) -> SpMat:
        return self.thread.get(SpMat, self.call.word(name), INVALID_VALUE)

    def dense(self, name: str, op: int = 0) -> Operand:
        """With a batch axis."""
        return operation(self.call, self._dense(name), op)

    def single(self, name: str, op: int = 0) -> Operand:
        """A dense matrix that is no batch."""
        require((array := self._dense(name)).shape[0] == 1, INVALID_VALUE)
        return operation(self.call, array.at(0), op)

    def loose(self, name: str, rows: int, op: int = 0) -> Array:
        """A vector that comes as a pointer; or a matrix that has `n` columns once `op` is applied."""
        if "n" not in self.call:
            return Array.vector(self.call.word(name), self.dtype, rows)
        shape, leading = (rows, self.size("n"))[:: -1 if op else 1], self[f"ld{name.lower()}"]
        require(leading >= shape[0], INVALID_VALUE)
        return Array.matrix(self.call.word(name), self.dtype, shape[0], shape[1], leading)

    def indices(self, name: str, count: int) -> Array:
        return Array(self.call.word(name), I32, (count,), (1,))

    def legacy(self, name: str) -> LegacyDescriptor:
        descriptor = self.thread.get(LegacyDescriptor, self.call.word(name), INVALID_VALUE)
        require(descriptor.Type == 0, MATRIX_TYPE_NOT_SUPPORTED)
        return descriptor

    def compressed(self, names: tuple[str, str, str], blocks: tuple[int, int], base: int) -> SparseMatrix:
        """A CSR matrix with no room for elements, from the parameters for its offsets, indices and values."""
        kinds = zip(names, (I32, I32, self.dtype), (blocks[0] + 1, 0, 0), strict=True)
        offsets, columns, values = (
            Array(self.call.get(n, 0), dtype, (1, size), (0, 1)) for n, dtype, size in kinds
        )
        return SparseMatrix("csr", blocks, offsets, columns, values, base)

    def sorted_matrix(self, kind: str, letter: str, blocks: tuple[int, int]) -> SparseMatrix:
        """As `compressed`, from parameters such as `bsrSortedValA`, where `kind` is `csr` or `bsr`."""
        suffix = letter if f"{kind}SortedRowPtr{letter}" in self.call else ""
        offsets, columns, values = (f"{kind}Sorted{part}{suffix}" for part in ("RowPtr", "ColInd", "Val"))
        values += "_valM" * (f"{values}_valM" in self.call)
        matrix = self.compressed((offsets, columns, values), blocks, self.legacy(f"descr{letter}").IndexBase)
        if kind == "csr":
            return matrix
        return replace(
            matrix, block=(self.block, self.block), block_order="F" if self.choice("dirA") else "C"
        )

    @property
    def block(self) -> int:
        require((size := self["blockDim" if "blockDim" in self.call else "blockSize"]) > 0, INVALID_VALUE)
        return size

    def _dense(self, name: str) -> Array:
        return self.thread.get(DnMat, self.call.word(name), INVALID_VALUE).array()


Reader = Callable[[Request], Routine | None]
"""Checks a call, and gives what is to be done; None if nothing is."""


def routine(*patterns: str) -> Callable[[Reader], Reader]:
    """A function that tells a size of work space is read in the same way, but runs nothing."""

    def register(reader: Reader) -> Reader:
        @handles(*(f"cusparse{pattern}" for pattern in patterns))
        def _serve(thread: Thread, call: Call) -> None:
            request = Request(thread, call)
            work = reader(request) or (lambda space: None)
            if "bufferSize" in call:
                call.set("bufferSize", WORK_BYTES)
            else:
                submit(thread, call, request.handle.stream, work, request.answers, request.waits)

        return reader

    return register


@handles(
    "cusparseX{coo,csr,csc}sort_bufferSizeExt",
    "cusparse{S,D,C,Z}{csrgeam2_bufferSizeExt,bsrsv2_bufferSize,bsrsm2_bufferSize}",
    "cusparse{S,D,C,Z}{csr,bsr}{ilu,ic}02_bufferSize",
    "cusparse{S,D,C,Z}gtsv{2,2_nopivot,2StridedBatch,InterleavedBatch}_bufferSizeExt",
    live_only=True,
)
def work_size(thread: Thread, call: Call) -> None:
    thread.get(SparseHandle, call.word("handle"), NOT_INITIALIZED)
    answer(call, WORK_BYTES)
