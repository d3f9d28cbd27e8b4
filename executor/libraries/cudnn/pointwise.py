"""Activations, softmax, and the arithmetic of whole tensors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import answer, scalar
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Settings,
    Tensor,
    enum_name,
    packed,
    settings_functions,
)
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn import pointwise
from zluda_trace.translate.mathlib.dnn.bounded import Blend, Bounded, Function, where
from zluda_trace.translate.mathlib.dnn.pointwise import Activation, reduced_axes, repeats_to
from zluda_trace.translate.mathlib.dtypes import I32, working
from zluda_trace.translate.mathlib.operands import HostValue

_LOG_SOFTMAX, _OVER_CHANNELS = 2, 1
_IDENTITY = pointwise.UNARY["IDENTITY"]


class ActivationSettings(Settings):
    @property
    def mode(self) -> str:
        return enum_name("cudnnActivationMode_t", self["mode"], "CUDNN_ACTIVATION_")

    def activation(self) -> Activation:
        activations = pointwise.PLAIN_ACTIVATIONS | {
            "RELU": pointwise.clipped_relu(),
            "CLIPPED_RELU": pointwise.clipped_relu(upper=self["coef"]),
            "ELU": pointwise.elu(self["coef"]),
            "SWISH": pointwise.swish(self.values.get("swish_beta", 1)),
            "IDENTITY": Activation(_IDENTITY, lambda x: x.exact(1)),
        }
        return activations[self.mode]


class OpTensorSettings(Settings):
    pass


class ReduceSettings(Settings):
    @property
    def operator(self) -> str:
        return enum_name("cudnnReduceTensorOp_t", self["reduceTensorOp"], "CUDNN_REDUCE_TENSOR_")

    @property
    def gives_indices(self) -> bool:
        if self["reduceTensorIndices"] and self["reduceTensorIndicesType"]:
            raise Unsupported("a reduction's indices are implemented only in 32 bits")
        return bool(self["reduceTensorIndices"]) and self.operator in ("MIN", "MAX", "AMAX")


settings_functions(
    ActivationSettings,
    "Activation",
    *(f"cudnn{verb}ActivationDescriptor{{,SwishBeta}}" for verb in ("Set", "Get")),
)
settings_functions(OpTensorSettings, "OpTensor", "cudnnSetOpTensorDescriptor", "cudnnGetOpTensorDescriptor")
settings_functions(
    ReduceSettings, "ReduceTensor", "cudnnSetReduceTensorDescriptor", "cudnnGetReduceTensorDescriptor"
)


@handles("cudnnActivationForward")
def activate(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    x, y = request.alike("x", "y")
    how = request.descriptor(ActivationSettings, "activationDesc")
    forward = how.activation().forward
    if how.mode.endswith("RELU") and not how["reluNanOpt"]:
        request.submit(lambda x: forward(pointwise.BINARY["MAX"](x, x.exact(0))), [x], [request.blend(y)])
    else:
        request.submit(forward, [x], [request.blend(y)])


@handles("cudnnActivationBackward")
def activation_gradient(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    x, y, dy, dx = request.alike("x", "y", "dy", "dx")
    how = request.descriptor(ActivationSettings, "activationDesc")
    from_output: dict[str, Callable[[Bounded], Bounded]] = {
        "SIGMOID": lambda y: y * (1 - y),
        "TANH": lambda y: 1 - y * y,
        "ELU": lambda y: where(y.values <= 0, y + how["coef"], 1),
    }
    slope, at = (from_output[how.mode], y) if how.mode in from_output else (how.activation().slope, x)
    request.submit(lambda at, dy: dy * slope(at), [at, dy], [request.blend(dx)])


@handles("cudnnSoftmax{Forward,Backward}")
def softmax(thread: Thread, call: Call) -> None:
    request, logarithmic = Request(thread, call), call["algo"] == _LOG_SOFTMAX
    require(call["algo"] in range(3) and call["mode"] in range(2), BAD_PARAM)
    layer: Callable[..., Bounded]
    if "dx" in call:
        layer = pointwise.log_softmax_backward if logarithmic else pointwise.softmax_backward
    else:
        layer = pointwise.log_softmax if logarithmic else pointwise.softmax
    *inputs, result = request.alike(*(("y", "dy", "dx") if "dx" in call else ("x", "y")))
    axes = (1,) if call["mode"] == _OVER_CHANNELS else tuple(range(1, len(result.shape)))
    request.submit(partial(layer, axes=axes), inputs, [request.blend(result)])


@handles("cudnnAddTensor")
def add(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    a, c = request.tensor("A"), request.tensor("C")
    require(repeats_to(a.shape, c.shape), BAD_PARAM)
    request.submit(_IDENTITY, [a], [request.blend(c)])


@handles("cudnnTransformTensor")
def transform(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    x, y = request.alike("x", "y")
    request.submit(_IDENTITY, [x], [request.blend(y)])


@handles("cudnnSetTensor")
def fill(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    y = request.tensor("y")
    request.submit(_IDENTITY, [scalar(thread, call, "valuePtr", y.dtype)], [y])


@handles("cudnnScaleTensor")
def scale(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    y = request.tensor("y")
    request.submit(pointwise.BINARY["MUL"], [y, request.factor("alpha", y)], [y])


@handles("cudnnOpTensor")
def op_tensor(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    how = request.descriptor(OpTensorSettings, "opTensorDesc")
    name = enum_name("cudnnOpTensorOp_t", how["opTensorOp"], "CUDNN_OP_TENSOR_")
    a, c = request.alike("A", "C")
    result = Blend(c, HostValue.of(1, working(c.dtype)), request.factor("beta", c))
    if name in ("SQRT", "NOT"):
        unary = pointwise.root if name == "SQRT" else lambda a: 1 - a
        return request.submit(lambda a, alpha: unary(a * alpha), [a, request.factor("alpha1", c)], [result])
    b = request.tensor("B")
    require(repeats_to(b.shape, c.shape), BAD_PARAM)
    keeping_nans = (
        {"MIN": Function(np.minimum, 0), "MAX": Function(np.maximum, 0)} if how["opTensorNanOpt"] else {}
    )
    binary, factors = (
        keeping_nans.get(name, pointwise.BINARY[name]),
        (request.factor(f"alpha{n}", c) for n in (1, 2)),
    )
    return request.submit(lambda a, b, one, other: binary(a * one, b * other), [a, b, *factors], [result])


@handles("cudnnReduceTensor")
def reduce_tensor(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    how, a, c = (
        request.descriptor(ReduceSettings, "reduceTensorDesc"),
        request.tensor("A"),
        request.tensor("C"),
    )
    name = how.operator
    require(repeats_to(c.shape, a.shape), BAD_PARAM)
    axes, places = reduced_axes(a.shape, c.shape), None
    if how.gives_indices:
        require(call["indicesSizeInBytes"] >= c.size * I32.itemsize, BAD_PARAM)
        places = packed(request.address("indices"), I32, c.shape)

    def layer(a: Bounded) -> list[Bounded | None]:
        return [pointwise.REDUCTIONS[name](a, axes), pointwise.chosen(a, axes, name) if places else None]

    request.submit(layer, [a], [request.blend(c), places])


@handles("cudnnGetReductionWorkspaceSize", live_only=True)
def workspace_size(thread: Thread, call: Call) -> None:
    answer(call, 0)


@handles("cudnnGetReductionIndicesSize", live_only=True)
def indices_size(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    wanted = request.descriptor(ReduceSettings, "reduceTensorDesc").gives_indices
    answer(call, request.descriptor(Tensor, "cDesc").array(0).size * I32.itemsize * wanted)
