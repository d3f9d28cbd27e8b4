"""`wgmma`: each type, each layout of shared memory, and the widest shapes."""

from tests.conformance.form import WARPGROUP, form, spellings, vector
from tests.conformance.forms.matrix import BITS, INPUTS, RESULTS

TYPES = (
    "f32|f16 f16.f16",
    "f32 bf16.bf16|tf32.tf32",
    "f32.e4m3.e5m2|f16.e4m3.e4m3",
    "satfinite.s32.s8.s8",
)
SWIZZLES = {16: 0, 32: 3, 64: 2, 128: 1}
FILL = "bar.sync 0;" + "".join(
    f" st.shared.v4.b32 [%own+{16 * turn}], {{{', '.join(f'%x{(turn + n) % 4}' for n in range(4))}}};"
    for turn in range(4)
)
FILL += """ fence.proxy.async; bar.sync 0; .reg .b32 %start; .reg .b64 %base, %a, %b;
    mad.lo.s32 %start, %thread, -64, %own; shr.u32 %start, %start, 4; cvt.u64.u32 %base, %start;"""


def descriptor(span=16, start=0, leading=128, stride=512, base_offset=0):
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | SWIZZLES[span] << 62


def product(types, note="", *, n=8, selector=None, a=None, b=None, scales="1, 1, 1", transposed=(0, 0)):
    """A comes from registers unless it has a descriptor. A `selector` makes it sparse."""
    result, left, right = (word for word in types.split(".") if word in BITS)
    sparse, count = selector is not None, n * BITS[result] // 64
    name = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n{n}k{256 // BITS[left] << sparse}.{types}"
    operands = [vector("d", 0, count), vector("x", 4, 4) if a is None else "%a", "%b"]
    operands += [f"%x12, {selector}"] * sparse + [scales[0] if result == "s32" else scales]
    operands += map(str, transposed[a is None :] if BITS[left] == 16 else ())
    code = f"{FILL} add.u64 %a, %base, {a or 0:#x}; add.u64 %b, %base, {b or descriptor():#x};"
    code += f" .reg .b32 %d<{count}>;" + "".join(f" mov.b32 %d{i}, %x{8 + i % 4};" for i in range(count))
    code += f" wgmma.fence.sync.aligned; {name} {', '.join(operands)};"
    code += " wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    code += "".join(f" mov.b32 %r{i}, %d{i};" for i in range(count)) if count <= 4 else fold(result, count)
    kinds = [INPUTS.get(type, "word") for type in (right, left, result) for _ in range(4)]
    inputs = " ".join([*kinds, "singles" if left == "tf32" else "pairs"])
    results = " ".join([RESULTS[result]] * count) if count <= 4 else "b32"
    return form(f"{name} {note}".strip(), results, inputs, code, setting=WARPGROUP)


def fold(result, count):
    """A hash of the accumulator, with a number in place of each NaN."""
    clean = {"f32": "min.f32 {0}, {0}, 0f7F7FFFFF;", "f16": "min.f16x2 {0}, {0}, %flag;", "s32": ""}[result]
    steps = (f" {clean.format(f'%d{i}')} mad.lo.u32 %r0, %r0, 31, %d{i};" for i in range(count))
    return " mov.b32 %flag, 0x7bff7bff; mov.b32 %r0, 0;" + "".join(steps)


def forms():
    for types in (name for pattern in TYPES for name in spellings(pattern)):
        yield product(types)
        yield product(types, selector=int("16" in types[3:] or "tf32" in types))
    yield product("f32.e5m2.e5m2")
    yield product("s32.u8.s8")
    yield product("s32.b1.b1.and.popc")
    yield product("f32.f16.f16", "first selector", selector=0)
    for types in ("f32.bf16.bf16", "f32.tf32.tf32", "f16.e4m3.e4m3"):
        yield product(types, "negated", scales="1, 1, -1", a=descriptor(start=1024))
    yield product("f32.f16.f16", "twice negated, from zero", scales="0, -1, -1")
    yield product("f32.f16.f16", "widest", n=256, b=descriptor(stride=240))
    yield product("f16.f16.f16", "wide", n=72)
    for span in SWIZZLES:
        sides = {
            "a": descriptor(span, 32, 256, 8 * min(span, 64)),
            "b": descriptor(span, 2048, 1024, 8 * span),
        }
        yield product("s32.s8.u8", f"rows of {span}", n=16, selector=0, **sides)
        yield product("f32.f16.f16", f"transposed rows of {span}", n=72, transposed=(1, 1), **sides)
    yield product("f32.f16.f16", "transposed", selector=0, b=descriptor(64), transposed=(0, 1))
    yield product("s32.s8.u8", "base offset", b=descriptor(128, 384 + 64, base_offset=3))
