"""The CTC loss. Its labels are in host memory, or for `_v8` in the device's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from zluda_trace.executor.libraries.common import WORK_BYTES, answer
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, Settings, packed, settings_functions
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dnn.bounded import Bounded, store
from zluda_trace.translate.mathlib.dnn.ctc import fits, of_activations, of_probabilities
from zluda_trace.translate.mathlib.dtypes import I32, Values
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Workspace

Targets = tuple[Values, Values, Values]
"""All the labels, how many each sequence has, and its length."""


class LossSettings(Settings):
    pass


settings_functions(
    LossSettings, "CTCLoss", "cudnnSetCTCLossDescriptor{,Ex}", "cudnnGetCTCLossDescriptor{,Ex}"
)


@handles("cudnnGetCTCLossWorkspaceSize", live_only=True)
def workspace_size(thread: Thread, call: Call) -> None:
    answer(call, WORK_BYTES)


def _targets(read: Callable[[str, int], Values], probs: Array, *names: str) -> Targets | None:
    """None if one is out of range."""
    steps, batch, alphabet = probs.shape
    counts, lengths = read(names[1], batch), read(names[2], batch)
    if min(counts.min(), lengths.min()) < 0 or lengths.max() > steps:
        return None
    labels = read(names[0], int(counts.sum()))
    return (labels, counts, lengths) if ((labels >= 0) & (labels < alphabet)).all() else None


def _probabilities(request: Request) -> Array:
    probs = request.tensor("probs")
    require(len(probs.shape) == 3, BAD_PARAM)
    return probs


def _submit(request: Request, probs: Array, targets: Callable[[Workspace], Targets | None]) -> None:
    """Labels that do not fit in their sequence cost nothing, and their gradient is zero or is skipped."""
    how = request.descriptor(LossSettings, "ctcLossDesc").values
    loss_of = of_activations if how.get("normMode") else of_probabilities
    skips = how.get("gradMode") or how.get("ctcGradMode")
    costs, gradients = (
        packed(request.address("costs"), probs.dtype, probs.shape[1:2]),
        request.optional("gradients"),
    )
    require(not gradients or gradients.shape == probs.shape, BAD_PARAM)

    def routine(space: Workspace) -> None:
        if not (found := targets(space)):
            raise KernelFault("out-of-bounds", "a label or a length of the CTC loss is out of range")
        (labels, counts, lengths), given = found, Bounded.load(space, probs)
        for item, own in enumerate(np.split(labels, np.cumsum(counts))[:-1]):
            steps = int(lengths[item])
            if fits(own, steps):
                cost, slopes = loss_of(given[:steps, item], own)
            else:
                cost, slopes, steps = given.exact(0), given.exact(0), 0 if skips else probs.shape[0]
            store(costs.at(item), cost)
            if gradients and steps:
                store(replace(gradients.at(item, axis=1), shape=(steps, probs.shape[2])), slopes)

    request.submit_routine(routine)


@handles("cudnnCTCLoss")
def loss_of_host_labels(thread: Thread, call: Call) -> None:
    probs = _probabilities(request := Request(thread, call))

    def read(name: str, count: int) -> Values:
        data = call.arguments.inputs.get(name, b"")
        if len(data) < 4 * count:
            data = thread.read_host(request.address(name), 4 * count, name)
        return np.frombuffer(data, I32, count)

    found = _targets(read, probs, "hostLabels", "hostLabelLengths", "hostInputLengths")
    require(found, BAD_PARAM)
    _submit(request, probs, lambda space: found)


@handles("cudnnCTCLoss_v8")
def loss(thread: Thread, call: Call) -> None:
    probs = _probabilities(request := Request(thread, call))
    addresses = {name: call.word(name) for name in ("labels", "labelLengths", "inputLengths")}

    def targets(space: Workspace) -> Targets | None:
        return _targets(
            lambda name, count: space.raw(packed(addresses[name], I32, (count,))), probs, *addresses
        )

    _submit(request, probs, targets)
