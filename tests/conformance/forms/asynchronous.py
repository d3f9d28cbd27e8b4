"""Bulk copies, copies through tensor maps, and what the blocks of a cluster send each other.

A block has 2 KiB of its inputs in global memory at %tensor, and 2 KiB more in shared memory at %box. Its
first thread moves some, at coordinates from that thread's inputs. Then each thread gives sixteen bytes.
"""

import struct
from math import prod

from tests.conformance.form import WARPGROUP, form, spellings, vector
from zluda_trace.common.tensor_map import TensorMap, Type

CLUSTER = WARPGROUP._replace(cluster=2)
SIGNAL = "mbarrier::complete_tx::bytes"
BEGIN = """.reg .b32 %box, %bar, %near, %n, %c<5>, %w<4>, %other; .reg .b64 %tensor, %far, %map, %at;
    .reg .b16 %h<3>, %mask; .reg .pred %first, %p, %q;
    setp.eq.u32 %first, %thread, 0; mad.lo.s32 %box, %thread, -64, %own; add.u32 %bar, %box, 4224;
    mad.wide.s32 %tensor, %thread, -64, %cell; add.u64 %map, %tensor, 4096;
    mad.lo.u32 %near, %thread, 16, %box; mad.wide.u32 %far, %thread, 16, %tensor;
    st.global.v4.b32 [%far], {%x0, %x1, %x2, %x3}; st.shared.v4.b32 [%near], {%x4, %x5, %x6, %x7};
    @%first mbarrier.init.shared.b64 [%bar], 1;"""
MAP = """ setp.ge.u32 %p, %thread, 32; @%p bra MADE;
    mad.wide.u32 %at, %lane, 4, %image; ld.global.b32 %n, [%at]; mad.lo.u32 %c0, %lane, 4, %box;
    st.shared.b32 [%c0+4096], %n; bar.warp.sync -1;
    @%first tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%box+4096], %tensor; {}
    bar.warp.sync -1;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned \
[%map], [%box+4096], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%map], 128; MADE:"""
SYNC = " fence.proxy.async; bar.sync 0;"
CLUSTER_SYNC = " fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;"
OTHER = " mov.u32 %other, %cluster_ctarank; xor.b32 %other, %other, 1;"
EXPECT = " @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {};"
FROM_SHARED = """ mov.u32 %n, 0; WAIT: add.u32 %n, %n, 1; setp.lt.u32 %q, %n, 1000000;
    mbarrier.test_wait.parity.acquire.cluster.shared.b64 %p, [%bar], 0; @%p bra DONE; @%q bra WAIT;
    DONE: ld.shared.v4.b32 {%w0, %w1, %w2, %w3}, [%near]; @!%p mov.b32 %w0, 0;"""
FROM_GLOBAL = f""" cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;{SYNC}
    ld.volatile.global.v4.b32 {vector("w", 0, 4)}, [%far];"""
FLOATS = {Type.F16: "f16x2", Type.BF16: "bf16x2", Type.F32: "f32", Type.F32_FTZ: "f32"}


def moving(name, code, kind="word", setting=WARPGROUP, **options):
    """Floats are given as they are, and anything else as a hash."""
    if kind in FLOATS.values():
        results, end = [kind] * 4, "".join(f" mov.b32 %r{n}, %w{n};" for n in range(4))
    else:
        results, end = (
            ["b32"],
            " mov.b32 %r0, 0;" + "".join(f" mad.lo.u32 %r0, %r0, 31, %w{n};" for n in range(4)),
        )
    code = BEGIN + code + end + CLUSTER_SYNC * (setting == CLUSTER)
    return form(
        name,
        " ".join(results),
        " ".join([kind] * 8 + ["few"] * 5),
        code,
        alone=True,
        setting=setting,
        **options,
    )


