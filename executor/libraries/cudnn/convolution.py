"""The three passes of a convolution, its bias, and the choice of an algorithm."""

from functools import partial
from typing import Any, NamedTuple

from zluda_trace.executor.libraries.common import answer, scalar
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Convolution,
    CudnnHandle,
    Tensor,
    element_type,
)
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.convolution import Target, add_tensor, bias_gradient, convolve
from zluda_trace.translate.mathlib.dtypes import F32, DType, working
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.precision import Precision

ALLOW_CONVERSION, FMA_MATH = 2, 3
DETERMINISTIC = 1
_DIRECT_ALGORITHM = 1
_TRANSFORM_SLACK = 8
"""FFT and Winograd algorithms round transformed operands, which are larger than the operands themselves."""


class Pass(NamedTuple):
    target: Target
    names: tuple[str, str, str]
    """The parameters that hold the input, the filters and the output, or their gradients."""
    algorithms: int
    transforming: tuple[int, ...]


_PASSES = {
    "Forward": Pass("output", ("x", "w", "y"), 8, (4, 5, 6, 7)),
    "BackwardData": Pass("input", ("dx", "w", "dy"), 6, (2, 3, 4, 5)),
    "BackwardFilter": Pass("filter", ("x", "dw", "dy"), 7, (2, 4, 5, 6)),
}
_ANY_PASS = "{" + ",".join(_PASSES) + "}"


def _pass(call: Call) -> Pass:
    return next(found for name, found in _PASSES.items() if name in call.function.name)


def _tensor(thread: Thread, call: Call, name: str) -> Array:
    require(call.word(name), BAD_PARAM)
    return thread.get(Tensor, call.word(f"{name.lower()}Desc"), BAD_PARAM).array(call.word(name))


def _factors(thread: Thread, call: Call, dtype: DType) -> dict[str, Any]:
    return {name: scalar(thread, call, name, working(dtype)) for name in ("alpha", "beta")}


def _stream(thread: Thread, call: Call) -> int:
    return thread.get(CudnnHandle, call.word("handle"), BAD_PARAM).stream


@handles(f"cudnnConvolution{_ANY_PASS}")
def convolution(thread: Thread, call: Call) -> None:
    which, described = _pass(call), thread.get(Convolution, call.word("convDesc"), BAD_PARAM)
    x, w, y = (_tensor(thread, call, name) for name in which.names)
    require(described.output_shape(Tensor(shape=x.shape), Tensor(shape=w.shape)) == y.shape, BAD_PARAM)
    require(x.dtype == w.dtype, BAD_PARAM)
    shortened = (
        {FMA_MATH: None, ALLOW_CONVERSION: "f16"}.get(described.math, "tf32") if x.dtype == F32 else None
    )
    transformed = call["algo"] in which.transforming
    slack = _TRANSFORM_SLACK if transformed else 1
    precision = Precision(element_type(described.type), shortened, x.dtype, slack)
    factors = _factors(thread, call, x.dtype)
    work = partial(convolve, target=which.target, window=described.window, x=x, w=w, y=y, precision=precision)
    submit(thread, call, _stream(thread, call), partial(work, transformed=transformed, **factors))


@handles("cudnnConvolutionBackwardBias")
def backward_bias(thread: Thread, call: Call) -> None:
    dy, db = _tensor(thread, call, "dy"), _tensor(thread, call, "db")
    require(db.shape == (1, dy.shape[1], *(1 for _ in dy.shape[2:])), BAD_PARAM)
    work = partial(bias_gradient, dy=dy, db=db, **_factors(thread, call, dy.dtype))
    submit(thread, call, _stream(thread, call), work)


@handles("cudnnAddTensor")
def add(thread: Thread, call: Call) -> None:
    a, c = _tensor(thread, call, "A"), _tensor(thread, call, "C")
    require(len(a.shape) == len(c.shape), BAD_PARAM)
    require(all(size in (1, whole) for size, whole in zip(a.shape, c.shape, strict=True)), BAD_PARAM)
    submit(
        thread, call, _stream(thread, call), partial(add_tensor, a=a, c=c, **_factors(thread, call, c.dtype))
    )


@handles(f"cudnnGetConvolution{_ANY_PASS}AlgorithmMaxCount", live_only=True)
def algorithm_count(thread: Thread, call: Call) -> None:
    answer(call, _pass(call).algorithms)


@handles(f"cudnn{{Get,Find}}Convolution{_ANY_PASS}Algorithm", live_only=True)
@handles(f"cudnnFindConvolution{_ANY_PASS}AlgorithmEx", live_only=True)
def choose_algorithm(thread: Thread, call: Call) -> None:
    math = thread.get(Convolution, call.word("convDesc"), BAD_PARAM).math
    require(call["requestedAlgoCount"] > 0, BAD_PARAM)
    call.set("perfResults", [{"algo": _DIRECT_ALGORITHM, "determinism": DETERMINISTIC, "mathType": math}])
    call.set("returnedAlgoCount", 1)


@handles(f"cudnnGetConvolution{_ANY_PASS}WorkspaceSize", live_only=True)
def workspace_size(thread: Thread, call: Call) -> None:
    answer(call, 0)
