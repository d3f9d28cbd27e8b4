"""Surface loads, stores, reductions and queries."""

from tests.conformance.form import form, spellings, vector
from tests.conformance.images import FORMATS, LAYERED, SURFACE
from zluda_trace.translate.device import ArrayShape, Texture

# Each has one texel for each case.
SHAPES = {
    "1d": (2048, 0, 0, 0),
    "2d": (16, 128, 0, 0),
    "3d": (16, 8, 16, 0),
    "a1d": (16, 0, 128, LAYERED),
    "a2d": (16, 8, 16, LAYERED),
}
COORDINATES = {
    "1d": "{%x}",
    "2d": "{%x, %y}",
    "3d": "{%x, %y, %z, %z}",
    "a1d": "{%z, %x}",
    "a2d": "{%z, %x, %y, %y}",
}
TEXELS = {1: ("u8", 1), 2: ("u16", 1), 4: ("u32", 1), 8: ("u32", 2), 16: ("u32", 4)}
ACCESSES = "b8|b16|b32|b64|v2.b8|v2.b16|v2.b32|v2.b64|v4.b8|v4.b16|v4.b32"


def surface(geometry, size):
    width, height, depth, flags = SHAPES[geometry]
    texel, channels = TEXELS[size]
    return Texture(
        "array", 0, ArrayShape(width, height, depth, FORMATS[texel], channels, flags | SURFACE), surface=True
    )


def own_texel(geometry, size):
    width, height, _, _ = SHAPES[geometry]
    code = f".reg .b32 %x, %y, %z; rem.u32 %x, %case, {width}; div.u32 %z, %case, {width};"
    return code + f" rem.u32 %y, %z, {height or 1}; div.u32 %z, %z, {height or 1}; mul.lo.u32 %x, %x, {size};"


def forms():
    for geometry in SHAPES:
        at = f"[%image, {COORDINATES[geometry]}]"
        for access in ACCESSES.split("|") if geometry == "2d" else ("b32",):
            count, bits = int(access[1]) if access[0] == "v" else 1, int(access.rpartition("b")[2])
            size, kinds = count * bits // 8, " ".join([f"b{bits}"] * count)
            options = {"texture": surface(geometry, size), "alone": True}
            results, sources = vector("r", 0, count), vector("x", 0, count)
            for mode in ("trap", "clamp", "zero") if access == "b32" else ("trap",):
                load, store = (f"{op}.b.{geometry}.{access}.{mode}" for op in ("suld", "sust"))
                start = own_texel(geometry, size)
                if mode == "trap":
                    yield form(load, kinds, "word", f"{start} {load} {results}, {at};", **options)
                else:
                    code = (
                        f".reg .b32 %x, %y, %z; mul.lo.u32 %x, %x0, {size}; mov.b32 %y, %x1; mov.b32 %z, %x2;"
                    )
                    yield form(load, kinds, "index index index", f"{code} {load} {results}, {at};", **options)
                    # The threads of the first column store to the left of it.
                    start += " .reg .pred %p; setp.eq.u32 %p, %x, 0; selp.b32 %x, -8, %x, %p;"
                code = f"{start} {store} {at}, {sources}; max.s32 %x, %x, 0; membar.gl;"
                yield form(
                    store, kinds, kinds, f"{code} suld.b.{geometry}.{access}.trap {results}, {at};", **options
                )
        for name in ("width", "height", "depth"):
            code = f"suq.{name}.b32 %r0, [%image];"
            yield form(f"suq.{name}.b32 of {geometry}", "b32", "word", code, texture=surface(geometry, 4))
    for name in spellings("sured.b add.2d.u32|min.2d.u32|min.2d.s32|max.2d.s32|and.2d.b32|or.2d.b32 trap"):
        code = f"{own_texel('2d', 4)} {name} [%image, {{%x, %y}}], %x0; membar.gl;"
        code += " suld.b.2d.cg.b32.trap {%r0}, [%image, {%x, %y}];"
        yield form(name, "b32", "word", code, texture=surface("2d", 4), alone=True)
