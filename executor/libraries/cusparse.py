"""cuSPARSE's generic SpMV and SpMM, over CSR, CSC and COO matrices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import (
    WORK_BYTES,
    LibraryHandle,
    answer,
    create_and_destroy,
    create_handle,
    data_type,
    destructor,
    first_word,
    getter_and_setter,
    operation,
    scalar,
    version_functions,
)
from zluda_trace.executor.libraries.work import Routine, submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import I32, I64
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.sparse import SparseMatrix, sparse_product

NOT_INITIALIZED, INVALID_VALUE = 1, 3
COLUMN_MAJOR, ROW_MAJOR = 1, 2

_INDEX_TYPES = {2: I32, 3: I64}
_FORMATS: dict[str, tuple[Literal["csr", "csc", "coo"], int]] = {
    "Csr": ("csr", 1),
    "Csc": ("csc", 2),
    "Coo": ("coo", 3),
}


class SparseHandle(LibraryHandle):
    pass


@dataclass
class LegacyDescriptor:
    """What the routines before the generic API took. Programs still make one beside the new descriptors."""

    Type: int = 0
    IndexBase: int = 0
    FillMode: int = 0
    DiagType: int = 0


@dataclass
class DnMat:
    """A dense matrix. A vector is one with a single column."""

    rows: int
    columns: int
    leading: int
    values: int
    type: int
    order: int = COLUMN_MAJOR
    batches: int = 1
    batch_stride: int = 0

    def array(self) -> Array:
        strides = (1, self.leading) if self.order == COLUMN_MAJOR else (self.leading, 1)
        member = Array(self.values, data_type(self.type), (self.rows, self.columns), strides)
        return member.batched(self.batches, self.batch_stride)


@dataclass
class SpMat:
    format: str
    shape: tuple[int, int]
    count: int
    major: int
    """The offsets; in COO, the rows."""
    minor: int
    values: int
    index_types: tuple[int, int]
    base: int
    type: int
    batches: int = 1
    batch_strides: tuple[int, int] = (0, 0)

    def matrix(self) -> SparseMatrix:
        if not set(self.index_types) <= set(_INDEX_TYPES):
            raise Unsupported("16-bit sparse indices are not implemented")
        length = self.count if self.format == "Coo" else self.shape[self.format == "Csc"] + 1
        major = Array(
            self.major, _INDEX_TYPES[self.index_types[0]], (self.batches, length), (self.batch_strides[0], 1)
        )
        minor = Array(
            self.minor,
            _INDEX_TYPES[self.index_types[1]],
            (self.batches, self.count),
            (self.batch_strides[1], 1),
        )
        rows, columns = (minor, major) if self.format == "Csc" else (major, minor)
        values = replace(minor, address=self.values, dtype=data_type(self.type))
        return SparseMatrix(_FORMATS[self.format][0], self.shape, rows, columns, values, self.base)


version_functions("cusparse", (12, 6, 3), 12603, "GetErrorName", "GetErrorString")
create_and_destroy(SparseHandle, "cusparseCreate", "cusparseDestroy", NOT_INITIALIZED)
getter_and_setter(SparseHandle, "stream", "cusparse{}Stream", NOT_INITIALIZED)
getter_and_setter(SparseHandle, "pointer_mode", "cusparse{}PointerMode", NOT_INITIALIZED, range(2))
create_and_destroy(LegacyDescriptor, "cusparseCreateMatDescr", "cusparseDestroyMatDescr", INVALID_VALUE)
for _field, _choices in (("Type", 4), ("IndexBase", 2), ("FillMode", 2), ("DiagType", 2)):
    getter_and_setter(LegacyDescriptor, _field, f"cusparse{{}}Mat{_field}", INVALID_VALUE, range(_choices))
for _kind, _name in ((DnMat, "DnVec"), (DnMat, "DnMat"), (SpMat, "SpMat")):
    destructor(_kind, f"cusparseDestroy{_name}", INVALID_VALUE)
    getter_and_setter(_kind, "values", f"cusparse{_name}{{}}Values", INVALID_VALUE)


@handles("cusparseCreate{,Const}DnVec")
def create_vector(thread: Thread, call: Call) -> None:
    require(call["size"] >= 0, INVALID_VALUE)
    create_handle(thread, call, DnMat(call["size"], 1, call["size"], call.word("values"), call["valueType"]))


@handles("cusparseCreate{,Const}DnMat")
def create_dense(thread: Thread, call: Call) -> None:
    rows, columns, leading, order = (call[name] for name in ("rows", "cols", "ld", "order"))
    require(min(rows, columns) >= 0 and order in (COLUMN_MAJOR, ROW_MAJOR), INVALID_VALUE)
    require(leading >= (rows if order == COLUMN_MAJOR else columns), INVALID_VALUE)
    create_handle(thread, call, DnMat(rows, columns, leading, call.word("values"), call["valueType"], order))


@handles("cusparseCreate{,Const}{Csr,Csc,Coo}")
def create_sparse(thread: Thread, call: Call) -> None:
    rows, columns, count = call["rows"], call["cols"], call["nnz"]
    major, minor, values, *types, base, dtype = call.arguments.words[4:]
    require(min(rows, columns, count) >= 0 and base in (0, 1), INVALID_VALUE)
    layout, index_types = call.function.name[-3:], (types[0], types[-1])
    matrix = SpMat(layout, (rows, columns), count, major, minor, values, index_types, base, dtype)
    create_handle(thread, call, matrix)


@handles("cusparse{Csr,Csc,Coo}SetPointers")
def set_pointers(thread: Thread, call: Call) -> None:
    matrix = thread.get(SpMat, first_word(call), INVALID_VALUE)
    matrix.major, matrix.minor, matrix.values = call.arguments.words[1:]


@handles("cusparse{Csr,Coo}SetStridedBatch")
def set_sparse_batch(thread: Thread, call: Call) -> None:
    matrix = thread.get(SpMat, first_word(call), INVALID_VALUE)
    require(call["batchCount"] > 0, INVALID_VALUE)
    matrix.batches, *strides = call.arguments.words[1:]
    matrix.batch_strides = strides[0], strides[-1]


@handles("cusparseDnMatSetStridedBatch")
def set_dense_batch(thread: Thread, call: Call) -> None:
    matrix = thread.get(DnMat, first_word(call), INVALID_VALUE)
    require(call["batchCount"] > 0, INVALID_VALUE)
    matrix.batches, matrix.batch_stride = call["batchCount"], call["batchStride"]


@handles("cusparseDnVecGet", "cusparseDnMatGet{,StridedBatch}")
def describe_dense(thread: Thread, call: Call) -> None:
    d = thread.get(DnMat, first_word(call), INVALID_VALUE)
    answers = {
        "cusparseDnVecGet": (d.rows, d.values, d.type),
        "cusparseDnMatGet": (d.rows, d.columns, d.leading, d.values, d.type, d.order),
    }
    answer(call, *answers.get(call.function.name, (d.batches, d.batch_stride)))


@handles("cusparseSpMatGet{Size,Format,IndexBase,StridedBatch}")
def describe_sparse(thread: Thread, call: Call) -> None:
    m = thread.get(SpMat, first_word(call), INVALID_VALUE)
    answers = {"Size": (*m.shape, m.count), "Format": (_FORMATS[m.format][1],), "IndexBase": (m.base,)}
    answer(call, *answers.get(call.function.name.removeprefix("cusparseSpMatGet"), (m.batches,)))


def _product(thread: Thread, call: Call, handle: SparseHandle) -> Routine:
    a = thread.get(SpMat, call.word("matA"), INVALID_VALUE).matrix()
    names = ("vecX", "vecY") if "vecX" in call else ("matB", "matC")
    known, c = (thread.get(DnMat, call.word(name), INVALID_VALUE).array() for name in names)
    b, op_a = operation(call, known, call.get("opB", 0)), call["opA"]
    require(op_a in range(3), INVALID_VALUE)
    require((c.shape[1], b.shape[1]) == a.shape[:: -1 if op_a else 1], INVALID_VALUE)
    require(b.shape[2] == c.shape[2] and a.values.shape[0] == b.shape[0] == c.shape[0], INVALID_VALUE)
    dtype = data_type(call["computeType"])
    alpha, beta = (scalar(thread, call, name, dtype, bool(handle.pointer_mode)) for name in ("alpha", "beta"))
    # Some algorithms add into the output with atomics, and so round to its type at each addition.
    precision = Precision(dtype, partial_sums=c.dtype)
    op_flags = (op_a != 0, op_a == 2)
    return partial(sparse_product, alpha=alpha, a=a, op_a=op_flags, b=b, beta=beta, c=c, precision=precision)


@handles("cusparseSp{MV,MM}{,_preprocess,_bufferSize}")
def product(thread: Thread, call: Call) -> None:
    handle = thread.get(SparseHandle, call.word("handle"), NOT_INITIALIZED)
    work = _product(thread, call, handle)
    if "bufferSize" not in call:
        submit(thread, call, handle.stream, (lambda space: None) if "_" in call.function.name else work)
    else:
        call.set("bufferSize", WORK_BYTES)
