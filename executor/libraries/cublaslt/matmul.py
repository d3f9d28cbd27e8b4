"""The product, the choice of an algorithm for it, and the transform."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import data_type, operation, scalar
from zluda_trace.executor.libraries.cublas.gemm import COMPUTE_TYPES
from zluda_trace.executor.libraries.cublas.request import (
    INVALID_VALUE,
    NOT_INITIALIZED,
    NOT_SUPPORTED,
    LtHandle,
)
from zluda_trace.executor.libraries.cublaslt.descriptors import (
    MatmulDesc,
    MatrixLayout,
    MatrixTransformDesc,
)
from zluda_trace.executor.libraries.on_device import multiplying
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import BF16, E4M3, E5M2, F16, F32, I8, U8, DType
from zluda_trace.translate.mathlib.fused import Activation, FusedProduct, fused_product
from zluda_trace.translate.mathlib.matrices import geam
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, PointerBatch
from zluda_trace.translate.mathlib.precision import Precision

RELU, BIAS, DRELU, BGRAD, GELU, DGELU, AUX, BGRADA, BGRADB = (2 << bit for bit in range(9))
"""The bits of an epilogue."""
HOST, DEVICE, DEVICE_VECTORS, ALPHA_VECTOR_ALONE, ALPHA_VECTOR = range(5)
"""The pointer modes."""

_ACTIVATIONS: dict[int, Activation] = {RELU: "relu", DRELU: "drelu", GELU: "gelu", DGELU: "dgelu"}
_GRADIENTS: dict[int, Literal["a", "b", "d"]] = {BGRADA: "a", BGRADB: "b", BGRAD: "d"}
_FULL = 2
_PLAIN_ONLY = {
    **dict.fromkeys((f"{name}_SCALE_MODE" for name in MatmulDesc.scaled), 0),
    **dict.fromkeys(("D_OUT_SCALE_POINTER", "EPILOGUE_AUX_SCALE_POINTER", "EPILOGUE_AUX_AMAX_POINTER"), 0),
    "FILL_MODE": _FULL,
    "TRANSC": 0,
}


def _matrix(thread: Thread, call: Call, name: str, trans: int = 0) -> Operand:
    layout = thread.get(MatrixLayout, call.word(f"{name}desc"), INVALID_VALUE)
    if layout["ORDER"] not in (0, 1) or layout["PLANE_OFFSET"]:
        raise Unsupported("tiled and planar matrix layouts are not implemented")
    shape, count = (layout["ROWS"], layout["COLS"]), layout["BATCH_COUNT"]
    require(layout["LD"] >= shape[layout["ORDER"]] and count >= 0, INVALID_VALUE)
    strides = (layout["LD"], 1) if layout["ORDER"] else (1, layout["LD"])
    member, address = Array(0, data_type(layout["TYPE"]), shape, strides), call.get(name, 0)
    if layout["BATCH_MODE"]:
        return operation(call, PointerBatch(address, count, member), trans)
    stored = replace(member, address=address).batched(count, layout["STRIDED_BATCH_OFFSET"])
    return operation(call, stored, trans)


def _operands(
    thread: Thread, call: Call, descriptor: MatmulDesc
) -> tuple[Operand, Operand, Operand, Operand]:
    thread.get(LtHandle, call.word("lightHandle"), NOT_INITIALIZED)
    for attribute, usual in _PLAIN_ONLY.items():
        if descriptor[attribute] != usual:
            raise Unsupported(f"{descriptor.prefix}_{attribute} is not implemented")
    a, b = (_matrix(thread, call, name, descriptor[f"TRANS{name}"]) for name in "AB")
    c, d = (_matrix(thread, call, name) for name in "CD")
    require(
        a.shape[2] == b.shape[1] and c.shape[1:] == d.shape[1:] == (a.shape[1], b.shape[2]), INVALID_VALUE
    )
    require({a.shape[0], b.shape[0], c.shape[0]} <= {1, d.shape[0]}, INVALID_VALUE)
    require(descriptor["COMPUTE_TYPE"] in COMPUTE_TYPES, NOT_SUPPORTED)
    return a, b, c, d


def _precision(descriptor: MatmulDesc, a: DType, d: DType) -> Precision:
    precision = replace(COMPUTE_TYPES[descriptor["COMPUTE_TYPE"]], partial_sums=d)
    if a in (E4M3, E5M2):
        # The 8-bit tensor cores keep about 14 bits of a sum, and move it to single precision now and then.
        narrowest = BF16 if d == BF16 else F16
        return Precision(F16 if descriptor["FAST_ACCUM"] else F32, partial_sums=narrowest)
    if data_type(descriptor["SCALE_TYPE"]) == F32 and a == I8:
        return Precision(F32)
    return precision


def _column(address: int, dtype: DType, batches: int, length: int, stride: int) -> Array:
    require(address, INVALID_VALUE)
    return Array.vector(address, dtype, length).batched(batches, stride)


def _factors(thread: Thread, call: Call, descriptor: MatmulDesc, d: Operand) -> tuple[Operand, Operand]:
    mode, dtype = descriptor["POINTER_MODE"], data_type(descriptor["SCALE_TYPE"])
    require(mode in range(5), INVALID_VALUE)
    if mode in (HOST, DEVICE):
        return scalar(thread, call, "alpha", dtype, bool(mode)), scalar(
            thread, call, "beta", dtype, bool(mode)
        )
    alpha = _column(
        call.word("alpha"), dtype, d.shape[0], d.shape[1], descriptor["ALPHA_VECTOR_BATCH_STRIDE"]
    )
    if mode == DEVICE_VECTORS:
        return alpha, _column(call.word("beta"), dtype, 1, d.shape[1], 0)
    return alpha, HostValue(dtype) if mode == ALPHA_VECTOR_ALONE else scalar(thread, call, "beta", dtype)


def _epilogue(descriptor: MatmulDesc, job: FusedProduct) -> FusedProduct:
    bits, (batches, m, n) = descriptor["EPILOGUE"], job.d.shape
    if not 0 < bits < 2 * BGRADB:
        raise Unsupported(f"the epilogue {bits} is not implemented")

    def typed(attribute: str, usual: DType) -> DType:
        return usual if descriptor[attribute] == -1 else data_type(descriptor[attribute])

    def first(table: Mapping[int, object]) -> int:
        return next((bit for bit in table if bits & bit), 0)

    usual = job.d.dtype
    if job.a.dtype in (E4M3, E5M2) and usual != F16:
        usual = F16 if job.c.dtype == F16 else BF16
    elif usual == I8:
        usual = data_type(descriptor["SCALE_TYPE"])
    if bits & BIAS or first(_GRADIENTS):
        address, stride = descriptor["BIAS_POINTER"], descriptor["BIAS_BATCH_STRIDE"]
        column = _column(address, typed("BIAS_DATA_TYPE", usual), batches, n if bits & BGRADB else m, stride)
        if bits & BIAS:
            job = replace(job, bias=column)
        else:
            job = replace(job, gradient=column, gradient_of=_GRADIENTS[first(_GRADIENTS)])
    if bits & AUX:
        require(address := descriptor["EPILOGUE_AUX_POINTER"], INVALID_VALUE)
        leading, stride = descriptor["EPILOGUE_AUX_LD"], descriptor["EPILOGUE_AUX_BATCH_STRIDE"]
        require(leading >= m, INVALID_VALUE)
        if bits & (RELU | DRELU):
            saved = Array.matrix(address, U8, -(-m // 8), n, leading // 8).batched(batches, stride // 8)
        else:
            dtype = typed("EPILOGUE_AUX_DATA_TYPE", usual)
            saved = Array.matrix(address, dtype, m, n, leading).batched(batches, stride)
        job = replace(job, auxiliary=saved)
    require(bits & AUX or not bits & (DRELU | DGELU), INVALID_VALUE)
    return replace(job, activation=_ACTIVATIONS.get(first(_ACTIVATIONS)))


@handles("cublasLtMatmul")
def matmul(thread: Thread, call: Call) -> None:
    descriptor = thread.get(MatmulDesc, call.word("computeDesc"), INVALID_VALUE)
    a, b, c, d = _operands(thread, call, descriptor)
    alpha, beta = _factors(thread, call, descriptor, d)

    def numbers(*attributes: str) -> list[Operand]:
        return [Array(address, F32) for name in attributes if (address := descriptor[f"{name}_POINTER"])]

    alphas, betas = [alpha, *numbers("A_SCALE", "B_SCALE")], [beta, *numbers("C_SCALE")]
    job = FusedProduct(alphas, a, b, betas, c, d, _precision(descriptor, a.dtype, d.dtype))
    job = replace(job, d_maximum=next(iter(numbers("AMAX_D")), None))
    if d.dtype in (E4M3, E5M2):
        job = replace(job, d_scale=next(iter(numbers("D_SCALE")), None))
    job = _epilogue(descriptor, job)
    submit(thread, call, call["stream"], multiplying(partial(fused_product, job=job), [job]), repeatable=True)


@handles("cublasLtMatmulAlgo{GetHeuristic,Check}", live_only=True)
def heuristic(thread: Thread, call: Call) -> None:
    """We have one algorithm, and it needs no workspace."""
    _operands(thread, call, thread.get(MatmulDesc, call.word("operationDesc"), INVALID_VALUE))
    if "result" in call:
        return call.set("result", {"wavesCount": 1.0})
    require(call["requestedAlgoCount"] > 0, INVALID_VALUE)
    call.set("heuristicResultsArray", [{"wavesCount": 1.0}])
    return call.set("returnAlgoCount", 1)


@handles("cublasLtMatrixTransform")
def transform(thread: Thread, call: Call) -> None:
    thread.get(LtHandle, call.word("lightHandle"), NOT_INITIALIZED)
    descriptor = thread.get(MatrixTransformDesc, call.word("transformDesc"), INVALID_VALUE)
    dtype, mode, c = (
        data_type(descriptor["SCALE_TYPE"]),
        descriptor["POINTER_MODE"],
        _matrix(thread, call, "C"),
    )
    if mode not in (HOST, DEVICE):
        raise Unsupported("a transform with a vector of factors is not implemented")
    terms: list[Operand] = []
    for factor, name in (("alpha", "A"), ("beta", "B")):
        if call.word(factor) and call.word(f"{name}desc"):
            matrix = _matrix(thread, call, name, descriptor[f"TRANS{name}"])
            require(matrix.shape == c.shape, INVALID_VALUE)
            terms += [scalar(thread, call, factor, dtype, bool(mode)), matrix]
        else:
            terms += [HostValue(dtype), c]
    submit(
        thread,
        call,
        call["stream"],
        partial(geam, alpha=terms[0], a=terms[1], beta=terms[2], b=terms[3], c=c),
    )
