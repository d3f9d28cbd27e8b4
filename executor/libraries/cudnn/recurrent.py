"""The three calls of a recurrent network. A replay finds the earlier ones by their reserve space."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, packed
from zluda_trace.executor.libraries.cudnn.recurrent_descriptors import (
    SequencesDescriptor,
    dropout_of,
    network_of,
)
from zluda_trace.executor.libraries.cudnn.recurrent_legacy import sequences_by_step
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.bounded import Bounded, store
from zluda_trace.translate.mathlib.dnn.cells import LSTM
from zluda_trace.translate.mathlib.dnn.dropout import Dropout
from zluda_trace.translate.mathlib.dnn.recurrent import Network
from zluda_trace.translate.mathlib.dnn.recurrent_passes import (
    Backward,
    Forward,
    PaddedSequences,
    Reserve,
    States,
    require_unchanged,
)
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Workspace

_ADD = 0


class NetworkRequest(Request, ABC):
    """A subclass knows where the calls of one version have their descriptors and sizes."""

    network: Network
    inputs: PaddedSequences
    """As if at address 0."""
    training: bool

    @abstractmethod
    def layout(self, name: str) -> PaddedSequences:
        """Of `x`, `y` or their gradients, as if at address 0."""

    @abstractmethod
    def state_descriptor(self, name: str) -> str: ...

    @abstractmethod
    def weight_space(self, gradient: bool) -> tuple[int, int]:
        """Its address and its size in bytes."""

    def sequences(self, name: str) -> PaddedSequences:
        found, network = self.layout(name), self.network
        width = network.inputs if name.endswith("x") else network.outputs * network.directions
        require(found.array.shape == (*self.inputs.array.shape[:2], width), BAD_PARAM)
        require(found.lengths == self.inputs.lengths and found.array.dtype == network.dtype, BAD_PARAM)
        return replace(found, array=replace(found.array, address=self.address(name)))

    def states(self, names: str) -> States:
        """`names` has `{}` where h or c goes."""
        network = self.network
        h = self._state(names.format("h"), network.outputs)
        return h, self._state(names.format("c"), network.hidden) if network.cell is LSTM else None

    def _state(self, name: str, width: int) -> Array | None:
        if not (state := self.optional(name, self.state_descriptor(name))):
            return None
        shape = (self.network.layers * self.network.directions, len(self.inputs.lengths), width)
        require(state.shape[:3] == shape and state.size == prod(shape), BAD_PARAM)
        return replace(state, shape=shape, strides=state.strides[:3])

    def weights(self, gradient: bool = False) -> Array:
        address, size = self.weight_space(gradient)
        weights = packed(address, self.network.dtype, (self.network.size,))
        require(size >= weights.span()[1], BAD_PARAM)
        return weights

    def reserve(self) -> Reserve:
        reserve = Reserve.at(self.address("reserveSpace"), self.network, self.inputs.array.shape)
        size = self.call.get("reserveSpaceSize", self.call.get("reserveSpaceSizeInBytes"))
        self.thread.expect(size >= reserve.size, BAD_PARAM)
        return reserve

    def forward(self, x: PaddedSequences) -> Forward:
        network = self.network if self.training else replace(self.network, dropout=Dropout(0))
        drops = network.dropout.is_random
        key, generator = (self.reserve().key, dropout_of(self).generator()) if drops else (None, None)
        return Forward(network, self.weights(), x, self.states("{}x"), self.sequences("y"), key, generator)

    def backward(self, x: PaddedSequences) -> Backward:
        dy, dx = self.sequences("dy"), self.sequences("dx")
        return Backward(self.forward(x), dy, self.states("d{}y"), dx, self.states("d{}x"))

    def submit_weights(self, find: Callable[[Workspace], Bounded]) -> None:
        dw, adds = self.weights(gradient=True), self.call.get("addGrad", _ADD) == _ADD
        self.submit_routine(
            lambda space: store(dw, find(space) + Bounded.load(space, dw) if adds else find(space))
        )


class _Current(NetworkRequest):
    def __init__(self, thread: Thread, call: Call) -> None:
        super().__init__(thread, call)
        self.network, self.inputs = network_of(self), self.layout("x")
        self.training = bool(call.get("fwdMode", 1))

    def layout(self, name: str) -> PaddedSequences:
        return self.descriptor(SequencesDescriptor, f"{name[-1]}Desc").layout()

    def state_descriptor(self, name: str) -> str:
        return f"{name[-2]}Desc"

    def weight_space(self, gradient: bool) -> tuple[int, int]:
        return self.address("dweightSpace" if gradient else "weightSpace"), self.call["weightSpaceSize"]


class _Legacy(NetworkRequest):
    """The calls that cuDNN 9 removed."""

    def __init__(self, thread: Thread, call: Call) -> None:
        super().__init__(thread, call)
        self.inputs = self.layout("x" if "x" in call else "dx")
        self.network, self.training = network_of(self, self.inputs.array), "reserveSpace" in call

    def layout(self, name: str) -> PaddedSequences:
        if "seqLength" in self.call:
            return sequences_by_step(self, f"{name}Desc")
        return self.descriptor(SequencesDescriptor, f"{name}Desc").layout()

    def state_descriptor(self, name: str) -> str:
        return f"{name}Desc"

    def weight_space(self, gradient: bool) -> tuple[int, int]:
        return self.tensor("dw" if gradient else "w").span()


def _request(thread: Thread, call: Call) -> NetworkRequest:
    return (_Current if "devSeqLengths" in call else _Legacy)(thread, call)


@handles("cudnnRNNForward", "cudnnRNNForward{Inference,Training}{,Ex}")
def forward(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    job, last = request.forward(request.sequences("x")), request.states("{}y")
    reserve = request.reserve() if request.training else None

    def routine(space: Workspace) -> None:
        if reserve:
            store(reserve.x, job.x.load(space))
        job.run(space, last)

    request.submit_routine(routine)


@replays(forward)
def replay_forward(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    job = request.forward(request.sequences("x"))
    if request.training:
        thread.adopt(request.address("reserveSpace"), job)
    request.submit_routine(partial(job.run, last=request.states("{}y")))


@handles("cudnnRNNBackwardData{_v8,,Ex}")
def backward_data(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    reserve = request.reserve()
    job = request.backward(PaddedSequences(reserve.x, request.inputs.lengths))

    def routine(space: Workspace) -> None:
        found = job.gradients(space, job.forward.unroll(space))
        job.store(found)
        store(reserve.dw, found.weights)

    request.submit_routine(routine)


@replays(backward_data)
def replay_backward_data(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    reserve = request.address("reserveSpace")
    earlier = thread.find(Backward, reserve)
    job = request.backward((earlier.forward if earlier else thread.get(Forward, reserve, BAD_PARAM)).x)
    thread.adopt(reserve, job)
    request.submit_routine(lambda space: job.store(job.recall(space)))


@handles("cudnnRNNBackwardWeights{_v8,,Ex}")
def backward_weights(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    request.submit_weights(partial(Bounded.load, operand=request.reserve().dw))


@replays(backward_weights)
def replay_backward_weights(thread: Thread, call: Call) -> None:
    request = _request(thread, call)
    job = thread.get(Backward, request.address("reserveSpace"), BAD_PARAM)
    job = replace(job, forward=replace(job.forward, x=request.sequences("x")))

    def find(space: Workspace) -> Bounded:
        found = job.recall(space)
        require_unchanged(job.dx, found.x)
        return found.weights

    request.submit_weights(find)
