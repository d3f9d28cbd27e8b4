"""Approximate instructions."""

from tests.conformance.form import typed, written


def forms():
    yield from typed("rcp|sqrt|rsqrt|sin|cos|lg2|ex2 approx ftz? f32", "T", "T")
    yield from typed("div approx|full ftz? f32", "T", "T T")
    yield from typed("tanh approx f32|f16|f16x2|bf16|bf16x2", "T", "T")
    yield from typed("ex2 approx f16|f16x2|ftz.bf16|ftz.bf16x2", "T", "T")
    yield from typed("rcp.approx.ftz|rsqrt.approx.ftz|rsqrt.approx f64", "T", "T")
    for name in ("div.approx.f32", "div.full.f32", "div.full.ftz.f32"):
        for divisor in ("0f40E00000", "0f447A0000", "0f7F000001", "0f00000100"):
            yield written(f"{name} %r0, %x0, {divisor}", "f32", "f32")
