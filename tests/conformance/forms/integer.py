"""Integer arithmetic and the carry chain."""

from tests.conformance.form import form, spellings, typed, written

INTEGERS = "u16|s16|u32|s32|u64|s64"
WIDER = {"u16": "u32", "s16": "s32", "u32": "u64", "s32": "s64"}


def forms():
    yield from typed(f"add|sub|mul.lo|mul.hi|div|rem|min|max {INTEGERS}", "T", "T T")
    yield from typed("add|sub sat s32", "T", "T T")
    yield from typed("add|min|max u16x2|s16x2", "T", "T T")
    yield from typed("min|max relu s32|s16x2", "T", "T T")
    yield from typed(f"mad.lo|mad.hi|sad {INTEGERS}", "T", "T T T")
    yield from typed("mad|mad24 hi sat s32", "T", "T T T")
    yield from typed("mul24 lo|hi u32|s32", "T", "T T")
    yield from typed("mad24 lo|hi u32|s32", "T", "T T T")
    yield from typed("abs|neg s16|s32|s64", "T", "T")
    yield from typed("dp4a|dp2a.lo|dp2a.hi u32|s32 u32|s32", "u32", "bytes bytes u32")
    for narrow, wide in WIDER.items():
        yield form(f"mul.wide.{narrow}", wide, f"{narrow} {narrow}")
        yield form(f"mad.wide.{narrow}", wide, f"{narrow} {narrow} {wide}")
    for name in spellings("div|rem|mul.hi u32|s32|u64|s64"):
        for constant in (7, -8):
            yield written(f"{name} %r0, %x0, {constant}", name[-3:], name[-3:])
    yield from carries()


def carries():
    """Each link of the chain, fed by an addition and by a subtraction, and read back by both."""
    for name in spellings("add.cc|sub.cc|mad.lo.cc|mad.hi.cc u32|s32|u64|s64"):
        t = name[-3:]
        third = ", %x2" if name.startswith("mad") else ""
        for reader in ("addc", "subc"):
            code = f"{name} %r0, %x0, %x1{third}; {reader}.{t} %r1, 0, 0;"
            yield form(f"{name} then {reader}", f"{t} {t}", f"{t} {t} {t}", code)
    for name in spellings("addc|subc|madc.lo|madc.hi cc? u32|s32|u64|s64"):
        t = name[-3:]
        third = ", %x2" if name.startswith("mad") else ""
        for writer in ("add", "sub"):
            code = f".reg .b32 %t; {writer}.cc.u32 %t, %x3, {-2 if writer == 'add' else 2};"
            code += f" {name} %r0, %x0, %x1{third}; addc.u32 %r1, 0, 0;"
            yield form(f"{name} after {writer}.cc", f"{t} u32", f"{t} {t} {t} few", code)
    code = ".reg .b32 %t; add.cc.u32 %t, %x0, %x1; @%x2 add.cc.u32 %t, %x0, %x0; addc.u32 %r0, %t, 0;"
    yield form("add.cc.u32 under a guard", "u32", "u32 u32 pred", code)
