"""Functions of single elements, by cuDNN's names for them, and reductions."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, pi, sqrt
from typing import Any

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Axes, Bounded, Function, where
from zluda_trace.translate.mathlib.dtypes import Values, epsilon

_SPECIAL = 4
"""In epsilons: the error of a division, a root or a transcendental function, here and on the GPU together."""
_APPROXIMATE_TANH = 2**12
"""In epsilons of f32: the relative error of `tanh.approx`."""


def _erf(x: Values) -> Any:
    from scipy.special import erf

    return erf(x)


def _sigmoid(x: Values) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu_tanh(x: Values) -> Any:
    return np.tanh(sqrt(2 / pi) * x * (1 + 0.044715 * x * x))


def _gelu_tanh_slope(x: Values) -> Any:
    tanh = _gelu_tanh(x)
    return (1 + tanh + (1 - tanh * tanh) * sqrt(2 / pi) * x * (1 + 3 * 0.044715 * x * x)) / 2


def _by_tanh(formula: Callable[[Values], Any], weight: Callable[[Values], Any]) -> Function:
    """One that a fused kernel finds with the GPU's approximate tanh, whose error counts `weight` times."""
    return Function(formula, _SPECIAL, lambda x: _SPECIAL + _APPROXIMATE_TANH * np.abs(weight(x)))


def _special(formula: Callable[[Values], Any]) -> Function:
    """One that is found by way of numbers as large as 1 and its operand, and has their error."""
    return Function(formula, _SPECIAL, lambda x: _SPECIAL * (1 + np.minimum(np.abs(x), 16)))


exp = Function(np.exp, _SPECIAL, lambda x: 2 * np.nan_to_num(np.abs(x) * np.exp(x)))
log = Function(np.log, _SPECIAL, lambda x: _SPECIAL)
tanh, sigmoid = _special(np.tanh), _special(_sigmoid)
root, rsqrt = Function(np.sqrt, _SPECIAL), Function(lambda x: 1 / np.sqrt(x), _SPECIAL)
divide, absolute = Function(np.divide, _SPECIAL), Function(np.abs, 0)
power = Function(np.power, _SPECIAL, lambda x, b: _SPECIAL * np.abs(np.nan_to_num(x**b * b * np.log(abs(x)))))
relu, is_positive = Function(lambda x: np.maximum(x, 0), 0), Function(lambda x: x > 0, 0)


def _select(x: Bounded, other: Bounded, condition: Bounded) -> Bounded:
    chosen = where(condition.values != 0, x, other)
    return chosen.widened(lambda: np.where(condition.error, np.abs(x.values - other.values), 0))


UNARY: dict[str, Callable[[Bounded], Bounded]] = {
    "IDENTITY": lambda x: x,
    "NEG": lambda x: -x,
    "ABS": absolute,
    "CEIL": Function(np.ceil, 0),
    "FLOOR": Function(np.floor, 0),
    "LOGICAL_NOT": Function(np.logical_not, 0),
    "EXP": exp,
    "LOG": log,
    "SQRT": root,
    "RSQRT": rsqrt,
    "RECIPROCAL": Function(np.reciprocal, _SPECIAL),
    "SIN": _special(np.sin),
    "COS": _special(np.cos),
    "TAN": Function(np.tan, _SPECIAL, lambda x: _SPECIAL * (1 + np.abs(x)) / np.cos(x) ** 2),
    "ERF": _special(_erf),
}
BINARY: dict[str, Callable[[Bounded, Bounded], Bounded]] = {
    "ADD": lambda x, b: x + b,
    "SUB": lambda x, b: x - b,
    "MUL": lambda x, b: x * b,
    "ADD_SQUARE": lambda x, b: x + b * b,
    "DIV": divide,
    "MAX": Function(np.fmax, 0),
    "MIN": Function(np.fmin, 0),
    "MOD": Function(np.fmod),
    "POW": power,
    "ATAN2": Function(np.arctan2, _SPECIAL),
    "CMP_EQ": Function(np.equal, 0),
    "CMP_NEQ": Function(np.not_equal, 0),
    "CMP_GT": Function(np.greater, 0),
    "CMP_GE": Function(np.greater_equal, 0),
    "CMP_LT": Function(np.less, 0),
    "CMP_LE": Function(np.less_equal, 0),
    "LOGICAL_AND": Function(np.logical_and, 0),
    "LOGICAL_OR": Function(np.logical_or, 0),
}
TERNARY = {"BINARY_SELECT": _select}


@dataclass(frozen=True)
class Activation:
    forward: Callable[[Bounded], Bounded]
    slope: Callable[[Bounded], Bounded]
    """At the activation's input."""

    def backward(self, x: Bounded, dy: Bounded) -> Bounded:
        return dy * self.slope(x)


class _Relu(Activation):
    def backward(self, x: Bounded, dy: Bounded) -> Bounded:
        """The GPU selects and does not multiply: a NaN in x lets dy through, and one in dy can be stopped."""
        slope = where(np.isnan(x.values), x.exact(1), self.slope(x))
        return where(np.isfinite(dy.values) | (slope.values != 0), dy, 0) * slope


