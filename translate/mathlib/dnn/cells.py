"""One time step of each kind of recurrent network.

A cell is given the two halves of its gates' inputs: what the layer's input adds, and what the state adds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, joined
from zluda_trace.translate.mathlib.dnn.pointwise import is_positive, relu, sigmoid, tanh


class State(NamedTuple):
    h: Bounded
    c: Bounded
    """Only an LSTM uses it."""


Backward = Callable[[State], tuple[Bounded, Bounded, State]]
"""From the gradient of the new state: those of the two halves, and what reaches the old state directly."""


class Cell(NamedTuple):
    gates: int
    step: Callable[[Bounded, Bounded, State], tuple[State, Backward]]


def _gates(whole: Bounded, count: int) -> list[Bounded]:
    width = whole.shape[1] // count
    return [whole[:, gate * width : (gate + 1) * width] for gate in range(count)]


def _plain(activate: Callable[[Bounded], Bounded], slope: Callable[[Bounded, Bounded], Bounded]) -> Cell:
    def step(from_input: Bounded, from_state: Bounded, old: State) -> tuple[State, Backward]:
        h = activate(total := from_input + from_state)

        def backward(d: State) -> tuple[Bounded, Bounded, State]:
            gate = d.h * slope(total, h)
            return gate, gate, State(h.exact(0), d.c)

        return State(h, old.c), backward

    return Cell(1, step)


def _lstm(from_input: Bounded, from_state: Bounded, old: State) -> tuple[State, Backward]:
    i, f, g, o = _gates(from_input + from_state, 4)
    i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
    shown = tanh(c := f * old.c + i * g)

    def backward(d: State) -> tuple[Bounded, Bounded, State]:
        dc = d.c + d.h * o * (1 - shown * shown)
        parts = [
            dc * g * i * (1 - i),
            dc * old.c * f * (1 - f),
            dc * i * (1 - g * g),
            d.h * shown * o * (1 - o),
        ]
        gates = joined(np.hstack, parts)
        return gates, gates, State(c.exact(0), dc * f)

    return State(o * shown, c), backward


def _gru(from_input: Bounded, from_state: Bounded, old: State) -> tuple[State, Backward]:
    (xr, xz, xn), (hr, hz, hn) = _gates(from_input, 3), _gates(from_state, 3)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    n = tanh(xn + r * hn)

    def backward(d: State) -> tuple[Bounded, Bounded, State]:
        dn = d.h * (1 - z) * (1 - n * n)
        dr, dz = dn * hn * r * (1 - r), d.h * (old.h - n) * z * (1 - z)
        return joined(np.hstack, [dr, dz, dn]), joined(np.hstack, [dr, dz, dn * r]), State(d.h * z, d.c)

    return State((1 - z) * n + z * old.h, old.c), backward


RELU = _plain(relu, lambda total, h: is_positive(total))
TANH = _plain(tanh, lambda total, h: 1 - h * h)
LSTM, GRU = Cell(4, _lstm), Cell(3, _gru)
