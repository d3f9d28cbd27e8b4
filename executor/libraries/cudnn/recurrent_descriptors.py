"""The descriptors of a recurrent network and of its sequences, and where its weights lie."""

from dataclasses import dataclass, replace

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import WORK_BYTES, answer, first_word, scalar
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    CHANNELS_FIRST,
    Settings,
    Tensor,
    descriptor_functions,
    element_type,
    packed,
    packed_strides,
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
from zluda_trace.translate.mathlib.operands import HostValue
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


def network_of(request: Request) -> Network:
    how = request.descriptor(NetworkSettings, "rnnDesc")
    require(
        how["cellMode"] in range(4) and how["biasMode"] in range(4) and how["dirMode"] in range(2), BAD_PARAM
    )
    cell, dtype = _CELLS[how["cellMode"]], element_type(how["dataType"])
    inputs, hidden, outputs, layers = (
        how[name] for name in ("inputSize", "hiddenSize", "projSize", "numLayers")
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

    def at(self, address: int) -> PaddedSequences:
        require(self.sequences, BAD_PARAM)
        assert self.sequences
        return replace(self.sequences, array=replace(self.sequences.array, address=address))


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
    shape = request.descriptor(SequencesDescriptor, "xDesc").at(0).array.shape
    answer(call, WORK_BYTES, Reserve.at(0, network_of(request), shape).size if call["fwdMode"] else 0)


@handles("cudnnBuildRNNDynamic")
def build(thread: Thread, call: Call) -> None:
    network_of(Request(thread, call))


@handles("cudnnGetRNNWeightParams")
def find_weights(thread: Thread, call: Call) -> None:
    """The matrices are numbered gate by gate: the input's, then the recurrent ones, then the projection."""
    network = network_of(request := Request(thread, call))
    side, gate = divmod(call["linLayerID"], network.cell.gates)
    require(side in range(2) or (side, gate, network.cell) == (2, 0, cells.LSTM), BAD_PARAM)
    require(call["pseudoLayer"] in range(network.layers * network.directions), BAD_PARAM)
    purposes = ((INPUT, INPUT_BIAS), (RECURRENT, RECURRENT_BIAS), (PROJECTION, -1))[side]
    for name, purpose in zip("mb", purposes, strict=True):
        address, shape = 0, tuple[int, ...]()
        if block := network.blocks.get((call["pseudoLayer"], purpose)):
            rows = network.outputs if purpose == PROJECTION else network.hidden
            shape = (1, rows, block.shape[1] if name == "m" else 1)
            address = (
                call.word("weightSpace") + (block.offset + gate * rows * shape[2]) * network.dtype.itemsize
            )
        call.set(f"{name}Addr", address)
        if call.word(f"{name}Desc"):
            described = request.descriptor(Tensor, f"{name}Desc")
            described.type = request.descriptor(NetworkSettings, "rnnDesc")["dataType"]
            described.shape, described.strides = shape, packed_strides(shape, CHANNELS_FIRST)
