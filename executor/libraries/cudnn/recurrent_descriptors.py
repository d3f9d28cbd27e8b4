"""The descriptors of a recurrent network and of its sequences, and where its weights lie."""

from dataclasses import dataclass, replace

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import WORK_BYTES, answer, first_word, scalar
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Settings,
    Tensor,
    descriptor_functions,
    element_type,
    packed,
    settings_functions,
    shortened,
)
from zluda_trace.executor.libraries.cudnn.dropout import DropoutDescriptor
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn import cells
from zluda_trace.translate.mathlib.dnn.dropout import Dropout
from zluda_trace.translate.mathlib.dnn.recurrent import (
    INPUT,
    INPUT_BIAS,
    PROJECTION,
    RECURRENT,
    RECURRENT_BIAS,
    Network,
)
from zluda_trace.translate.mathlib.dnn.recurrent_passes import PackedSequences, PaddedSequences, Reserve
from zluda_trace.translate.mathlib.operands import Array, HostValue
from zluda_trace.translate.mathlib.precision import Precision

_CELLS = (cells.RELU, cells.TANH, cells.LSTM, cells.GRU)
_BIASES = ((), (INPUT_BIAS,), (INPUT_BIAS, RECURRENT_BIAS), (RECURRENT_BIAS,))
_PACKED, _BATCH_FIRST = 1, 2


class NetworkSettings(Settings):
    pass


settings_functions(
    NetworkSettings,
    "RNN",
    "cudnn{SetRNNDescriptor_v8,RNNSetClip_v{8,9}}",
    "cudnn{GetRNNDescriptor_v8,RNNGetClip_v{8,9}}",
)


def dropout_of(request: Request) -> DropoutDescriptor:
    how = request.descriptor(NetworkSettings, "rnnDesc")
    if not how["dropoutDesc"] or how["numLayers"] == 1:
        return DropoutDescriptor()
    return request.thread.get(DropoutDescriptor, how["dropoutDesc"], BAD_PARAM)


def network_of(request: Request, x: Array | None = None) -> Network:
    """In cuDNN 8's older calls the type and the size of the input are those of `x`."""
    how = request.descriptor(NetworkSettings, "rnnDesc")
    require(
        how["cellMode"] in range(4) and how["biasMode"] in range(4) and how["dirMode"] in range(2), BAD_PARAM
    )
    dtype, inputs = (x.dtype, x.shape[-1]) if x else (element_type(how["dataType"]), how["inputSize"])
    cell, hidden, outputs, layers = (
        _CELLS[how["cellMode"]],
        how["hiddenSize"],
        how["projSize"],
        how["numLayers"],
    )
    outputs = outputs if cell is cells.LSTM else hidden
    require(min(inputs, outputs, layers) > 0 and outputs <= hidden, BAD_PARAM)
    if how["inputMode"] or how.values.get("clipMode"):
        raise Unsupported("a recurrent network that skips its input or clips its cell is not implemented")
    precision = Precision(element_type(how["mathPrec"]), shortened(how["mathType"], dtype))
    shape = (inputs, hidden, outputs, layers, 1 + how["dirMode"])
    return Network(
        cell, *shape, _BIASES[how["biasMode"]], dtype, precision, Dropout(dropout_of(request).chance)
    )


@dataclass
class SequencesDescriptor:
    sequences: PaddedSequences | None = None
    """As if at address 0."""

    def layout(self) -> PaddedSequences:
        require(self.sequences, BAD_PARAM)
        assert self.sequences
        return self.sequences


descriptor_functions(SequencesDescriptor, "RNNData")


@handles("cudnnSetRNNDataDescriptor")
def set_sequences(thread: Thread, call: Call) -> None:
    described = thread.get(SequencesDescriptor, first_word(call), BAD_PARAM)
    steps, batch, width = shape = (call["maxSeqLength"], call["batchSize"], call["vectorSize"])
    lengths, dtype = tuple(call["seqLengthArray"] or ()), element_type(call["dataType"])
    require(min(shape) > 0 and call["layout"] in range(3) and len(lengths) == batch, BAD_PARAM)
    require(min(lengths) >= 0 and max(lengths) <= steps, BAD_PARAM)
    array = packed(0, dtype, shape)
    if call["layout"] == _BATCH_FIRST:
        array = replace(array, strides=(width, steps * width, 1))
    fill = scalar(thread, call, "paddingFill", dtype) if call.word("paddingFill") else None
    kind = PackedSequences if call["layout"] == _PACKED else PaddedSequences
    described.sequences = kind(array, lengths, float(fill.values) if isinstance(fill, HostValue) else None)


@handles("cudnnGetRNNWeightSpaceSize", live_only=True)
def weight_size(thread: Thread, call: Call) -> None:
    network = network_of(Request(thread, call))
    answer(call, network.size * network.dtype.itemsize)


@handles("cudnnGetRNNTempSpaceSizes", live_only=True)
def space_sizes(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    shape = request.descriptor(SequencesDescriptor, "xDesc").layout().array.shape
    answer(call, WORK_BYTES, Reserve.at(0, network_of(request), shape).size if call["fwdMode"] else 0)


@handles("cudnnBuildRNNDynamic")
def build(thread: Thread, call: Call) -> None:
    network_of(Request(thread, call))


def weights_asked_for(call: Call, network: Network, start: int, bias: bool) -> tuple[int, tuple[int, ...]]:
    """The address and the shape of a matrix or its bias, or 0 and none if the network lacks it.

    The matrices are numbered gate by gate: the input's, then the recurrent ones, then the projection.
    """
    side, gate = divmod(call["linLayerID"], network.cell.gates)
    require(side in range(2) or (side, gate, network.cell) == (2, 0, cells.LSTM), BAD_PARAM)
    require(call["pseudoLayer"] in range(network.layers * network.directions), BAD_PARAM)
    purpose = ((INPUT, INPUT_BIAS), (RECURRENT, RECURRENT_BIAS), (PROJECTION, -1))[side][bias]
    if not (block := network.blocks.get((call["pseudoLayer"], purpose))):
        return 0, ()
    rows, columns = (
        network.outputs if purpose == PROJECTION else network.hidden,
        1 if bias else block.shape[1],
    )
    return start + (block.offset + gate * rows * columns) * network.dtype.itemsize, (1, rows, columns)


@handles("cudnnGetRNNWeightParams")
def find_weights(thread: Thread, call: Call) -> None:
    network = network_of(request := Request(thread, call))
    for name in "mb":
        address, shape = weights_asked_for(call, network, call.word("weightSpace"), bias=name == "b")
        call.set(f"{name}Addr", address)
        if call.word(f"{name}Desc"):
            type_ = request.descriptor(NetworkSettings, "rnnDesc")["dataType"]
            request.descriptor(Tensor, f"{name}Desc").set_packed(type_, shape)
