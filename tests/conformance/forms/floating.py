"""Floating-point arithmetic that has one right answer."""

from tests.conformance.form import form, spellings, typed, written

ROUND = "rn|rz|rm|rp"


def forms():
    yield from typed(f"add|sub|mul {ROUND}? ftz? sat? f32", "T", "T T")
    yield from typed(f"add|sub|mul {ROUND}? f64", "T", "T T")
    yield from typed("add|sub|mul rn? ftz? sat? f16|f16x2", "T", "T T")
    yield from typed("add|sub|mul rn? bf16|bf16x2", "T", "T T")
    yield from typed(f"fma|mad {ROUND} ftz? sat? f32", "T", "T T T")
    yield from typed(f"fma|mad {ROUND} f64", "T", "T T T")
    yield from typed("fma rn ftz? sat|relu? f16|f16x2", "T", "T T T")
    yield from typed("fma rn relu? bf16|bf16x2", "T", "T T T")
    yield from typed("fma rn oob relu? f16|f16x2|bf16|bf16x2", "T", "T T T")
    for result in ("ftz? f32", "f64"):
        yield from typed(f"div {ROUND} {result}", "T", "T T")
        yield from typed(f"rcp|sqrt {ROUND} {result}", "T", "T")
    yield from typed("abs|neg ftz? f32|f16|f16x2", "T", "T")
    yield from typed("abs|neg f64|bf16|bf16x2", "T", "T")
    yield from typed("min|max ftz? NaN? xorsign.abs? f32|f16|f16x2", "T", "T T")
    yield from typed("min|max NaN? xorsign.abs? bf16|bf16x2", "T", "T T")
    yield from typed("min|max f64", "T", "T T")
    yield from typed("copysign f32|f64", "T", "T T")
    yield from typed("testp finite|infinite|number|notanumber|normal|subnormal f32|f64", "pred", "T")
    # Results within a few bits of the smallest normal number, where a flush must come after the rounding.
    for name in spellings(f"mul|div {ROUND} ftz? f32"):
        inputs = "tiny half" if name.startswith("mul") else "tiny two"
        yield form(f"{name} near underflow", "f32", inputs, f"{name} %r0, %x0, %x1;")
    for constant in ("0f3F800001", "0f00000001", "0f80000000", "0d3FB999999999999A", "0.1"):
        for name in ("add.f32", "mul.ftz.f32", "add.rz.f32", "div.rn.f32", "max.f32"):
            yield written(f"{name} %r0, %x0, {constant}", "f32", "f32")
    for constant in ("0d3FB999999999999A", "0f3F800001", "-1.5e300"):
        yield written(f"mul.f64 %r0, %x0, {constant}", "f64", "f64")
    for constant in (0x7FF7, 0xFFF7):
        for t in ("f16", "bf16"):
            code = f".reg .b16 %t; mov.b16 %t, {constant:#x}; fma.rn.oob.{t} %r0, %x0, %t, %x2"
            yield written(code, t, f"{t} {t} {t}")