def tensor(type, sizes, box, steps=(), **options):
    """Its rows are padded to 32 bytes."""
    strides = [-(-sizes[0] * (16 * options.get("interleave", 0) or type.size) // 32) * 32]
    strides += [strides[0] * prod(sizes[1:axis]) for axis in range(2, len(sizes) + 1)]
    assert strides[-1] <= 2048
    return TensorMap(type, sizes, tuple(strides[:-1]), box, steps or (1,) * len(sizes), **options)


def coordinates(map, lowest):
    """Those of im2col must be within its corners, which are 0 or less."""
    rank, spread = len(map.sizes), 1 if map.pixels else 3
    code = "".join(
        f" and.b32 %c{n}, %x{8 + n}, {spread}; add.s32 %c{n}, %c{n}, {lowest};" for n in range(rank)
    )
    code += "".join(f" cvt.u16.u32 %h{n}, %x{12 - n};" for n in range(3))
    return code + " mul.lo.s32 %c0, %c0, 8;" * (not map.interleave), f"[%map, {vector('c', 0, rank)}]"


def load(note, map, size, edits="", kind="word"):
    """`size` is what the mbarrier is to count."""
    rank, (code, operand) = len(map.sizes), coordinates(map, 0 if map.pixels else -1)
    name = (
        f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.{'im2col' if map.pixels else 'tile'}.{SIGNAL}"
    )
    code = MAP.replace("{}", edits) + SYNC + code + " ld.global.b32 %n, [%image+128];" + EXPECT.format("%n")
    offsets = f", {vector('h', 0, rank - 2)}" if map.pixels else ""
    code += f" @%first {name} [%box], {operand}, [%bar]{offsets};"
    return moving(f"{name} {note}", code + FROM_SHARED, kind, buffer=map.encode() + struct.pack("<I", size))


def store(note, map, operation=""):
    code, operand = coordinates(map, 0)
    name = f"cp{'.reduce' * bool(operation)}.async.bulk.tensor.{len(map.sizes)}d.global.shared::cta"
    name += f"{operation and '.'}{operation}{'.im2col_no_offs' if map.pixels else ''}.bulk_group"
    code = f"{MAP.replace('{}', '')}{SYNC}{code} @%first {name} {operand}, [%box];{FROM_GLOBAL}"
    kind = FLOATS.get(map.type, "matrix.bf16" if map.type == Type.F64 else "word") if operation else "word"
    return moving(f"{name} {note}", code, kind, buffer=map.encode())


def forms():
    yield from tiles()
    yield from columns()
    for operation, types in {
        "add": "U32 U64 F16 BF16 F32 F32_FTZ",
        "min": "U32 S32 U64 S64 F16",
        "inc": "U32",
        "xor": "S32 U64",
    }.items():
        for type in types.split():
            yield store(type.lower(), tensor(Type[type], (32, 8), (16, 6)), operation)
    yield edited()
    yield from in_clusters()


def tiles():
    maps = {
        **{f"swizzle {n}": (tensor(Type.U16, (61, 16), (8 << n, 11), swizzle=n), 176 << n) for n in range(4)},
        "rows narrower than the swizzle": (tensor(Type.U16, (61, 16), (24, 9), swizzle=3), 432),
        "steps": (tensor(Type.U32, (19, 20), (12, 8), (2, 3)), 144),
        "five axes": (tensor(Type.U16, (13, 3, 2, 3, 3), (16, 2, 2, 3, 2), (1, 1, 1, 2, 1)), 512),
        "interleaved": (tensor(Type.U16, (6, 5, 2, 2), (8, 3, 2, 2), (2, 1, 1, 1), interleave=1), 384),
        "interleaved widely": (tensor(Type.U16, (5, 3, 2, 2), (8, 2, 1, 2), interleave=2, swizzle=1), 1024),
    }
    for note, (map, size) in maps.items():
        yield load(note, map, size)
        if note not in ("swizzle 1", "swizzle 2"):
            yield store(note, map)
    yield load("one axis", tensor(Type.U64, (21,), (16,)), 128)
    for type in (Type.BF16, Type.F64, Type.TF32):
        yield load(
            f"{type.name.lower()} with NaN", tensor(type, (13, 7), (16, 8), nan_fill=1), 128 * type.size
        )


def columns():
    maps = {
        "of three axes": tensor(Type.U16, (12, 9, 3), (16,), pixels=29, corners=((-2, 1),)),
        "with steps": tensor(
            Type.U16, (16, 5, 6, 2), (16,), (1, 2, 3, 1), pixels=20, corners=((-1, -1), (0, -2))
        ),
        "swizzled": tensor(Type.U16, (24, 4, 4, 2), (32,), pixels=31, corners=((0, 0), (-1, 0)), swizzle=2),
        "of five axes": tensor(
            Type.U16, (8, 3, 3, 3, 2), (8,), pixels=70, corners=((-1, 0), (0, -1), (-1, -1))
        ),
    }
    for note, map in maps.items():
        yield load(note, map, 2 * map.box[0] * map.pixels)
    yield load(
        "interleaved",
        tensor(Type.U16, (6, 5, 2, 2), (8,), pixels=40, corners=((0, -1), (0, -2)), interleave=1),
        640,
    )
    yield store(
        "swizzled", tensor(Type.U16, (24, 4, 4, 2), (16,), pixels=19, corners=((0, -1), (0, 0)), swizzle=1)
    )


def edited():
    """Every field of another map is replaced."""
    fields = (
        "rank 1; elemtype 6; interleave_layout 0; swizzle_mode 2; fill_mode 1; global_stride 0, 96; "
        "global_dim 0, 37; global_dim 1, 12; box_dim 0, 32; box_dim 1, 14; element_stride 1, 2"
    )
    edits = ""
    for name, operands in (field.split(" ", 1) for field in fields.split("; ")):
        bits = 64 if name == "global_stride" else 32
        edits += f" @%first tensormap.replace.tile.{name}.shared::cta.b1024.b{bits} [%box+4096], {operands};"
    return load("with its fields replaced", tensor(Type.U64, (2, 2), (2, 1)), 448, edits)


def in_clusters():
    def sending(name, code, size, before="", **options):
        code = f"{before}{EXPECT.format(size)}{CLUSTER_SYNC}{OTHER}{code}{FROM_SHARED}"
        return moving(name, code, setting=CLUSTER, **options)

    # Each block sends half of the bytes to both.
    halves = " mov.b16 %mask, 3; mad.lo.u32 %n, %other, 1024, %box;"
    name = f"cp.async.bulk.shared::cluster.global.{SIGNAL}.multicast::cluster"
    yield sending(name, f"{halves} @%first {name} [%n], [%tensor+16], 512, [%bar], %mask;", 1024)
    yield sending(
        f"{name} to the other block",
        f"{halves} shl.b16 %mask, 1, %other; @%first {name} [%n], [%tensor], 96, [%bar], %mask;",
        96,
    )
    name, map = name.replace("bulk", "bulk.tensor.2d"), tensor(Type.U16, (61, 16), (64, 8), swizzle=3)
    code, operand = coordinates(map, -1)
    code += f"{halves} @%first {name} [%n], {operand}, [%bar], %mask;"
    yield sending(name, code, 2048, MAP.replace("{}", ""), buffer=map.encode())

    theirs = " mapa.shared::cluster.u32 %c0, %near, %other; mapa.shared::cluster.u32 %c1, %bar, %other;"
    for name in spellings(f"cp async|reduce.async bulk.shared::cluster.shared::cta.{SIGNAL}"):
        name += ".max.s32" * ("reduce" in name)
        yield sending(name, f"{theirs} @%first {name} [%c0+1024], [%box], 800, [%c1];", 800)
    name = f"st.async.weak.shared::cluster.{SIGNAL}.v2.b32"
    yield sending(name, f"{theirs} {name} [%c0+8], {{%x0, %x1}}, [%c1];", 1024)
    name = f"red.async.relaxed.cluster.shared::cluster.{SIGNAL}.add.u32"
    yield sending(name, f"{theirs} {name} [%c0+4], %x0, [%c1];", 512)
