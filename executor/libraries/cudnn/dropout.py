"""Dropout. The generator's state is in the program's device memory, in each library's own layout."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from zluda_trace.executor.interface import Unresolved
from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, Tensor, descriptor_functions
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.dropout import Dropout, key_at, mask_at
from zluda_trace.translate.mathlib.dtypes import U64
from zluda_trace.translate.mathlib.operands import Array

STATE_BYTES = key_at(0).span()[1]
FOREIGN_NUMBERS = "cuDNN's random numbers follow from the card that drew them"


@dataclass
class DropoutDescriptor:
    chance: float = 0
    states: int = 0
    seed: int = 0
    foreign: bool = False
    """In a replay: another library wrote the state."""

    def generator(self) -> Array:
        if Dropout(self.chance).is_random:
            if self.foreign:
                raise Unresolved(FOREIGN_NUMBERS)
            require(self.states, BAD_PARAM)
        return key_at(self.states)


descriptor_functions(DropoutDescriptor, "Dropout")


@handles("cudnnDropoutGetStatesSize", live_only=True)
def state_size(thread: Thread, call: Call) -> None:
    answer(call, STATE_BYTES)


@handles("cudnnDropoutGetReserveSpaceSize", live_only=True)
def reserve_size(thread: Thread, call: Call) -> None:
    answer(call, mask_at(0, thread.get(Tensor, call.word("xdesc"), BAD_PARAM).array(0).size).size)


def _describe(request: Request) -> DropoutDescriptor:
    how, call = request.descriptor(DropoutDescriptor, "dropoutDesc"), request.call
    require(0 <= call["dropout"] <= 1, BAD_PARAM)
    require(not call.word("states") or call["stateSizeInBytes"] >= STATE_BYTES, BAD_PARAM)
    how.chance, how.states, how.seed = call["dropout"], call.word("states") or how.states, call["seed"]
    return how


@handles("cudnn{Set,Restore}DropoutDescriptor")
def set_dropout(thread: Thread, call: Call) -> None:
    how = _describe(request := Request(thread, call))
    if call.word("states") and "Set" in call.function.name:
        state, key = key_at(how.states), np.array([how.seed, 0], U64)
        request.submit_routine(lambda space: space.store_exact(state, key))


@replays(set_dropout)
def follow_dropout(thread: Thread, call: Call) -> None:
    """The size of the state tells whether the trace was recorded on our own library."""
    how = _describe(Request(thread, call))
    if call.word("states"):
        how.foreign = call["stateSizeInBytes"] != STATE_BYTES
        if how.foreign:
            raise Unresolved(FOREIGN_NUMBERS)
    set_dropout(thread, call)


@handles("cudnnGetDropoutDescriptor")
def get_dropout(thread: Thread, call: Call) -> None:
    how = Request(thread, call).descriptor(DropoutDescriptor, "dropoutDesc")
    answer(call, how.chance, how.states, how.seed)


def _operands(request: Request, *names: str) -> tuple[Array, Array, Array]:
    source, result = (request.tensor(name, f"{name}desc") for name in names)
    mask = mask_at(request.address("reserveSpace"), source.size)
    require(source.shape == result.shape and request.call["reserveSpaceSizeInBytes"] >= mask.size, BAD_PARAM)
    return source, result, mask


@handles("cudnnDropoutForward")
def forward(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    how, (x, y, mask) = request.descriptor(DropoutDescriptor, "dropoutDesc"), _operands(request, "x", "y")
    request.submit_routine(partial(Dropout(how.chance).forward, state=how.generator(), x=x, y=y, mask=mask))


@handles("cudnnDropoutBackward")
def backward(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    how, (dy, dx, mask) = request.descriptor(DropoutDescriptor, "dropoutDesc"), _operands(request, "dy", "dx")
    request.submit_routine(partial(Dropout(how.chance).backward, dy=dy, dx=dx, mask=mask))
