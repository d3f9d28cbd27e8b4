"""Every pair of types that `cvt` takes."""

from tests.conformance.form import form, spellings, typed, written

WIDE_INTEGERS = "u16|s16|u32|s32|u64|s64"
INTEGERS = f"u8|s8|{WIDE_INTEGERS}"
ROUND = "rn|rz|rm|rp"
WHOLE = "rni|rzi|rmi|rpi"


def can_overflow(to, source):
    bits, source_bits = int(to[1:]), int(source[1:])
    return bits < source_bits or (to[0] != source[0] and (to[0] == "u" or bits == source_bits))


def forms():
    for to in INTEGERS.split("|"):
        for source in INTEGERS.split("|"):
            yield from typed(f"cvt {'sat?' if can_overflow(to, source) else ''} {to} {source}", "S", "T")
    yield from typed(f"cvt {ROUND} f16|f32|f64 {INTEGERS}", "S", "T")
    yield from typed(f"cvt {ROUND} bf16 {WIDE_INTEGERS}", "S", "T")
    yield from typed(f"cvt {WHOLE} {WIDE_INTEGERS} bf16", "S", "T")
    yield from typed("cvt rn sat f16|f32|f64 s16|u32|s64", "S", "T")
    yield from typed("cvt rn|rz ftz f32 s32|u64", "S", "T")
    yield from typed(f"cvt {WHOLE} {INTEGERS} f16|f32|f64", "S", "T")
    yield from typed(f"cvt {WHOLE} ftz {INTEGERS} f32", "S", "T")
    yield from typed(f"cvt rni sat {INTEGERS} f16|f32|f64", "S", "T")
    yield from typed(f"cvt {WHOLE}? sat? f16.f16|f32.f32|ftz.f32.f32|f64.f64", "S", "T")
    yield from typed(f"cvt {WHOLE}? bf16.bf16", "S", "T")
    yield from typed(f"cvt {ROUND} sat? f16.f32|ftz.f16.f32|f16.f64|f32.f64|ftz.f32.f64", "S", "T")
    yield from typed(f"cvt {ROUND} bf16.f32|ftz.bf16.f32|bf16.f64", "S", "T")
    yield from typed(f"cvt {ROUND}? bf16.f16|f16.bf16", "S", "T")
    yield from typed("cvt sat? f32.f16|ftz.f32.f16|f64.f16|f64.f32|ftz.f64.f32", "S", "T")
    yield from typed("cvt f32.bf16|ftz.f32.bf16|f64.bf16", "S", "T")
    yield from typed("cvt rn|rz relu? satfinite? f16|bf16 f32", "S", "T")
    yield from typed("cvt rn|rz relu? satfinite? f16x2|bf16x2 f32", "S", "T T")
    yield from typed("cvt rna|rna.satfinite|rn|rz|rn.relu|rz.relu tf32 f32", "b32", "T")
    yield from typed("cvt rn satfinite relu? e4m3x2|e5m2x2 f32", "S", "T T")
    yield from typed("cvt rn satfinite relu? e4m3x2|e5m2x2 f16x2", "S", "T")
    yield from typed("cvt rn relu? f16x2 e4m3x2|e5m2x2", "S", "T")
    for name in spellings("cvt rn satfinite e4m3x2|e5m2x2 f32"):
        yield written(f"{name} %r0, %x0, %x0", name.split(".")[-2], "f32")
    yield from typed("cvt pack sat u16|s16 s32", "b32", "T T")
    for name in spellings("cvt pack sat u8|s8|u4|s4|u2|s2 s32 b32"):
        yield form(name, "b32", "s32 s32 word")
    # Registers wider than the type: a source is cut, and a result is extended.
    for name in spellings("cvt u8.u32|s8.u32|s16.u32|u16.s8|s32.s8|u32.s16|s32.u32|sat.s8.s32"):
        yield form(f"{name} in 64 bits", "b64", "b64", f"{name} %r0, %x0;")
    for name in spellings("cvt rzi s8|u8|s16|u16 f32"):
        yield form(f"{name} in 32 bits", "b32", "f32", f"{name} %r0, %x0;")
