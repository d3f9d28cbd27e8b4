"""Comparisons and selections."""

from tests.conformance.form import spellings, typed, written

SIGNED = "eq|ne|lt|le|gt|ge"
FLOATING = f"{SIGNED}|equ|neu|ltu|leu|gtu|geu|num|nan"
ANY = "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"


def forms():
    yield from typed("setp eq|ne b16|b32|b64", "pred", "T T")
    yield from typed(f"setp {SIGNED} s16|s32|s64", "pred", "T T")
    yield from typed(f"setp {SIGNED}|lo|ls|hi|hs u16|u32|u64", "pred", "T T")
    yield from typed(f"setp {FLOATING} f16|ftz.f16|bf16|f32|ftz.f32|f64", "pred", "T T")
    for name in spellings(f"setp {FLOATING} f16x2|ftz.f16x2|bf16x2"):
        kind = name.rpartition(".")[2]
        yield written(f"{name} %r0|%r1, %x0, %x1", "pred pred", f"{kind} {kind}")
    for name in spellings("setp lt and|or|xor s32|u64|f32|f16x2|bf16x2"):
        kind = name.rpartition(".")[2]
        for third in ("%x2", "!%x2"):
            yield written(f"{name} %r0|%r1, %x0, %x1, {third}", "pred pred", f"{kind} {kind} pred")
    yield written("setp.gt.f32 %r0|%r1, %x0, %x1", "pred pred", "f32 f32")
    yield from typed(f"set eq u32|s32|f32|f16|bf16 {ANY}", "S", "T T")
    yield from typed("set lt|ge u32|f32 u32|s32|s64|f32|f64", "S", "T T")
    yield from typed(f"set {FLOATING} ftz? u32 f32", "S", "T T")
    yield from typed("set lt|neu ftz? f16|u16|s16|u32|s32 f16", "S", "T T")
    yield from typed("set lt|neu u16|s16|u32|s32 bf16", "S", "T T")
    yield from typed("set lt|neu bf16 f16", "S", "T T")
    yield from typed("set lt ftz f16|f32 f32", "S", "T T")
    yield from typed("set lt|neu ftz? f16x2|u32|s32 f16x2", "S", "T T")
    yield from typed("set lt|neu bf16x2|u32|s32 bf16x2", "S", "T T")
    yield from typed("set gt and|or|xor u32.s32|f32.f32|f16x2.f16x2|u32.bf16x2", "S", "T T pred")
    yield from typed(f"selp {ANY}", "T", "T T pred")
    yield from typed(f"slct {ANY} s32|f32", "S", "S S T")
    yield from typed("slct ftz b32|f32|f64 f32", "S", "S S T")
