"""Logic, shifts, bit fields, permutes and moves that pack."""

from tests.conformance.form import form, spellings, typed, written

PERMUTES = "f4e|b4e|rc8|ecl|ecr|rc16"


def forms():
    yield from typed("and|or|xor pred|b16|b32|b64", "T", "T T")
    yield from typed("not pred|b16|b32|b64", "T", "T")
    yield from typed("cnot b16|b32|b64", "T", "T")
    yield from typed("popc|clz b32|b64", "u32", "T")
    yield from typed("brev b32|b64", "T", "T")
    yield from typed("bfind shiftamt? u32|s32|u64|s64", "u32", "T")
    yield from typed("shl b16|b32|b64", "T", "T count")
    yield from typed("shr b16|b32|b64|u16|u32|u64|s16|s32|s64", "T", "T count")
    yield from typed("shf l|r clamp|wrap b32", "T", "T T count")
    yield from typed("bfe u32|s32|u64|s64", "T", "T count count")
    yield from typed("bfi b32|b64", "T", "T T count count")
    yield from typed("szext clamp|wrap u32|s32", "T", "T count")
    yield from typed("bmsk clamp|wrap b32", "T", "count count")
    yield form("fns.b32", "b32", "b32 lane offset")
    for name in spellings(f"prmt b32 {PERMUTES}?"):
        yield form(name, "b32", "word word word")
    for selector in (0x3210, 0x0123, 0x5410, 0x7531, 0x8880, 0xBA98, 0xFEDC, 0x12347604):
        yield written(f"prmt.b32 %r0, %x0, %x1, {selector:#x}", "b32", "word word word")
    for table in (*range(0, 256, 5), 0x1A, 0x80, 0xCA, 0xE8, 0xEA, 0xFE):
        yield written(f"lop3.b32 %r0, %x0, %x1, %x2, {table:#x}", "b32", "word word word")
    for name in spellings("lop3 and|or b32"):
        yield written(f"{name} %r0|%r1, %x0, %x1, %x2, 0x80, %x3", "b32 pred", "few few few pred")
    for name in spellings("shl.b16|shl.b32|shl.b64|shr.u32|shr.s16|shr.s32|shr.s64|shr.u64"):
        for count in (3, 16, 32, 64, 65):
            yield written(f"{name} %r0, %x0, {count}", name[-3:], name[-3:])
    for name in spellings("bfe u32|s32|u64|s64"):
        for start, length in ((0, 0), (4, 8), (28, 8), (0, 32), (40, 8), (60, 8), (70, 3)):
            yield written(f"{name} %r0, %x0, {start}, {length}", name[-3:], name[-3:])
    yield written("mov.b32 %r0, {%x0, %x1}", "b32", "b16 b16")
    yield written("mov.b64 %r0, {%x0, %x1}", "b64", "b32 b32")
    yield written("mov.b64 %r0, {%x0, %x1, %x1, %x0}", "b64", "b16 b16")
    yield written("mov.b32 {%r0, %r1}, %x0", "b16 b16", "b32")
    yield written("mov.b64 {%r0, %r1}, %x0", "b32 b32", "b64")
    yield written("mov.b64 {%r0, %r1, %r2, %r3}, %x0", "b16 b16 b16 b16", "b64")
    yield written("mov.b64 {_, %r0}, %x0", "b32", "b64")
