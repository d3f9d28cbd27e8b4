"""The three calls of a recurrent network's training step, over their operands in memory.

The backward calls are not given all that they need, and find the rest in the *reserve space*. Its layout is
each library's own, so a replay cannot read it, and goes back to the operands of the earlier calls.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.mathlib.dnn.bounded import Bounded, store, where
from zluda_trace.translate.mathlib.dnn.cells import State
from zluda_trace.translate.mathlib.dnn.dropout import key_at, next_key
from zluda_trace.translate.mathlib.dnn.recurrent import Gradients, Network, Unrolled
from zluda_trace.translate.mathlib.dtypes import Values, epsilon, underflow, working
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Workspace

States = tuple[Array | None, Array | None]


@dataclass(frozen=True)
class PaddedSequences:
    array: Array
    """(time, batch, vector)."""
    lengths: tuple[int, ...]
    fill: float | None = None
    """What an output gets after a sequence's end. With None, that is not defined."""

    @property
    def active(self) -> Values:
        return np.asarray(np.arange(self.array.shape[0])[:, None] < self.lengths)[..., None]

    def load(self, space: Workspace) -> Bounded:
        return where(self.active, Bounded.load(space, self.array), 0)

    def store(self, result: Bounded) -> None:
        if self.fill is not None or self.active.all():
            store(self.array, where(self.active, result, self.fill or 0))
            return
        for item, length in enumerate(self.lengths):
            steps = self.array.at(item, axis=1)
            store(replace(steps, shape=(length, steps.shape[1])), result[:length, item])


class PackedSequences(PaddedSequences):
    """Only the vectors that are `active` are stored, one after another."""

    def load(self, space: Workspace) -> Bounded:
        values = np.zeros(self.array.shape, working(self.array.dtype))
        values[self.active[..., 0]] = space.load(self._stored())
        return Bounded(space, values)

    def store(self, result: Bounded) -> None:
        store(self._stored(), result[self.active[..., 0]])

    def _stored(self) -> Array:
        width = self.array.shape[2]
        return replace(self.array, shape=(sum(self.lengths), width), strides=(width, 1))


class Reserve(NamedTuple):
    """Our reserve space: the key of the dropout, a copy of the input, and the gradient of the weights."""

    key: Array
    x: Array
    dw: Array

    @classmethod
    def at(cls, address: int, network: Network, x: tuple[int, ...]) -> "Reserve":
        key = key_at(address)
        dw = Array(sum(key.span()), working(network.dtype), (network.size,), (1,))
        return cls(key, Array(sum(dw.span()), network.dtype, x, (x[1] * x[2], x[2], 1)), dw)

    @property
    def size(self) -> int:
        return sum(self.x.span()) - self.key.address


@dataclass(frozen=True)
class Forward:
    network: Network
    weights: Array
    x: PaddedSequences
    first: States
    y: PaddedSequences
    key: Array | None
    """Where the reserve space has the key of the dropout, if there is any."""
    generator: Array | None

    def run(self, space: Workspace, last: States) -> None:
        if self.key and self.generator:
            space.store_exact(self.key, next_key(space, self.generator))
        unrolled = self.unroll(space)
        self.y.store(unrolled.y)
        _store_states(last, unrolled.last)

    def unroll(self, space: Workspace) -> Unrolled:
        weights, key = Bounded.load(space, self.weights), space.raw(self.key) if self.key else None
        first = self.states(space, self.first)
        return Unrolled(self.network, weights, self.x.load(space), first, self.x.active, key)

    def states(self, space: Workspace, arrays: States) -> State:
        """One that is left out is zero."""
        network = self.network
        shapes = (
            (network.layers * network.directions, len(self.x.lengths), n)
            for n in (network.outputs, network.hidden)
        )
        pairs = zip(arrays, shapes, strict=True)
        return State(
            *(
                Bounded(space, space.load(a).copy() if a else np.zeros(shape, working(network.dtype)))
                for a, shape in pairs
            )
        )


@dataclass(frozen=True)
class Backward:
    forward: Forward
    dy: PaddedSequences
    last: States
    """The gradients of the last states."""
    dx: PaddedSequences
    first: States

    def gradients(self, space: Workspace, unrolled: Unrolled) -> Gradients:
        return unrolled.backward(self.dy.load(space), self.forward.states(space, self.last))

    def store(self, found: Gradients) -> None:
        self.dx.store(found.x)
        _store_states(self.first, found.state)

    def recall(self, space: Workspace) -> Gradients:
        """From the forward call's own input."""
        unrolled = self.forward.unroll(space)
        require_unchanged(self.forward.y, unrolled.y)
        return self.gradients(space, unrolled)


def _store_states(arrays: States, state: State) -> None:
    for array, part in zip(arrays, state, strict=True):
        if array:
            store(array, part)


def require_unchanged(stored: PaddedSequences, ours: Bounded) -> None:
    """An earlier call's result must still follow from its operands, or one of them has been overwritten."""
    dtype = stored.array.dtype
    found = stored.load(ours.space).values
    if not np.allclose(ours.values, found, epsilon(dtype), ours.error + underflow(dtype), equal_nan=True):
        raise Untranslated(
            "the reserve space is private, and an earlier call's operands do not give its result"
        )
