"""The loss of connectionist temporal classification (Graves et al., 2006). Label 0 is the blank."""

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, where
from zluda_trace.translate.mathlib.dnn.pointwise import divide, exp, log, log_softmax
from zluda_trace.translate.mathlib.dtypes import F64, Values, epsilon


def _arrivals(scores: Values, states: Values) -> Values:
    """The logarithm of the chance of being in each state at each time, less that time's own score."""
    may_skip = np.concatenate([[False] * 2, states[2:] != states[:-2]])[: len(states)]
    arrivals = np.full(scores.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(scores)):
        before = np.concatenate([[-np.inf] * 2, arrivals[time - 1] + scores[time - 1]])
        skipped = np.where(may_skip, before[:-2], -np.inf)
        arrivals[time] = np.logaddexp(np.logaddexp(before[2:], before[1:-1]), skipped)
    return arrivals


def _align(logs: Values, labels: Values) -> tuple[float, Values]:
    """The loss of one sequence, and the chance that each label is given at each time."""
    states = np.zeros(2 * len(labels) + 1, np.intp)
    states[1::2] = labels
    scores = logs[:, states]
    through = _arrivals(scores, states) + scores + _arrivals(scores[::-1, ::-1], states[::-1])[::-1, ::-1]
    whole, chances = np.logaddexp.reduce(through[0]), np.zeros(logs.shape)
    np.add.at(chances.T, states, np.exp(through - whole).T)
    return -whole, chances


def fits(labels: Values, steps: int) -> bool:
    """Equal neighbours need a blank between them."""
    return steps >= max(1, len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1])))


def _loss(logs: Bounded, labels: Values) -> tuple[Bounded, Bounded]:
    """Each step rounds a logarithm that may be as large as the loss, which sets the bounds."""
    loss, chances = _align(logs.values.astype(F64), labels)
    rounding = 2 * epsilon(logs.values.dtype) * (2 + np.sqrt(len(chances))) * (1 + abs(loss))
    error = rounding + (chances * logs.error).sum()
    return logs.exact(loss).widened(lambda: error), logs.exact(chances).widened(lambda: 2 * error * chances)


def of_activations(x: Bounded, labels: Values) -> tuple[Bounded, Bounded]:
    """The loss of one sequence, as (time, label) before the softmax, and its gradient."""
    loss, chances = _loss(logs := log_softmax(x, (1,)), labels)
    return loss, exp(logs) - chances


def of_probabilities(x: Bounded, labels: Values) -> tuple[Bounded, Bounded]:
    """Where a label cannot be given, cuDNN leaves its probability as its gradient."""
    loss, chances = _loss(log(x), labels)
    return loss, where(chances.values > 0, -divide(chances, x), x)