def clipped_relu(lower: float = 0, upper: float = inf, slope: float = 0) -> Activation:
    def forward(x: Values) -> Any:
        below = lower + slope * (x - lower) if slope else lower
        return np.where(x <= lower, below, np.minimum(x, upper))

    return _Relu(
        Function(forward, 2 if slope else 0), Function(lambda x: np.where(x <= lower, slope, x < upper), 0)
    )


def elu(alpha: float = 1) -> Activation:
    return Activation(
        _special(lambda x: np.where(x > 0, x, alpha * np.expm1(x))),
        _special(lambda x: np.where(x > 0, 1, alpha * np.exp(x))),
    )


def softplus(beta: float = 1) -> Activation:
    return Activation(
        _special(lambda x: np.logaddexp(0, beta * x) / beta), _special(lambda x: _sigmoid(beta * x))
    )


def swish(beta: float = 1) -> Activation:
    return Activation(
        _special(lambda x: x * _sigmoid(beta * x)),
        _special(lambda x: _sigmoid(beta * x) * (1 + beta * x * _sigmoid(-beta * x))),
    )


PLAIN_ACTIVATIONS = {
    "TANH": Activation(tanh, _special(lambda x: 1 - np.tanh(x) ** 2)),
    "SIGMOID": Activation(sigmoid, _special(lambda x: _sigmoid(x) * _sigmoid(-x))),
    "GELU": Activation(
        _special(lambda x: x * (1 + _erf(x / sqrt(2))) / 2),
        _special(lambda x: (1 + _erf(x / sqrt(2))) / 2 + x * np.exp(-x * x / 2) / sqrt(2 * pi)),
    ),
}
FUSED_ACTIVATIONS = PLAIN_ACTIVATIONS | {
    "TANH": Activation(
        _by_tanh(np.tanh, np.tanh), _by_tanh(lambda x: 1 - np.tanh(x) ** 2, lambda x: 2 * np.tanh(x) ** 2)
    ),
    "GELU_APPROX_TANH": Activation(
        _by_tanh(lambda x: x * (1 + _gelu_tanh(x)) / 2, lambda x: x * _gelu_tanh(x) / 2),
        _by_tanh(_gelu_tanh_slope, lambda x: _gelu_tanh(x) * (1 + np.minimum(np.abs(x), 8))),
    ),
}


def indices(x: Bounded, axis: int) -> Bounded:
    """Each element's index along an axis."""
    return x.exact(np.broadcast_to(np.indices(x.shape, sparse=True)[axis], x.shape))


def _product(x: Bounded, axes: Axes) -> Bounded:
    values = x.values.prod(axes, keepdims=True)
    size = np.abs(x.values)
    return x.exact(values).widened(
        lambda: (
            (size + x.error).prod(axes, keepdims=True) * (1 + x.count(axes) * epsilon(values.dtype))
            - np.abs(values)
        )
    )


REDUCTIONS: dict[str, Callable[..., Bounded]] = {
    "ADD": Bounded.sum,
    "AVG": Bounded.mean,
    "MAX": Bounded.max,
    "MIN": lambda x, axes: -(-x).max(axes),
    "AMAX": lambda x, axes: absolute(x).max(axes),
    "NORM1": lambda x, axes: absolute(x).sum(axes),
    "NORM2": lambda x, axes: root((x * x).sum(axes)),
    "MUL": _product,
    "MUL_NO_ZEROS": lambda x, axes: _product(where(x.values != 0, x, 1), axes),
}


def chosen(x: Bounded, axes: Axes, name: str) -> Bounded:
    """Where MIN, MAX or AMAX finds its result: the first such place, counted through the reduced axes."""
    keys = {"MIN": np.negative, "MAX": np.positive, "AMAX": np.abs}[name](x.values)
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return Bounded(x.space, np.moveaxis(keys, axes, range(-len(axes), 0)).reshape(*kept, -1).argmax(-1))


def reduced_axes(whole: tuple[int, ...], part: tuple[int, ...]) -> Axes:
    """Those along which `part` is repeated to give `whole`."""
    return tuple(axis for axis, (size, kept) in enumerate(zip(whole, part, strict=True)) if kept != size)


def repeats_to(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return len(part) == len(whole) and all(part[axis] == 1 for axis in reduced_axes(whole, part))


def softmax(x: Bounded, axes: Axes) -> Bounded:
    powers = exp(x - x.max(axes))
    return divide(powers, powers.sum(axes))


def log_softmax(x: Bounded, axes: Axes) -> Bounded:
    shifted = x - x.max(axes)
    return (shifted - log(exp(shifted).sum(axes))).widened(lambda: epsilon(x.values.dtype) * np.abs(x.values))


def softmax_backward(y: Bounded, dy: Bounded, axes: Axes) -> Bounded:
    return y * (dy - (y * dy).sum(axes))


def log_softmax_backward(y: Bounded, dy: Bounded, axes: Axes) -> Bounded:
    return dy - exp(y) * dy.sum(axes)
