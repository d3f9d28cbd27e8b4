"""Matrix loads, stores and products. Fragments are compared register by register."""

from dataclasses import replace
from functools import partial

from tests.conformance.form import form, spellings, vector
from tests.conformance.rounding import sums_within

BITS = {"f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64, "e4m3": 8, "e5m2": 8}
BITS |= {"u8": 8, "s8": 8, "u4": 4, "s4": 4, "b1": 1}
INPUTS = {t: f"matrix.{t}" for t in ("f16", "bf16", "f32", "f64", "e4m3", "e5m2")}
INPUTS |= {"tf32": "matrix.f32", "s32": "s32"}
RESULTS = {"f16": "f16x2", "f32": "f32", "f64": "f64", "s32": "s32"}
SQUARE = "m16n16k16|m8n32k16|m32n8k16"

MMA = (
    "m8n8k4 row|col row|col f16.f16.f16.f16|f32.f16.f16.f16|f32.f16.f16.f32",
    "m16n8k8|m16n8k16 row.col f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32",
    "m16n8k4|m16n8k8 row.col f32.tf32.tf32.f32",
    "m16n8k32 row.col f32 e4m3|e5m2 e4m3|e5m2 f32",
    "m16n8k16 row.col f32.e4m3.e4m3.f32|f32.e5m2.e4m3.f32|f16.e4m3.e5m2.f16",
    "m16n8k32 row.col f16.e4m3.e4m3.f16|f16.e5m2.e4m3.f16",
    "m8n8k4|m16n8k4|m16n8k8|m16n8k16 row.col f64.f64.f64.f64",
    "m8n8k4 row.col f64.f64.f64.f64 rz|rm|rp",
    "m8n8k16|m16n8k16|m16n8k32 row.col satfinite? s32 s8.s8|u8.s8|u8.u8 s32",
    "m8n8k32|m16n8k32|m16n8k64 row.col satfinite? s32 s4.s4|s4.u4 s32",
    "m8n8k128|m16n8k128|m16n8k256 row.col s32.b1.b1.s32 xor|and popc",
)
# The forms, and how many values their selector takes.
SPARSE = (
    ("m16n8k16 row.col f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32", 4),
    ("m16n8k32 row.col f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32", 2),
    ("m16n8k8 row.col f32.tf32.tf32.f32", 4),
    ("m16n8k16 row.col f32.tf32.tf32.f32", 2),
    ("m16n8k64 row.col f32.e4m3.e4m3.f32|f32.e5m2.e4m3.f32", 1),
    ("m16n8k32 row.col satfinite? s32 s8.s8|u8.s8 s32", 2),
    ("m16n8k64 row.col satfinite? s32 s8.s8|u8.s8 s32", 1),
    ("m16n8k64 row.col s32.s4.u4.s32", 2),
    ("m16n8k128 row.col s32.s4.u4.s32", 1),
)
# Shapes, the types of A and B, and those of the accumulator.
WMMA = (
    (SQUARE, "f16", "f16|f32"),
    (SQUARE, "bf16", "f32"),
    (SQUARE, "s8|u8", "s32"),
    ("m16n16k8", "tf32", "f32"),
    ("m8n8k4", "f64", "f64"),
    ("m8n8k32", "s4|u4", "s32"),
    ("m8n8k128", "b1", "s32"),
)


def dimensions(shape):
    return map(int, shape[1:].replace("n", "k").split("k"))


def registers(elements, t):
    return elements * BITS[t] // 32 // max(BITS[t], 32)


def product(name, types, counts):
    """`types` and `counts` are those of D, A, B and C."""
    inputs = [
        INPUTS.get(t, "word") for t, count in zip(types[1:], counts[1:], strict=True) for _ in range(count)
    ]
    d, a, b, c = counts
    rounds = types[0] in ("f16", "f32") and "m8n8k4" not in name
    bound = partial(sums_within, name, types, counts) if rounds else None
    code = f"{name} {vector('r', 0, d)}, {vector('x', 0, a)}, {vector('x', a, b)}, {vector('x', a + b, c)};"
    return form(name, " ".join([RESULTS[types[0]]] * d), " ".join(inputs), code, fast_bound=bound)


def forms():
    yield from moves()
    for name in (name for pattern in MMA for name in spellings(f"mma.sync.aligned {pattern}")):
        m, n, k = dimensions(name.split(".")[3])
        types = [word for word in name.split(".") if word in BITS]
        copies = 4 if (m, k, types[1]) == (8, 4, "f16") else 1
        sizes = (m * n, m * k, k * n, m * n)
        yield product(name, types, [registers(copies * s, t) for s, t in zip(sizes, types, strict=True)])
    yield from sparse()
    for shapes, factors, accumulators in WMMA:
        for shape in shapes.split("|"):
            for factor in factors.split("|"):
                for accumulator in accumulators.split("|"):
                    yield from wmma(shape, factor, accumulator)


def sparse():
    for pattern, selectors in SPARSE:
        for name in spellings(f"mma.sp::ordered_metadata.sync.aligned {pattern}"):
            m, n, k = dimensions(name.split(".")[4])
            types = [word for word in name.split(".") if word in BITS]
            sizes = (m * n, m * k // 2, k * n, m * n)
            dense = product(name, types, [registers(size, t) for size, t in zip(sizes, types, strict=True)])
            inputs = (*dense.inputs, "singles" if "tf32" in types else "pairs")
            for selector in sorted({0, selectors - 1}):
                code = dense.code.replace(";", f", %x{len(dense.inputs)}, {selector};")
                yield replace(dense, name=f"{name} {selector}", code=code, inputs=inputs)


def fill(first, second):
    """Put the same 2 KiB of distinct 16-bit numbers in each warp's tile."""
    code = f".reg .b32 %t<4>; bar.warp.sync -1; mad.lo.u32 %t0, %lane, 0x200020, {first:#x};"
    for offset in range(0, 64, 16):
        code += "".join(f" add.u32 %t{i}, %t0, {second * i:#x};" for i in (1, 2, 3))
        code += f" st.shared.v4.b32 [%own+{offset}], {vector('t', 0, 4)}; add.u32 %t0, %t3, {second:#x};"
    return code + " bar.warp.sync -1;"


NUMBERED = fill(0x10000, 0x20002)
SCRAMBLED = fill(0x9E3779B9, 0x85EBCA6B // 4)
ROW = " .reg .b32 %row; mul.lo.u32 %row, %lane, 13; and.b32 %row, %row, 31; mad.lo.u32 %row, %row, 48, %tile;"


def moves():
    yield form("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "word")
    for count in (1, 2, 4):
        for rest in spellings(f"sync.aligned.m8n8.x{count} trans? shared.b16"):
            code = f"{NUMBERED}{ROW} ldmatrix.{rest} {vector('r', 0, count)}, [%row];"
            yield form(f"ldmatrix.{rest}", " ".join(["b32"] * count), "word", code)
            code = f"{NUMBERED}{ROW} stmatrix.{rest} [%row], {vector('x', 0, count)}; bar.warp.sync -1;"
            code += f" ld.shared.v4.b32 {vector('r', 0, 4)}, [%row];"
            yield form(f"stmatrix.{rest}", "b32 b32 b32 b32", "word word word word", code)
    for space in ("global.", ""):
        name = f"wmma.load.a.sync.aligned.row.m16n16k16.{space}bf16"
        code = ".reg .b64 %at; mad.wide.s32 %at, %lane, -64, %cell;"
        code += f" st.global.v4.b32 [%cell], {vector('x', 0, 4)};"
        code += " st.global.v4.b32 [%cell+16], {%x3, %x2, %x1, %x0}; bar.warp.sync -1;"
        yield form(
            name, "b32 b32 b32 b32", "word word word word", f"{code} {name} {vector('r', 0, 4)}, [%at], 32;"
        )
    code = f"{NUMBERED}{ROW} .reg .b64 %far; cvt.u64.u32 %far, %row; cvta.shared.u64 %far, %far;"
    name = "ldmatrix.sync.aligned.m8n8.x2.b16"
    yield form(name, "b32 b32", "word", f"{code} {name} {vector('r', 0, 2)}, [%far];")


def wmma(shape, factor, accumulator):
    m, n, k = dimensions(shape)
    counts = {
        "a": registers(m * k, factor),
        "b": registers(k * n, factor),
        "c": registers(m * n, accumulator),
    }
    if factor == "f16":
        counts |= {"a": 8, "b": 8}
    narrow = BITS[factor] < 8
    for part, t, rows, columns in (("a", factor, m, k), ("b", factor, k, n), ("c", accumulator, m, n)):
        count, kind = counts[part], "b64" if t == "f64" else "b32"
        for layout in ("row", "col"):
            if narrow and (part, layout) in (("a", "col"), ("b", "row")):
                continue
            length = columns if layout == "row" else rows
            # Rows are padded where the tile has room, and loads from tight rows leave the stride out.
            padded = length + 128 // BITS[t]
            name = f"wmma.load.{part}.sync.aligned.{layout}.{shape}.shared.{t}"
            stride = f", {padded}" if layout == "row" else ""
            yield form(
                name,
                " ".join([kind] * count),
                "word",
                f"{SCRAMBLED} {name} {vector('r', 0, count)}, [%tile]{stride};",
            )
            if part == "c":
                name = name.replace("load.c", "store.d")
                code = f"{NUMBERED} {name} [%tile], {vector('x', 0, count)}, {length}; bar.warp.sync -1;"
                code += f" .reg .b32 %at; mad.lo.u32 %at, %lane, {count * int(kind[1:]) // 8}, %tile;"
                code += "".join(
                    f" ld.shared.{kind} %r{i}, [%at+{i * int(kind[1:]) // 8}];" for i in range(count)
                )
                yield form(
                    name, " ".join([kind] * count), " ".join(["f64" if t == "f64" else "word"] * count), code
                )
    types = (accumulator, factor, factor, accumulator)
    suffix = f"{accumulator}.{accumulator}" if factor == "f16" else ".".join(types)
    operation = "xor.popc|and.popc" if factor == "b1" else ""
    layouts = "row.col" if narrow or shape[:3] != "m16" else "row.col|col.row"
    rounding = "rz?" if factor == "f64" else ""
    saturation = "satfinite?" if factor in ("s8", "s4") else ""
    for name in spellings(
        f"wmma.mma {operation} sync.aligned {layouts} {shape} {rounding} {suffix} {saturation}"
    ):
        yield product(name, types, [counts[part] for part in "cabc"])
    if factor == "f16" and shape == "m16n16k16":
        other = "f32" if accumulator == "f16" else "f16"
        name = f"wmma.mma.sync.aligned.row.row.{shape}.{other}.{accumulator}"
        yield product(name, (other, *types[1:]), [registers(m * n, other), 8, 8, counts["c"]])
