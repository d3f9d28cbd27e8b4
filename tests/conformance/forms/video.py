"""Video instructions. Their operand selectors multiply out of reach, so each spelling gets a few in turn."""

from itertools import cycle

from tests.conformance.form import spellings, written

SIGNS = "u32|s32"
PARTS = ("", ".b0", ".h1", ".b3", "", ".h0", ".b1", ".b2")
TESTS = "eq|ne|lt|le|gt|ge"
SOME_SIGNS = "u32.u32.u32|s32.s32.s32|u32.s32.u32|s32.u32.s32"
LANES = {
    2: ("u16x2", ("", ".h0", "", ".h1", ".h10"), ("", ".h01", ".h22", "", ".h31", ".h10", ".h03")),
    4: (
        "bytes",
        ("", ".b0", "", ".b31", ".b210"),
        ("", ".b0123", ".b4444", "", ".b7531", ".b3210", ".b0617"),
    ),
}


def forms():
    yield from scalar()
    yield from multiply()
    for count in LANES:
        yield from simd(count)


def scalar():
    firsts, seconds = cycle(PARTS), cycle(PARTS[:7])
    merges, others = cycle(part for part in PARTS if part), cycle((".add", ".min", ".max", ".add", ".max"))
    arithmetic = spellings(f"vadd|vsub|vabsdiff|vmin|vmax {SOME_SIGNS} sat?")
    shifts = spellings(f"vshl|vshr {SIGNS} {SIGNS} u32 sat? clamp|wrap")
    for name in arithmetic + shifts + spellings(f"vset u32.u32|s32.s32|u32.s32 {TESTS}"):
        inputs = "u32 count u32" if name in shifts else "u32 u32 u32"
        for shape in ("plain", "second", "merge"):
            second = next(seconds) if name not in shifts else next(seconds) and ".b0"
            sources = "%x0, %x1" if shape == "plain" else f"%x0{next(firsts)}, %x1{second}, %x2"
            opcode = name + (next(others) if shape == "second" else "")
            yield written(f"{opcode} %r0{next(merges) if shape == 'merge' else ''}, {sources}", "u32", inputs)


def multiply():
    firsts, seconds = cycle(PARTS), cycle(PARTS[:7])
    negations = cycle((("-", "", ""), ("", "", "-"), ("", "-", ""), ("-", "-", ""), ("-", "-", "-")))
    for name in spellings(f"vmad {SOME_SIGNS}|s32.u32.u32 po? sat? shr7|shr15?"):
        yield written(f"{name} %r0, %x0, %x1, %x2", "u32", "u32 u32 u32")
        a, b, c = ("", "", "") if ".po" in name else next(negations)
        sources = f"{a}%x0{next(firsts)}, {b}%x1{next(seconds)}, {c}%x2"
        yield written(f"{name} %r0, {sources}", "u32", "u32 u32 u32")


def simd(count):
    kind, masks, selectors = LANES[count]
    masks, firsts, seconds = cycle(masks), cycle(selectors), cycle(selectors[1:])
    operations = "|".join(f"v{name}{count}" for name in ("add", "sub", "avrg", "absdiff", "min", "max"))
    names = spellings(f"{operations} {SOME_SIGNS} sat|add?")
    for name in names + spellings(f"vset{count} u32.u32|s32.s32|s32.u32 {TESTS} add?"):
        if name.count("u32") == 0 or name.count("s32") == 0:
            yield written(f"{name} %r0, %x0, %x1, %x2", "u32", f"{kind} {kind} u32")
        operands = f"%r0{next(masks)}, %x0{next(firsts)}, %x1{next(seconds)}, %x2"
        yield written(f"{name} {operands}", "u32", f"{kind} {kind} u32")
