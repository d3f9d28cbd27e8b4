"""The descriptors and queries of recurrent networks that cuDNN 8 has, and cuDNN 9 removed."""

from zluda_trace.executor.libraries.common import WORK_BYTES, answer, destructor
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, Filter, Tensor, element_type, packed
from zluda_trace.executor.libraries.cudnn.recurrent_descriptors import (
    NetworkSettings,
    network_of,
    weights_asked_for,
)
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.recurrent import Network
from zluda_trace.translate.mathlib.dnn.recurrent_passes import PackedSequences, Reserve

_NEWER_NAMES = {"direction": "dirMode", "mType": "mathType", "recProjSize": "projSize"}
_DEFAULTS = {"biasMode": 2, "mathType": 0}
_SETTINGS = (
    "cudnn{}RNN{{Descriptor_v6,MatrixMathType,BiasMode,PaddingMode,ProjectionLayers}}",
    "cudnnRNN{}Clip",
)


def _settings(request: Request) -> tuple[NetworkSettings, dict[str, str]]:
    """The descriptor, and its key for each parameter that follows it."""
    names = list(request.call.function.param)
    keys = {name: _NEWER_NAMES.get(name, name) for name in names[names.index("rnnDesc") + 1 :]}
    return request.descriptor(NetworkSettings, "rnnDesc"), keys


@handles(*(pattern.format("Set") for pattern in _SETTINGS))
def set_settings(thread: Thread, call: Call) -> None:
    how, keys = _settings(Request(thread, call))
    projection = {"projSize": call["hiddenSize"]} if "hiddenSize" in call else {}
    how.values = _DEFAULTS | how.values | projection | {key: call[name] for name, key in keys.items()}


@handles(*(pattern.format("Get") for pattern in _SETTINGS))
def get_settings(thread: Thread, call: Call) -> None:
    how, keys = _settings(Request(thread, call))
    answer(call, *((_DEFAULTS | how.values).get(key, 0) for key in keys.values()))


class PersistentPlan:
    """Every algorithm is the same one here."""


destructor(PersistentPlan, "cudnnDestroyPersistentRNNPlan", BAD_PARAM)


@handles("cudnnCreatePersistentRNNPlan")
def create_plan(thread: Thread, call: Call) -> None:
    Request(thread, call).address("plan")
    thread.create(call, "plan", PersistentPlan())


@handles("cudnnSetPersistentRNNPlan")
def set_plan(thread: Thread, call: Call) -> None:
    Request(thread, call).descriptor(PersistentPlan, "plan")


def sequences_by_step(request: Request, name: str) -> PackedSequences:
    """From a tensor descriptor for each step, whose batch holds the sequences that have not ended."""
    thread, described = request.thread, request.call[name] or ()
    require(request.call["seqLength"] > 0, BAD_PARAM)
    if len(described) < request.call["seqLength"]:
        raise thread.missing(BAD_PARAM, name)
    steps = [thread.get(Tensor, handle, BAD_PARAM).array(0) for handle in described]
    first, batches = steps[0], [step.shape[0] for step in steps]
    require(batches == sorted(batches, reverse=True), BAD_PARAM)
    require(all(step.dtype == first.dtype and step.shape[1] == first.shape[1] for step in steps), BAD_PARAM)
    require(all(step.size * step.dtype.itemsize == step.span()[1] for step in steps), BAD_PARAM)
    lengths = tuple(sum(item < batch for batch in batches) for item in range(batches[0]))
    return PackedSequences(packed(0, first.dtype, (len(steps), *first.shape[:2])), lengths)


def _network_for_step(request: Request) -> Network:
    x = request.descriptor(Tensor, "xDesc").array(0)
    return network_of(request, packed(0, x.dtype, x.shape[:2]))


@handles("cudnnGetRNNParamsSize", live_only=True)
def weight_size(thread: Thread, call: Call) -> None:
    size = _network_for_step(Request(thread, call)).size * element_type(call["dataType"]).itemsize
    call.set("sizeInBytes", size)


@handles("cudnnGetRNN{Workspace,TrainingReserve}Size", live_only=True)
def space_size(thread: Thread, call: Call) -> None:
    x = sequences_by_step(request := Request(thread, call), "xDesc").array
    reserve = Reserve.at(0, network_of(request, x), x.shape)
    answer(call, reserve.size if "Reserve" in call.function.name else WORK_BYTES)


@handles("cudnnGetRNNLinLayer{Matrix,Bias}Params")
def find_weights(thread: Thread, call: Call) -> None:
    request, bias = Request(thread, call), "linLayerBias" in call
    address, shape = weights_asked_for(call, _network_for_step(request), call.word("w"), bias)
    described = request.descriptor(Filter, "linLayerBiasDesc" if bias else "linLayerMatDesc")
    described.set_packed(request.descriptor(Tensor, "xDesc").type, shape)
    answer(call, address)
