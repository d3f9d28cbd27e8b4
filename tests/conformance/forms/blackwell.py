"""What sm_120 adds. No card has run these: each has the manual's meaning in NumPy and `ml_dtypes`.

The factors of a product are in a range where its sum is exact, since the manual leaves the rounding open.
"""

from functools import partial

import ml_dtypes
import numpy as np

from tests.conformance.form import Setting, form, spellings, vector
from tests.conformance.values import FLOATS, SMALL_FLOATS, decode, encode

model = partial(form, setting=Setting("sm_120a"))
NUMBERS = SMALL_FLOATS | {
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
SCALES = {"ue8m0": ml_dtypes.float8_e8m0fnu, "ue4m3": ml_dtypes.float8_e4m3fn}
GROUP, MEMBER = np.divmod(np.arange(32), 4)


def forms():
    yield from conversions()
    yield from arithmetic()
    yield from moves()
    for sparse in (False, True):
        for types in ("f32.e2m1.e3m2.f32", "f16.e2m3.e2m1.f16", "f32.e5m2.e4m3.f32")[2 * sparse :]:
            yield product(f"kind::f8f6f4.{types}", sparse)
        yield product(
            "kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e2m1.f32.ue8m0", sparse, 1, (3, 1, 2, 3)
        )
        yield product(
            "kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3", sparse, 4, (0, 0, 0, 1)
        )
    yield product("kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0", False, 2, (2, 1, 0, 2))


def fields(words, width):
    """Along a new last axis, lowest first."""
    return words[..., None] >> np.arange(0, 8 * words.itemsize, width, dtype=words.dtype) & (1 << width) - 1


def pair(source, columns):
    """The two numbers that a conversion takes, the low one first."""
    if source == "f32":
        return [decode(column, np.float32) for column in columns[::-1]]
    return list(decode(fields(columns[0], 16), FLOATS[source[:-2]]).T)


def to_small(to, source, relu, *columns):
    number = NUMBERS[to]
    largest = float(ml_dtypes.finfo(number).max)

    def convert(x):
        x = np.clip(np.where(relu & (x <= 0), 0, x), -largest, largest)
        return encode(np.where(np.isnan(x) & (to not in SMALL_FLOATS), largest, x), number)

    low, high = map(convert, pair(source, columns))
    return [(low | high << np.uint64(4 if to == "e2m1" else 8)).astype("u2")]


def from_small(source, relu, column):
    x = decode(fields(column, 4 if source == "e2m1" else 8)[:, :2], NUMBERS[source])
    return [np.where(relu & (x <= 0), 0, x).astype("f2").view("u4")[:, 0]]


def to_scales(name, *columns):
    def convert(x):
        fraction, exponent = np.frexp(np.clip(np.abs(x), 2.0**-127, 2.0**128))
        power = exponent - 1 + (".rp" in name) * (fraction > 0.5)
        return np.where(np.isnan(x), 255, np.minimum(power + 127, 254 if "satfinite" in name else 255))

    low, high = map(convert, pair(name.split(".")[-1], columns))
    return [(low | high << 8).astype("u2")]


def conversions():
    for name in spellings("cvt.rn.satfinite relu? e2m1x2|e2m3x2|e3m2x2|e4m3x2 f32|f16x2|bf16x2"):
        *_, to, source = name.split(".")
        inputs, operands = ("f32 f32", "%x0, %x1") if source == "f32" else (source, "%x0")
        code = f".reg .b8 %byte; {name} %byte, {operands}; cvt.u16.u8 %r0, %byte;" if to == "e2m1x2" else None
        reference = partial(to_small, to[:4], source, "relu" in name)
        yield model(name, to if to == "e4m3x2" else "b16", inputs, code, reference=reference)
    for name in spellings("cvt.rn relu? f16x2 e2m1x2|e2m3x2|e3m2x2"):
        source = name[-6:-2]
        code = f".reg .b16 %h; and.b16 %h, %x0, 0x3f3f; {name} %r0, %h;"
        if source == "e2m1":
            code = f".reg .b8 %byte; cvt.u8.u16 %byte, %x0; {name} %r0, %byte;"
        mask = 0xFF if source == "e2m1" else 0x3F3F
        reference = partial(
            lambda mask, *rest: from_small(*rest[:-1], rest[-1] & mask), mask, source, "relu" in name
        )
        yield model(name, "f16x2", "e4m3x2", code, reference=reference)
    for name in spellings("cvt rz|rp satfinite? ue8m0x2 f32|bf16x2"):
        yield model(name, "b16", "f32 f32" if "f32" in name else "bf16x2", reference=partial(to_scales, name))

    def from_scales(column):
        return [decode(fields(column, 8), SCALES["ue8m0"]).astype(FLOATS["bf16"]).view("u4")[:, 0]]

    yield model("cvt.rn.bf16x2.ue8m0x2", "bf16x2", "e4m3x2", reference=from_scales)


def arithmetic():
    def meaning(function, kinds, *columns):
        with np.errstate(all="ignore"):
            numbers = (decode(column, FLOATS[kind]) for column, kind in zip(columns, kinds, strict=True))
            return [function(*(x.astype(np.longdouble) for x in numbers)).astype("f4").view("u4")]

    functions = {
        "add.f32.f16": ("f16 f32", np.add),
        "sub.rn.f32.bf16": ("bf16 f32", np.subtract),
        "fma.rn.f32.f16": ("f16 f16 f32", lambda a, b, c: a * b + c),
        "max.abs.f32": ("f32 f32 f32", lambda *all: np.fmax.reduce(np.abs(all))),
        "min.NaN.abs.f32": ("f32 f32 f32", lambda *all: np.minimum.reduce(np.abs(all))),
    }
    for name, (inputs, function) in functions.items():
        yield model(name, "f32", inputs, reference=partial(meaning, function, inputs.split()))


def moves():
    """Each lane has a row of 16 bytes at %own."""
    row = f"bar.warp.sync -1; st.shared.v4.b32 [%own], {vector('x', 0, 4)}; bar.warp.sync -1;"

    def rows(columns, width):
        """By warp, row and element."""
        bits = fields(np.stack(columns, axis=1), 1).reshape(-1, 32, 128)[..., : 16 * width]
        return (bits.reshape(-1, 32, 16, width) << np.arange(width, dtype="u4")).sum(axis=3).astype("u1")

    def load(width, transposed, *columns):
        tall = rows(columns, width)
        if transposed:
            tall = tall.reshape(-1, 2, 16, 16).swapaxes(2, 3)
        return list(tall.reshape(-1, 4, 32, 4).copy().view("u4").swapaxes(0, 1).reshape(4, -1))

    for rest in spellings("m8n16.x4.shared|m16n16.x2.trans.shared b8x16.b4x16_p64|b8x16.b6x16_p32|b8"):
        name, width = f"ldmatrix.sync.aligned.{rest}", int(rest.split(".")[-1][1])
        if width < 8 or "trans" in rest:
            code, reference = (
                f"{row} {name} {vector('r', 0, 4)}, [%own];",
                partial(load, width, "trans" in rest),
            )
            yield model(name, "b32 b32 b32 b32", "word word word word", code, reference=reference)

    def store(*columns):
        matrices = np.zeros((len(columns[0]) // 32, 4, 16, 8), "u1")
        for n, column in enumerate(columns):
            for k, byte in enumerate(np.moveaxis(fields(column.reshape(-1, 32), 8), 2, 0)):
                matrices[:, n, GROUP + k // 2 * 8, 2 * MEMBER + k % 2] = byte
        return list(matrices.swapaxes(2, 3).copy().view("u4").reshape(-1, 4).T.copy())

    name = "stmatrix.sync.aligned.m16n8.x4.trans.shared.b8"
    code = f"bar.warp.sync -1; {name} [%own], {vector('x', 0, 4)}; bar.warp.sync -1;"
    code += f" ld.shared.v4.b32 {vector('r', 0, 4)}, [%own];"
    yield model(name, "b32 b32 b32 b32", "word word word word", code, reference=store)


LIMITED = {
    "e4m3": (0x9F, 0x20),
    "e5m2": (0x8F, 0x30),
    "e3m2": (0x3F, 0),
    "e2m3": (0x3F, 0),
    "e2m1": (0x3C, 0),
}
"""For an element that has a byte: the bits that are random, and those that are set."""


def product(kind, sparse, blocks=0, selectors=()):
    """The inputs are four words of A, four of B, four of C, the sparsity metadata, and two of scales."""
    words = kind.split(".")
    packed, types = words[0].startswith("kind::mxf4"), [word for word in words if word in NUMBERS]
    result, k = "f16" if "f16" in words else "f32", 32 << packed << sparse
    count, right_count = 2 if result == "f16" else 4, 4 if sparse else 2
    masks = [(0xFF, 0) if packed else LIMITED[type] for type in types for _ in range(4)]
    masks += [(0xFF, 0)] * 5 + [(0x7F if "ue4m3" in words else 0xFF, 0)] * 2
    name = f"mma{'.sp::ordered_metadata' * sparse}.sync.aligned.m16n8k{k}.row.col.{kind}"
    code = ".reg .b32 %v<15>;" + "".join(
        f" lop3.b32 %v{n}, %x{n}, {kept * 0x01010101:#x}, {ones * 0x01010101:#x}, 0xea;"
        for n, (kept, ones) in enumerate(masks)
    )
    code += f" {name} {vector('r', 0, count)}, {vector('v', 0, 4)}, {vector('v', 4, right_count)}"
    code += f", {vector('v', 8, count)}{', %v12, 0' * sparse}"
    code += ", %v13, {{{}, {}}}, %v14, {{{}, {}}};".format(*selectors) if blocks else ";"

    def factor(registers, type, lines):
        """By warp, line and k. Registers go down the lines first."""
        bits = np.stack([fields(register, 4 if packed else 8) for register in registers], axis=1)
        bits = bits >> 2 if type == "e2m1" and not packed else bits
        by_place = bits.reshape(len(bits), -1, lines // 8, 8, 4 * bits.shape[-1]).transpose(0, 2, 3, 1, 4)
        return decode(by_place.reshape(len(bits), lines, -1), NUMBERS[type])

    def spread(stored, metadata):
        """Lanes 0 and 2 of a quad describe its first row, and lanes 1 and 3 its second."""
        places = fields(metadata, 2).reshape(-1, 8, 2, 2, 16).transpose(0, 3, 1, 2, 4).reshape(-1, 16, 32)
        dense = np.zeros((len(stored), 16, 64, k // 64))
        index = (places + np.arange(32) // 2 * 4)[..., None]
        np.put_along_axis(dense, index, stored.reshape(len(stored), 16, 32, -1), axis=2)
        return dense.reshape(len(stored), 16, k)

    def scales(register, lanes, byte):
        chosen = fields(register[:, lanes], 8)[..., byte : byte + blocks]
        return decode(chosen, SCALES[words[-1]]).repeat(k // blocks, axis=2)

    def reference(*columns):
        limited = zip(columns, masks, strict=True)
        v = [(x & kept * 0x01010101 | ones * 0x01010101).reshape(-1, 32) for x, (kept, ones) in limited]
        a, b = factor(v[:4], types[0], 16), factor(v[4 : 4 + right_count], types[1], 8)
        a = spread(a, v[12]) if sparse else a
        if blocks:
            rows = np.arange(16)
            a = a * scales(v[13], rows % 8 * 4 + 2 * selectors[1] + rows // 8, selectors[0])
            b = b * scales(v[14], np.arange(8) * 4 + selectors[3], selectors[2])
        c = np.stack(v[8 : 8 + count], axis=2).view(FLOATS[result])
        with np.errstate(all="ignore"):
            d = np.einsum("wik,wjk->wij", a, b)
            d = np.stack([d[:, GROUP + n // 2 * 8, 2 * MEMBER + n % 2] for n in range(4)], axis=2) + c
            return list(d.astype(FLOATS[result]).view("u4").reshape(-1, count).T.copy())

    inputs = (
        ["word"] * 8 + [f"matrix.{result}"] * 4 + ["pairs"] + ["word" if "ue4m3" in words else "scales"] * 2
    )
    results = " ".join(["f16x2" if result == "f16" else "f32"] * count)
    return model(name, results, " ".join(inputs), code, reference=reference)
