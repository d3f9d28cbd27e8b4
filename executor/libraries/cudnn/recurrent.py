"""The three calls of a recurrent network. A replay finds the earlier ones by their reserve space."""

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


class NetworkRequest(Request):
    def __init__(self, thread: Thread, call: Call) -> None:
        super().__init__(thread, call)
        self.network: Network = network_of(self)
        self.inputs = self.descriptor(SequencesDescriptor, "xDesc").at(0)
        self.training = bool(call.get("fwdMode", 1))

    def sequences(self, name: str) -> PaddedSequences:
        found, network = (
            self.descriptor(SequencesDescriptor, f"{name[-1]}Desc").at(self.address(name)),
            self.network,
        )
        width = network.inputs if name.endswith("x") else network.outputs * network.directions
        require(found.array.shape == (*self.inputs.array.shape[:2], width), BAD_PARAM)
        require(found.lengths == self.inputs.lengths and found.array.dtype == network.dtype, BAD_PARAM)
        return found

    def states(self, names: str) -> States:
        """`names` has `{}` where h or c goes."""
        h = self._state(names.format("h"), "hDesc", self.network.outputs)
        return h, self._state(
            names.format("c"), "cDesc", self.network.hidden
        ) if self.network.cell is LSTM else None

    def _state(self, name: str, described: str, width: int) -> Array | None:
        if not (state := self.optional(name, described)):
            return None
        shape = (self.network.layers * self.network.directions, len(self.inputs.lengths), width)
        require(state.shape[:3] == shape and state.size == prod(shape), BAD_PARAM)
        return replace(state, shape=shape, strides=state.strides[:3])

    def weights(self, name: str) -> Array:
        weights = packed(self.address(name), self.network.dtype, (self.network.size,))
        require(self.call["weightSpaceSize"] >= weights.span()[1], BAD_PARAM)
        return weights

    def reserve(self) -> Reserve:
        reserve = Reserve.at(self.address("reserveSpace"), self.network, self.inputs.array.shape)
        self.thread.expect(self.call["reserveSpaceSize"] >= reserve.size, BAD_PARAM)
        return reserve

    def forward(self, x: PaddedSequences) -> Forward:
        network = self.network if self.training else replace(self.network, dropout=Dropout(0))
        drops = network.dropout.is_random
        key, generator = (self.reserve().key, dropout_of(self).generator()) if drops else (None, None)
        weights = self.weights("weightSpace")
        return Forward(network, weights, x, self.states("{}x"), self.sequences("y"), key, generator)

    def backward(self, x: PaddedSequences) -> Backward:
        dy, dx = self.sequences("dy"), self.sequences("dx")
        return Backward(self.forward(x), dy, self.states("d{}y"), dx, self.states("d{}x"))

    def submit_weights(self, find: Callable[[Workspace], Bounded]) -> None:
        dw, adds = self.weights("dweightSpace"), self.call["addGrad"] == _ADD
        self.submit_routine(
            lambda space: store(dw, find(space) + Bounded.load(space, dw) if adds else find(space))
        )


@handles("cudnnRNNForward")
def forward(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    job, last = request.forward(request.sequences("x")), request.states("{}y")
    reserve = request.reserve() if request.training else None

    def routine(space: Workspace) -> None:
        if reserve:
            store(reserve.x, job.x.load(space))
        job.run(space, last)

    request.submit_routine(routine)


@replays(forward)
def replay_forward(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    job = request.forward(request.sequences("x"))
    if request.training:
        thread.adopt(request.address("reserveSpace"), job)
    request.submit_routine(partial(job.run, last=request.states("{}y")))


@handles("cudnnRNNBackwardData_v8")
def backward_data(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    reserve = request.reserve()
    job = request.backward(PaddedSequences(reserve.x, request.inputs.lengths))

    def routine(space: Workspace) -> None:
        found = job.gradients(space, job.forward.unroll(space))
        job.store(found)
        store(reserve.dw, found.weights)

    request.submit_routine(routine)


@replays(backward_data)
def replay_backward_data(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    reserve = request.address("reserveSpace")
    earlier = thread.find(Backward, reserve)
    job = request.backward((earlier.forward if earlier else thread.get(Forward, reserve, BAD_PARAM)).x)
    thread.adopt(reserve, job)
    request.submit_routine(lambda space: job.store(job.recall(space)))


@handles("cudnnRNNBackwardWeights_v8")
def backward_weights(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    request.submit_weights(partial(Bounded.load, operand=request.reserve().dw))


@replays(backward_weights)
def replay_backward_weights(thread: Thread, call: Call) -> None:
    request = NetworkRequest(thread, call)
    job = thread.get(Backward, request.address("reserveSpace"), BAD_PARAM)
    job = replace(job, forward=replace(job.forward, x=request.sequences("x")))

    def find(space: Workspace) -> Bounded:
        found = job.recall(space)
        require_unchanged(job.dx, found.x)
        return found.weights

    request.submit_weights(find)
