"""Batch normalisation, alone or fused with an addition and a ReLU."""

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, CHANNELS_FIRST, Tensor, packed_strides
from zluda_trace.executor.libraries.cudnn.pointwise import ActivationSettings
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.bounded import Bounded
from zluda_trace.translate.mathlib.dnn.normalisation import Statistics, gradients, normalise
from zluda_trace.translate.mathlib.dnn.pointwise import is_positive, reduced_axes, relu, rsqrt
from zluda_trace.translate.mathlib.operands import Array

_PER_ACTIVATION = 0
_FLOAT, _DOUBLE = 0, 1
_ALONE, _WITH_ADDITION = 0, 2
_FORWARD, _BACKWARD = "bnScaleBiasMeanVarDesc", "dBnScaleBiasDesc"


def _parameter_shape(call: Call, data: tuple[int, ...]) -> tuple[int, ...]:
    require(call["mode"] in range(3), BAD_PARAM)
    return (1, data[1], *(size if call["mode"] == _PER_ACTIVATION else 1 for size in data[2:]))


def _parameters(request: Request, x: Array, described: str, *names: str) -> list[Array | None]:
    require(request.descriptor(Tensor, described).shape == _parameter_shape(request.call, x.shape), BAD_PARAM)
    return [request.optional(name, described) for name in names]


def _fusion(request: Request) -> int:
    fusion: int = request.call.get("bnOps", _ALONE)
    require(fusion in range(3), BAD_PARAM)
    if fusion and request.descriptor(ActivationSettings, "activationDesc").mode != "RELU":
        raise Unsupported("batch normalisation with an activation other than ReLU is not implemented")
    return fusion


@handles("cudnnDeriveBNTensorDescriptor")
def derive(thread: Thread, call: Call) -> None:
    derived, x = (thread.get(Tensor, call.word(name), BAD_PARAM) for name in ("derivedBnDesc", "xDesc"))
    require(x.shape, BAD_PARAM)
    derived.type, derived.shape = _DOUBLE if x.type == _DOUBLE else _FLOAT, _parameter_shape(call, x.shape)
    derived.strides = packed_strides(derived.shape, CHANNELS_FIRST)


@handles("cudnnGetBatchNormalization{ForwardTraining,Backward}ExWorkspaceSize", live_only=True)
@handles("cudnnGetBatchNormalizationTrainingExReserveSpaceSize", live_only=True)
def space_size(thread: Thread, call: Call) -> None:
    answer(call, 0)


@handles("cudnnBatchNormalizationForwardInference")
def infer(thread: Thread, call: Call) -> None:
    request, offset = Request(thread, call), call["epsilon"]
    x, y = request.alike("x", "y")
    given = _parameters(request, x, _FORWARD, "estimatedMean", "estimatedVariance", "bnScale", "bnBias")
    require(all(given) and offset >= 0, BAD_PARAM)

    def layer(x: Bounded, mean: Bounded, variance: Bounded, scale: Bounded, bias: Bounded) -> Bounded:
        return normalise(x, mean, rsqrt(variance + offset), scale, bias)

    request.submit(layer, [x, *given], [request.blend(y)])


@handles("cudnnBatchNormalizationForwardTraining{,Ex}")
def train(thread: Thread, call: Call) -> None:
    request, offset, factor = Request(thread, call), call["epsilon"], call["exponentialAverageFactor"]
    fusion, data = _fusion(request), "Data" * ("bnOps" in call)
    x, y, *z = request.alike(*(name + data for name in ("xyz" if fusion == _WITH_ADDITION else "xy")))
    given = _parameters(request, x, _FORWARD, "bnScale", "bnBias")
    running = _parameters(request, x, _FORWARD, "resultRunningMean", "resultRunningVariance")
    saved = _parameters(request, x, _FORWARD, "resultSaveMean", "resultSaveInvVariance")
    require(
        all(given) and all(running) == any(running) and all(saved) == any(saved) and offset >= 0, BAD_PARAM
    )

    def layer(
        x: Bounded, scale: Bounded, bias: Bounded, mean: Bounded | None, variance: Bounded | None, *z: Bounded
    ) -> list[Bounded | None]:
        found = Statistics.of(x, reduced_axes(x.shape, scale.shape))
        inverse = found.inverse_deviation(offset)
        y = sum(z, normalise(x, found.mean, inverse, scale, bias))
        return [
            relu(y) if fusion else y,
            *found.running(mean, variance, x.exact(factor)),
            found.mean,
            inverse,
        ]

    request.submit(layer, [x, *given, *running, *z], [request.blend(y), *running, *saved])


@handles("cudnnBatchNormalizationBackward{,Ex}")
def backward(thread: Thread, call: Call) -> None:
    request, offset = Request(thread, call), call["epsilon"]
    fusion, data, result = _fusion(request), *(("Data", "Data") if "bnOps" in call else ("", "Result"))
    x, dy, dx = request.alike(*(name + data for name in ("x", "dy", "dx")))
    y, dz = request.alike("yData", "dzData", "xData")[:2] if fusion == _WITH_ADDITION else (None, None)
    scale, bias = _parameters(request, x, _BACKWARD, f"bnScale{data}", "bnBiasData")
    saved = _parameters(request, x, _BACKWARD, "savedMean", "savedInvVariance")
    results = _parameters(request, x, _BACKWARD, f"dBnScale{result}", f"dBnBias{result}")
    require(scale and (bias or y or not fusion), BAD_PARAM)
    require(all(results) and all(saved) == any(saved) and offset >= 0, BAD_PARAM)

    def layer(
        x: Bounded,
        dy: Bounded,
        scale: Bounded,
        bias: Bounded | None,
        y: Bounded | None,
        *saved: Bounded | None,
    ) -> list[Bounded]:
        mean, inverse = saved
        if not (mean and inverse):
            found = Statistics.of(x, reduced_axes(x.shape, scale.shape))
            mean, inverse = found.mean, found.inverse_deviation(offset)
        if fusion:
            dy = dy * is_positive(y or normalise(x, mean, inverse, scale, bias))
        return [*gradients(x, dy, mean, inverse, scale), dy]

    blended = [request.blend(dx, "DataDiff"), *(r and request.blend(r, "ParamDiff") for r in results)]
    request.submit(layer, [x, dy, scale, bias if fusion else None, y, *saved], [*blended, dz])
