"""Recurrent networks of several layers and one or two directions, and their gradients.

Sequences are (time, batch, vector), with zeros after each one's end. States are (layer and direction, batch,
vector).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, contract, joined, where
from zluda_trace.translate.mathlib.dnn.cells import Cell, State
from zluda_trace.translate.mathlib.dnn.dropout import Dropout
from zluda_trace.translate.mathlib.dtypes import DType, Values
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import largest

INPUT, RECURRENT, PROJECTION, INPUT_BIAS, RECURRENT_BIAS = range(5)

_WIDEST_BOUND = 1 / 16
"""Of the largest element. Over many steps a bound can grow much faster than any real error."""


class Block(NamedTuple):
    """A matrix in the weight space, stored row by row. A bias is one row."""

    offset: int
    shape: tuple[int, int]


@dataclass(frozen=True)
class Network:
    cell: Cell
    inputs: int
    hidden: int
    outputs: int
    """Fewer than `hidden` if the state is projected."""
    layers: int
    directions: int
    biases: tuple[int, ...]
    dtype: DType
    precision: Precision
    dropout: Dropout

    @cached_property
    def blocks(self) -> dict[tuple[int, int], Block]:
        """By layer and direction, and by what it is for. All the matrices come before the biases."""
        rows, runs = self.cell.gates * self.hidden, range(self.layers * self.directions)
        shapes = {}
        for run in runs:
            shapes[run, INPUT] = (
                rows,
                self.inputs if run < self.directions else self.outputs * self.directions,
            )
            shapes[run, RECURRENT] = (rows, self.outputs)
            if self.outputs < self.hidden:
                shapes[run, PROJECTION] = (self.outputs, self.hidden)
        shapes |= {(run, bias): (1, rows) for run in runs for bias in self.biases}
        offsets = np.cumsum([0, *map(prod, shapes.values())]).tolist()
        return {
            key: Block(offset, shape) for (key, shape), offset in zip(shapes.items(), offsets, strict=False)
        }

    @property
    def size(self) -> int:
        return sum(prod(block.shape) for block in self.blocks.values())

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        return contract(np.matmul, a, b, a.shape[-1], self.precision, independent=True).rounded(self.dtype)


def _transposed(matrix: Bounded) -> Bounded:
    return matrix.moved(np.transpose)


def _rows(sequence: Bounded) -> Bounded:
    return sequence.moved(lambda values: values.reshape(-1, values.shape[-1]))


def _limited(x: Bounded) -> Bounded:
    return (
        Bounded(x.space, x.values, np.fmin(x.error, _WIDEST_BOUND * largest(x.values)))
        if x.space.judged
        else x
    )


class _Run:
    """One direction of one layer, run forwards."""

    def __init__(
        self, network: Network, index: int, weights: Bounded, x: Bounded, state: State, active: Values
    ) -> None:
        self.network, self.x, self.active = network, x, active
        self.weights = {
            purpose: weights.exact(weights.values[offset : offset + prod(shape)].reshape(shape))
            for (run, purpose), (offset, shape) in network.blocks.items()
            if run == index
        }
        self.times = range(len(active))[:: -1 if index % network.directions else 1]
        self.before, self.unprojected, self.backwards, outputs = {}, {}, {}, {}
        from_input = self._linear(x, INPUT, INPUT_BIAS)
        for time in self.times:
            from_state = self._linear(state.h, RECURRENT, RECURRENT_BIAS)
            new, self.backwards[time] = network.cell.step(from_input[time], from_state, state)
            self.before[time], self.unprojected[time] = state.h, new.h.rounded(network.dtype)
            h = self._linear(self.unprojected[time], PROJECTION) if PROJECTION in self.weights else new.h
            state = self._advanced(time, State(h, new.c), state)
            outputs[time] = where(active[time], state.h, 0)
        self.y, self.last = self._sequence(outputs), state

    def backward(self, dy: Bounded, d: State) -> tuple[Bounded, State, dict[int, Bounded]]:
        """The gradients of the input, of the first state and of the weights."""
        multiply, weights = self.network.multiply, self.weights
        of_input, of_state, of_output = {}, {}, {}
        for time in reversed(self.times):
            dh = of_output[time] = where(self.active[time], d.h + dy[time], 0)
            dh = multiply(dh, weights[PROJECTION]) if PROJECTION in weights else dh
            *halves, direct = self.backwards[time](State(dh, where(self.active[time], d.c, 0)))
            of_input[time], of_state[time] = (half.rounded(self.network.dtype) for half in halves)
            d = self._advanced(
                time, State(direct.h + multiply(of_state[time], weights[RECURRENT]), direct.c), d
            )
        gates, recurrent = self._sequence(of_input), self._sequence(of_state)
        products = {INPUT: (gates, self.x), RECURRENT: (recurrent, self._sequence(self.before))}
        if PROJECTION in weights:
            products[PROJECTION] = (self._sequence(of_output), self._sequence(self.unprojected))
        found = {purpose: multiply(_transposed(_rows(a)), _rows(b)) for purpose, (a, b) in products.items()}
        found |= {INPUT_BIAS: gates.sum((0, 1)), RECURRENT_BIAS: recurrent.sum((0, 1))}
        return multiply(gates, weights[INPUT]), d, found

    def _linear(self, x: Bounded, matrix: int, bias: int | None = None) -> Bounded:
        product = self.network.multiply(x, _transposed(self.weights[matrix]))
        return product + self.weights[bias] if bias in self.weights else product

    def _advanced(self, time: int, new: State, old: State) -> State:
        """A sequence that has ended keeps its state."""
        parts = zip(new, old, strict=True)
        return State(
            *(where(self.active[time], _limited(a.rounded(self.network.dtype)), b) for a, b in parts)
        )

    def _sequence(self, steps: dict[int, Bounded]) -> Bounded:
        return joined(np.stack, [steps[time] for time in sorted(steps)])


class Gradients(NamedTuple):
    x: Bounded
    state: State
    weights: Bounded


class Unrolled:
    """A network that has been run forwards. The `key` is for the dropout between its layers."""

    def __init__(
        self, network: Network, weights: Bounded, x: Bounded, state: State, active: Values, key: Values | None
    ) -> None:
        self._network, self._runs, self._kept = network, [], {}
        for layer in range(network.layers):
            if layer and network.dropout.chance:
                self._kept[layer] = network.dropout.draw(key, x.shape, layer)
            x = self._dropped(layer, x)
            for index in self._indices(layer):
                self._runs.append(
                    _Run(network, index, weights, x, State(state.h[index], state.c[index]), active)
                )
            x = joined(np.dstack, [run.y for run in self._runs[-network.directions :]])
        self.y, self.last = x, _stacked([run.last for run in self._runs])

    def backward(self, dy: Bounded, d: State) -> Gradients:
        network, states, weights = self._network, {}, {}
        for layer in reversed(range(network.layers)):
            below = dy.exact(0)
            for direction, index in enumerate(self._indices(layer)):
                own = dy[..., direction * network.outputs :][..., : network.outputs]
                dx, states[index], weights[index] = self._runs[index].backward(
                    own, State(d.h[index], d.c[index])
                )
                below = below + dx
            dy = self._dropped(layer, below)
        blocks = [_limited(weights[run][purpose]).moved(np.ravel) for run, purpose in network.blocks]
        first = _stacked([states[index] for index in sorted(states)])
        return Gradients(_limited(dy), first, joined(np.concatenate, blocks))

    def _dropped(self, layer: int, x: Bounded) -> Bounded:
        return self._network.dropout.apply(x, self._kept[layer]) if layer in self._kept else x

    def _indices(self, layer: int) -> range:
        return range(layer * self._network.directions, (layer + 1) * self._network.directions)


def _stacked(states: Sequence[State]) -> State:
    return State(*(joined(np.stack, parts) for parts in zip(*states, strict=True)))
