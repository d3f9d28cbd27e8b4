"""Each case hashes the results of one instruction on a long run of bit patterns, with NaNs made alike.

`every` forms take all 2**32 patterns between them, and are too slow for the tests, which run the `some`
forms.
"""

from tests.conformance.form import form, spellings
from tests.conformance.values import CASES

FUNCTIONS = spellings("rcp|sqrt|rsqrt|ex2|lg2|sin|cos approx ftz f32") + ["tanh.approx.f32"]  # noqa: RUF005
HIGH_WORDS = spellings("rcp|rsqrt approx ftz f64")
HALVES = spellings("tanh.approx.f16|tanh.approx.bf16|ex2.approx.f16|ex2.approx.ftz.bf16")


def sweep(label, name, count, stride):
    if name in HIGH_WORDS:
        step, infinity = (
            f"mov.b64 %wide, {{0, %x}}; {name} %wide, %wide; mov.b64 {{_, %y}}, %wide;",
            0x7FF00000,
        )
    elif name in HALVES:
        step = f"cvt.u16.u32 %short, %x; {name} %short, %short; mov.b32 %y, {{0, %short}};"
        infinity = 0x7F800000 if "bf16" in name else 0x7C000000
    else:
        step, infinity = f"{name} %y, %x;", 0x7F800000
    code = f"""
        .reg .b16 %short; .reg .b32 %x, %y, %left; .reg .b64 %wide; .reg .pred %p;
        mul.lo.u32 %x, %case, {count * stride}; mov.u32 %left, {count}; mov.u32 %r0, 0;
        NEXT: {step}
        and.b32 %flag, %y, 0x7fffffff; setp.gt.u32 %p, %flag, {infinity}; selp.b32 %y, -1, %y, %p;
        mad.lo.u32 %r0, %r0, 0x9e3779b1, %y; shf.l.wrap.b32 %r0, %r0, %r0, 7;
        add.u32 %x, %x, {stride}; sub.u32 %left, %left, 1; setp.ne.u32 %p, %left, 0; @%p bra NEXT;"""
    return form(f"{label} {name}", "b32", "word", code, alone=True)


def forms():
    for name in FUNCTIONS + HIGH_WORDS:
        yield sweep("some", name, 2048, 1023)
        yield sweep("every", name, 2**32 // CASES, 1)
    for name in HALVES:
        yield sweep("some", name, 2**16 // CASES, 1)
