"""Approximate instructions, with the error bounds of the PTX manual."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.conformance.form import typed, written
from tests.conformance.values import KINDS, decode

ULP = 2.0**-23


def angle_error(x, y):
    return np.select([abs(x) <= 2 * np.pi, abs(x) <= 100 * np.pi], [2**-20.5, 2**-14.7], np.inf)


# The true function, and the error allowed at the input x and the true result y.
BOUNDS = {
    "rcp.f32": (np.reciprocal, lambda x, y: ULP * abs(y)),
    "sqrt.f32": (np.sqrt, lambda x, y: ULP * y),
    "rsqrt.f32": (lambda x: x**-0.5, lambda x, y: 2**-22.9 * y),
    "ex2.f32": (np.exp2, lambda x, y: 2 * ULP * y),
    "lg2.f32": (np.log2, lambda x, y: 2**-22 * np.maximum(abs(y), 1)),
    "sin.f32": (np.sin, angle_error),
    "cos.f32": (np.cos, angle_error),
    "div.f32": (np.divide, lambda x, y: 2 * ULP * abs(y)),
    "tanh.f32": (np.tanh, lambda x, y: 2**-11 * abs(y)),
    "tanh.f16": (np.tanh, lambda x, y: 2**-10.987),
    "tanh.bf16": (np.tanh, lambda x, y: 2**-8),
    "ex2.f16": (np.exp2, lambda x, y: np.maximum(2**-9.9 * y, 2**-24)),
    "ex2.bf16": (np.exp2, lambda x, y: 2**-7 * y),
}


def within(name, inputs, got, expected):
    """Where the hardware gives zero, infinity or NaN for a reason other than its error, so must we."""
    opcode, kind = name.partition(".")[0], name.rpartition(".")[2]
    number, (function, error) = KINDS[kind].number, BOUNDS[f"{opcode}.{kind.removesuffix('x2')}"]
    *xs, ours, theirs = (
        decode(c.view(f"u{np.dtype(number).itemsize}"), number) for c in (*inputs, *got, *expected)
    )
    with np.errstate(all="ignore"):
        y = function(*xs)
        ordinary = np.isfinite(theirs) & ((theirs != 0) | (opcode in ("sin", "cos")))
        near = abs(ours - y) <= error(xs[0], y) + 2.0**-148
    same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours) & np.isnan(theirs)
    return (same | ordinary & near).reshape(len(got[0]), -1).all(axis=1)


def both_within(unit, inputs, got, expected):
    """For the doubles, of which the manual gives only the precision: each side may be off by its last
    place."""
    ours, theirs = (decode(side[0], np.float64) for side in (got, expected))
    with np.errstate(all="ignore"):
        return np.isfinite(theirs) & (abs(ours - theirs) <= 2 * unit * abs(theirs))


def forms():
    for form in (
        *typed("rcp|sqrt|rsqrt|sin|cos|lg2|ex2 approx ftz? f32", "T", "T"),
        *typed("div approx|full ftz? f32", "T", "T T"),
        *typed("tanh approx f32|f16|f16x2|bf16|bf16x2", "T", "T"),
        *typed("ex2 approx f16|f16x2|ftz.bf16|ftz.bf16x2", "T", "T"),
    ):
        yield replace(form, bound=partial(within, form.name))
    yield from typed("rcp|rsqrt approx ftz f64", "T", "T", fast_bound=partial(both_within, 2**-20))
    yield from typed("rsqrt approx f64", "T", "T", fast_bound=partial(both_within, 2**-52))
    for name in ("div.approx.f32", "div.full.f32", "div.full.ftz.f32"):
        for divisor in ("0f40E00000", "0f447A0000", "0f7F000001", "0f00000100"):
            yield written(f"{name} %r0, %x0, {divisor}", "f32", "f32")
