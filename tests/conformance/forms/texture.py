"""Texture fetches: every geometry, format, address mode and filter."""

from dataclasses import replace

from tests.conformance.form import form
from tests.conformance.images import CUBEMAP, FORMATS, GATHER, LAYERED
from zluda_trace.translate.device import ArrayShape, Texture

AS_INTEGER, NORMALIZED, SRGB = 1, 2, 16
MODES = ("wrap", "clamp", "mirror", "border")
FILTERS = ("point", "linear")
# The array's width, height, depth and flags, and the coordinates after the layer.
GEOMETRIES = {
    "1d": ((13, 0, 0, 0), 1),
    "2d": ((16, 11, 0, 0), 2),
    "3d": ((8, 7, 12, 0), 3),
    "a1d": ((16, 0, 3, LAYERED), 1),
    "a2d": ((12, 8, 3, LAYERED), 2),
    "cube": ((8, 8, 6, CUBEMAP), 3),
    "acube": ((8, 8, 12, CUBEMAP | LAYERED), 3),
}


def image(geometry, texel="f32", channels=1, mode="clamp", linear=False, flags=0, levels=0, **more):
    width, height, depth, array_flags = GEOMETRIES[geometry][0]
    shape = ArrayShape(width, height, depth, FORMATS[texel], channels, array_flags, levels)
    modes = (MODES.index(mode),) * 3
    border = (0.25, 0.5, 0.75, 1.0) if mode == "border" and not flags & AS_INTEGER else (0.0,) * 4
    texture = Texture(
        "array", 0, shape, address_modes=modes, filter_mode=int(linear), flags=flags, border=border
    )
    return replace(texture, **more)


def describe(texture):
    shape = texture.shape
    texel = next(name for name, code in FORMATS.items() if code == shape.format)
    words = [texture.resource, f"{texel}x{shape.channels}", MODES[texture.address_modes[0]]]
    words += [FILTERS[texture.filter_mode]]
    words += [
        name
        for bit, name in ((AS_INTEGER, "integer"), (NORMALIZED, "normalized"), (SRGB, "srgb"))
        if texture.flags & bit
    ]
    if shape.levels:
        words += [
            f"mip-{FILTERS[texture.mip_filter_mode]}",
            f"{texture.mip_bias}",
            "{}-{}".format(*texture.mip_clamp),
        ]
    return " ".join(words)


def fetch(name, texture, more=(), tail="", note=""):
    """`more` are the kinds of the inputs after the coordinates, which `tail` names as {0}, {1}..."""
    words = name.split(".")
    geometry = next(word for word in words if word in GEOMETRIES)
    kind = "direction" if "cube" in geometry else "unit" if texture.flags & NORMALIZED else "texel"
    inputs = ["layer"] * geometry.startswith("a") + ["index" if words[-1] == "s32" else kind] * GEOMETRIES[
        geometry
    ][1]
    coordinates = [f"%x{i}" for i in range(len(inputs))]
    coordinates += coordinates[-1:] * (len(coordinates) == 3)
    tail = tail.format(*(f"%x{len(inputs) + i}" for i in range(len(more))))
    count = 2 if "v2" in words else 4
    kept = count if words[0] == "tld4" else min(count, texture.shape.channels * 2)
    register = "b16" if words[-2] == "f16" else "b32"
    results = ", ".join(f"%r{i}" if i < kept else f"%t{i}" for i in range(count))
    code = f".reg .{register} %t<4>; {name} {{{results}}}, [%image, {{{', '.join(coordinates)}}}]{tail};"
    label = f"{name}{note} of {describe(texture)}"
    return form(
        label, " ".join([words[-2]] * kept), " ".join([*inputs, *more]), code, texture=texture, alone=True
    )


def forms():
    for geometry in GEOMETRIES:
        name = f"tex.{geometry}.v4.f32.f32"
        for linear in (False, True):
            for mode in MODES[1:2] if "cube" in geometry else MODES:
                yield fetch(name, image(geometry, mode=mode, linear=linear, flags=NORMALIZED))
                if "cube" not in geometry and (mode in ("clamp", "border") or geometry == "1d"):
                    yield fetch(name, image(geometry, mode=mode, linear=linear))
        if "cube" not in geometry:
            for mode in ("clamp", "border"):
                yield fetch(f"tex.{geometry}.v4.f32.s32", image(geometry, mode=mode))
    yield from formats()
    yield from levels()
    yield from gathers()
    yield from queries()


