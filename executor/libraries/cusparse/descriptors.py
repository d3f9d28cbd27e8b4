"""cuSPARSE's handle, and the descriptors of its dense and sparse matrices."""

from dataclasses import dataclass, replace
from math import prod

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import (
    LibraryHandle,
    answer,
    create_and_destroy,
    create_handle,
    data_type,
    destructor,
    first_word,
    getter_and_setter,
    version_functions,
)
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import I32, I64
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.sparse.matrix import Layout, SparseMatrix

NOT_INITIALIZED, INVALID_VALUE, MATRIX_TYPE_NOT_SUPPORTED, ZERO_PIVOT, NOT_SUPPORTED = 1, 3, 8, 9, 10
COLUMN_MAJOR, ROW_MAJOR = 1, 2

_INDEX_TYPES = {2: I32, 3: I64}
_FORMATS: dict[str, tuple[Layout, int]] = {
    "Csr": ("csr", 1),
    "Csc": ("csc", 2),
    "Coo": ("coo", 3),
    "Bsr": ("csr", 6),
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
    """In blocks, as `count` is."""
    count: int
    major: int
    """The offsets; in COO, the rows."""
    minor: int
    values: int
    index_types: tuple[int, int]
    base: int
    type: int
    batches: int = 1
    batch_strides: tuple[int, int, int] = (0, 0, 0)

    block: tuple[int, int] = (1, 1)
    block_order: int = ROW_MAJOR
    upper: bool = False
    unit: bool = False

    def matrix(self) -> SparseMatrix:
        if not set(self.index_types) <= set(_INDEX_TYPES):
            raise Unsupported("16-bit sparse indices are not implemented")
        length = self.count if self.format == "Coo" else self.shape[self.format == "Csc"] + 1
        dtypes = (*(_INDEX_TYPES[code] for code in self.index_types), data_type(self.type))
        addresses, lengths = (
            (self.major, self.minor, self.values),
            (length, self.count, self.count * prod(self.block)),
        )
        major, minor, values = (
            Array(address, dtype, (self.batches, count), (stride, 1))
            for address, dtype, count, stride in zip(
                addresses, dtypes, lengths, self.batch_strides, strict=True
            )
        )
        rows, columns = (minor, major) if self.format == "Csc" else (major, minor)
        matrix = SparseMatrix(
            _FORMATS[self.format][0], self.shape, rows, columns, values, self.base, self.block
        )
        return replace(matrix, block_order="C" if self.block_order == ROW_MAJOR else "F")


version_functions("cusparse", "GetErrorName", "GetErrorString")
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


@handles("cusparseCreate{,Const}Bsr")
def create_blocks(thread: Thread, call: Call) -> None:
    rows, columns, count, down, across, major, minor, values, one, other, base, dtype, order = call.values()[
        1:
    ]
    require(min(rows, columns, count) >= 0 and min(down, across) > 0, INVALID_VALUE)
    require(base in (0, 1) and order in (COLUMN_MAJOR, ROW_MAJOR), INVALID_VALUE)
    matrix = SpMat("Bsr", (rows, columns), count, major, minor, values, (one, other), base, dtype)
    create_handle(thread, call, replace(matrix, block=(down, across), block_order=order))


@handles("cusparse{Csr,Csc,Coo}SetPointers")
def set_pointers(thread: Thread, call: Call) -> None:
    matrix = thread.get(SpMat, first_word(call), INVALID_VALUE)
    matrix.major, matrix.minor, matrix.values = call.arguments.words[1:]


@handles("cusparse{Csr,Coo,Bsr}SetStridedBatch")
def set_sparse_batch(thread: Thread, call: Call) -> None:
    matrix = thread.get(SpMat, first_word(call), INVALID_VALUE)
    require(call["batchCount"] > 0, INVALID_VALUE)
    matrix.batches, *strides = call.arguments.words[1:]
    matrix.batch_strides = strides[0], strides[len(strides) // 2], strides[-1]


@handles("cusparseDnMatSetStridedBatch")
def set_dense_batch(thread: Thread, call: Call) -> None:
    matrix = thread.get(DnMat, first_word(call), INVALID_VALUE)
    require(call["batchCount"] > 0, INVALID_VALUE)
    matrix.batches, matrix.batch_stride = call["batchCount"], call["batchStride"]


@handles("cusparse{,Const}Dn{Vec,Mat}Get", "cusparseDnMatGetStridedBatch")
def describe_dense(thread: Thread, call: Call) -> None:
    d = thread.get(DnMat, first_word(call), INVALID_VALUE)
    answers = {
        "cusparseDnVecGet": (d.rows, d.values, d.type),
        "cusparseDnMatGet": (d.rows, d.columns, d.leading, d.values, d.type, d.order),
    }
    answer(call, *answers.get(call.function.name.replace("Const", ""), (d.batches, d.batch_stride)))


@handles("cusparse{,Const}{Csr,Csc,Coo}Get")
def describe_arrays(thread: Thread, call: Call) -> None:
    m = thread.get(SpMat, first_word(call), INVALID_VALUE)
    require(m.format in call.function.name, INVALID_VALUE)
    types = m.index_types[: 1 if m.format == "Coo" else 2]
    answer(call, *m.shape, m.count, m.major, m.minor, m.values, *types, m.base, m.type)


@handles("cusparseSpMatGet{Size,Format,IndexBase,StridedBatch}")
def describe_sparse(thread: Thread, call: Call) -> None:
    m = thread.get(SpMat, first_word(call), INVALID_VALUE)
    if "nnz" in call and call.word("nnz"):  # A replay may not have run the call that counted them.
        m.count = thread.choose(call, "nnz", m.count * prod(m.block)) // prod(m.block)
    size = (m.shape[0] * m.block[0], m.shape[1] * m.block[1], m.count * prod(m.block))
    answers = {"Size": size, "Format": (_FORMATS[m.format][1],), "IndexBase": (m.base,)}
    answer(call, *answers.get(call.function.name.removeprefix("cusparseSpMatGet"), (m.batches,)))


@handles("cusparseSpMat{Set,Get}Attribute")
def attribute(thread: Thread, call: Call) -> None:
    matrix = thread.get(SpMat, first_word(call), INVALID_VALUE)
    require(call["attribute"] in (0, 1) and call.word("data") and call["dataSize"] == 4, INVALID_VALUE)
    field = ("upper", "unit")[call["attribute"]]
    if "Get" in call.function.name:
        return call.set("data", getattr(matrix, field).to_bytes(4, "little"))
    value = int.from_bytes(call.arguments.inputs.get("data", b""), "little")
    require(value in (0, 1), INVALID_VALUE)
    return setattr(matrix, field, bool(value))
