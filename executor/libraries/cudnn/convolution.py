"""The three passes of a convolution, its bias, and the choice of an algorithm."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Convolution,
    Tensor,
    element_type,
    shortened,
)
from zluda_trace.executor.libraries.cudnn.pointwise import ActivationSettings
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.libraries.on_device import convolving
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.bounded import Bounded, evaluate
from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass, Passes, Target, convolve, in_order
from zluda_trace.translate.mathlib.dnn.pointwise import reduced_axes, repeats_to
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.precision import Precision

DETERMINISTIC = 1
_DIRECT_ALGORITHM = 1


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


def _convolution(
    request: Request, which: Pass
) -> tuple[Callable[[Bounded, Bounded], Bounded], ConvolutionPass, list[Array]]:
    """The pass as a function and as a description, and then the input, the filters and the output."""
    described = request.descriptor(Convolution, "convDesc")
    x, w, y = (request.tensor(name) for name in which.names)
    require(described.output_shape(Tensor(shape=x.shape), Tensor(shape=w.shape)) == y.shape, BAD_PARAM)
    require(x.dtype == w.dtype, BAD_PARAM)
    precision = Precision(element_type(described.type), shortened(described.math, x.dtype), x.dtype)
    passes, transformed = (
        Passes(described.window, x.shape, w.shape, y.shape),
        request.call["algo"] in which.transforming,
    )
    function = partial(convolve, passes, which.target, precision=precision, transformed=transformed)
    return function, ConvolutionPass(passes, which.target, precision.accumulator), [x, w, y]


@handles(f"cudnnConvolution{_ANY_PASS}")
def convolution(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    function, job, tensors = _convolution(request, _pass(call))
    *operands, result = in_order(job.target, *tensors)
    blend = request.blend(result)
    reference = partial(evaluate, layer=function, inputs=operands, outputs=[blend])
    request.submit_routine(convolving(reference, job, tensors, blend.alpha, blend.beta))


@handles("cudnnConvolutionBiasActivationForward")
def convolution_bias_activation(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    function, _, (x, w, y) = _convolution(request, _PASSES["Forward"])
    z, bias = request.tensor("z"), request.tensor("bias")
    require(z.shape == y.shape and repeats_to(bias.shape, y.shape), BAD_PARAM)
    activate = request.descriptor(ActivationSettings, "activationDesc").activation().forward

    def fused(x: Bounded, w: Bounded, z: Bounded, bias: Bounded, alpha1: Bounded, alpha2: Bounded) -> Bounded:
        total = function(x, w).rounded(y.dtype) * alpha1 + bias
        return activate(total + z * alpha2 if alpha2.values else total)

    request.submit(fused, [x, w, z, bias, *(request.factor(f"alpha{n}", y) for n in (1, 2))], [y])


@handles("cudnnConvolutionBackwardBias")
def backward_bias(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    dy, db = request.tensor("dy"), request.tensor("db")
    require(db.shape == (1, dy.shape[1], *(1 for _ in dy.shape[2:])), BAD_PARAM)
    request.submit(partial(Bounded.sum, axes=reduced_axes(dy.shape, db.shape)), [dy], [request.blend(db)])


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