def formats():
    for texel in FORMATS:
        for channels in (1, 2, 4):
            if texel[0] != "f":
                yield fetch(f"tex.2d.v4.{texel[0]}32.f32", image("2d", texel, channels, flags=AS_INTEGER))
            if texel[1:] != "32" or texel[0] == "f":
                yield fetch("tex.2d.v4.f32.f32", image("2d", texel, channels))
        if texel[1:] != "32":
            for geometry in ("1d", "2d"):
                yield fetch(f"tex.{geometry}.v4.f32.f32", image(geometry, texel, linear=True))
    yield fetch("tex.2d.v4.f32.f32", image("2d", "u8", 4, "border", linear=True))
    yield fetch("tex.2d.v4.f32.f32", image("2d", "u8", 4, "border"))
    yield fetch("tex.2d.v4.f32.f32", image("2d", "u8", 4, flags=SRGB))
    yield fetch("tex.2d.v4.u32.f32", image("2d", "u16", 2, "border", flags=AS_INTEGER))
    yield fetch("tex.2d.v4.f16.f32", image("2d", "f16", 4))
    yield fetch("tex.2d.v2.f16x2.f32", image("2d", "f32", 4))
    for texel in ("s8", "u16", "f16"):
        texture = image("2d", texel, 4, "border", linear=True, border=(0.1, -0.3, 0.7019, 2.5))
        yield fetch("tex.2d.v4.f32.f32", texture)
    yield fetch("tex.2d.v4.f32.f32", image("2d", "u8", 4, linear=True))
    yield fetch("tex.3d.v4.f32.f32", image("3d", "f16", 4, linear=True))
    for texel, result, flags in (("f32", "f32", 0), ("u8", "f32", 0), ("s16", "s32", AS_INTEGER)):
        yield fetch(f"tex.1d.v4.{result}.s32", image("1d", texel, 2, flags=flags, resource="linear"))
    for linear in (False, True):
        yield fetch("tex.2d.v4.f32.f32", image("2d", linear=linear, resource="pitch2d", pitch=128))
        yield fetch("tex.2d.v4.f32.f32", image("2d", linear=linear), (), ", {{-2, 3}}", " with an offset")


def levels():
    def mipmap(geometry, **options):
        return image(geometry, flags=NORMALIZED, levels=4, **{"mip_clamp": (0.0, 3.0), **options})

    for geometry in GEOMETRIES:
        for linear in (False, True):
            texture = mipmap(geometry, linear=linear, mip_filter_mode=int(linear))
            yield fetch(f"tex.level.{geometry}.v4.f32.f32", texture, ("level",), ", {0}")
    for options in ({"mip_filter_mode": 1}, {"mip_bias": 0.75}, {"mip_clamp": (1.0, 2.0)}, {"linear": True}):
        yield fetch("tex.level.2d.v4.f32.f32", mipmap("2d", **options), ("level",), ", {0}")
    for options in ({}, {"mip_bias": 1.0}, {"mip_clamp": (1.0, 2.0)}):
        yield fetch("tex.2d.v4.f32.f32", mipmap("2d", **options))
    yield fetch("tex.level.2d.v4.f32.s32", mipmap("2d"), ("few",), ", {0}")
    yield fetch("tex.base.2d.v4.f32.f32", mipmap("2d"))
    for geometry, tail in (("1d", ", {{{0}}}, {{{1}}}"), ("2d", ", {{{0}, {1}}}, {{{2}, {3}}}")):
        name, count = f"tex.grad.{geometry}.v4.f32.f32", tail.count("}") - 4
        yield fetch(name, mipmap(geometry), ("step",) * count, tail)
        blended = fetch(name, mipmap(geometry, mip_filter_mode=1), ("slope",) * count, tail)
        yield replace(blended, bound=near_level, approximate_everywhere=True)


def near_level(inputs, got, expected):
    """The level may be 1/64 off, between texels that are at most 8 apart."""
    return (abs(got[0].view("f4") - expected[0].view("f4")) <= 8 / 64) & (got[1] == expected[1])


def gathers():
    def gatherable(texture):
        return replace(texture, shape=replace(texture.shape, flags=GATHER))

    for component in "rgba":
        yield fetch(f"tld4.{component}.2d.v4.f32.f32", gatherable(image("2d", "f32", 4)))
    for mode in MODES:
        yield fetch(
            "tld4.g.2d.v4.u32.f32", gatherable(image("2d", "u8", 2, mode, flags=AS_INTEGER | NORMALIZED))
        )
    yield fetch("tld4.r.a2d.v4.f32.f32", image("a2d"))
    yield fetch("tld4.r.cube.v4.f32.f32", image("cube", flags=NORMALIZED))


def queries():
    names = ("width", "height", "depth")
    for geometry, count in (
        ("1d", 0),
        ("2d", 4),
        ("3d", 0),
        ("a1d", 0),
        ("a2d", 0),
        ("cube", 0),
        ("acube", 0),
    ):
        texture = image(geometry, flags=NORMALIZED, levels=count, mip_clamp=(0.0, 3.0))
        for name in names:
            code = f"txq.{name}.b32 %r0, [%image];"
            yield form(f"txq.{name}.b32 of {geometry}", "b32", "few", code, texture=texture)
        for name in names if count else ():
            code = f"txq.level.{name}.b32 %r0, [%image], %x0;"
            yield form(f"txq.level.{name}.b32 of {geometry}", "b32", "few", code, texture=texture)
