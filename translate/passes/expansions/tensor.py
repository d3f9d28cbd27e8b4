"""Copies through a tensor map, and the instructions that edit one.

A copy is a loop over the rows of its box, and in that a loop over chunks. Its arithmetic is in
`lowering/instructions/tensor.py`. What the hardware calls an illegal instruction, such as a map of another
rank, traps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from zluda_trace.common import ptx, tensor_map
from zluda_trace.common.tensor_map import CHUNK, Field, Type
from zluda_trace.translate.passes.expansions.bulk import (
    FOUR_WORDS,
    MULTICAST,
    REDUCTIONS,
    SIGNAL,
    each_receiver,
    signal,
)
from zluda_trace.translate.passes.expansions.code import LANE, Code, Source, expansion
from zluda_trace.translate.passes.rewrite import branch

RANKS = "1d|2d|3d|4d|5d"
_Types = dict[str, tuple[Type, ...]]
_HALVES: _Types = {"noftz.f16x2": (Type.F16,), "noftz.bf16x2": (Type.BF16,)}
_EXTREMES: _Types = {
    "u32": (Type.U32,),
    "s32": (Type.S32,),
    "u64": (Type.U64,),
    "s64": (Type.S64,),
    **_HALVES,
}
_REDUCIBLE: dict[str, _Types] = {
    "add": {
        "u32": (Type.U32, Type.S32),
        "u64": (Type.U64,),
        "#noftz.f32": (Type.F32,),
        "f32": (Type.F32_FTZ,),
        "f64": (Type.F64,),
        **_HALVES,
    },
    **dict.fromkeys(("min", "max"), _EXTREMES),
    **{name: {"u32": (Type.U32,)} for name in ("inc", "dec")},
    **{name: {"b32": (Type.U32, Type.S32), "b64": (Type.U64,)} for name in ("and", "or", "xor")},
}
"""For each operation, the type of `red` for the types of map that the hardware takes."""


class _Chunk(NamedTuple):
    in_global: ptx.Register
    in_shared: ptx.Register
    inside: ptx.Register
    """How many of its bytes are within the tensor."""


class _Box:
    """The one that the operand `[map, {coordinates}]` names."""

    def __init__(self, code: Code, index: int) -> None:
        self.code, (rank,) = code, code.chosen(RANKS)
        self.rank = int(rank[0])
        self.kind = rank + ".im2col" * bool(code.chosen("im2col|im2col_no_offs"))
        pointer, operand = code.address(index, ""), code.operand(index)
        assert isinstance(operand, ptx.Address)
        self.start = _list(code, operand.more[0] if operand.more else None, self.rank, "b32")
        self.offsets = (
            _list(code, code.operand(3), self.rank - 2, "b16") if code.has("im2col") else ptx.Vector(())
        )
        offsets = range(0, 4 * tensor_map.COPY_WORDS, 16)
        loads = (code.values("ld.v4.b32", FOUR_WORDS, ptx.Address(pointer, offset)) for offset in offsets)
        self.map = ptx.Vector(tuple(word for words in loads for word in words))

    @contextmanager
    def chunks(self, shared: ptx.Register, moved: ptx.Register | None = None) -> Iterator[_Chunk]:
        """The bytes of the box are added to `moved`."""
        code, shared = self.code, self.code.value("cvt.u32.u64", shared, type="b32")
        name = f"tensor#begin.{self.kind}" + ".global" * code.has("bulk_group")
        row_bytes, illegal = code.values(name, "b32 pred", self.map, self.start, shared)
        with code.when(illegal):
            code.emit("trap")
        position, row = _list(code, self.start, self.rank, "b32"), code.value("mov.u32", 0)
        code.statements.append(again := code.names.label())
        with code.repeat(row_bytes, CHUNK) as offset:
            where = (self.map, position, self.offsets, shared, row, offset)
            yield _Chunk(*code.values(f"tensor#locate.{self.kind}", "b64 b32 b32", *where))
        if moved:
            code.emit("add.u32", moved, moved, row_bytes)
        code.emit("add.u32", row, row, 1)
        more = code.names.register("pred")
        code.emit(
            f"tensor#next.{self.kind}",
            ptx.Vector((*position.items, more)),
            self.map,
            position,
            self.start,
            row,
        )
        code.statements.append(branch(code.origin, again, more))


def _list(code: Code, operand: ptx.Operand | None, count: int, type: str) -> ptx.Vector:
    """A copy of it, in new registers."""
    if not isinstance(operand, ptx.Vector) or len(operand.items) != count:
        raise ptx.PtxError(f"expected {count} {'coordinates' if type == 'b32' else 'offsets'} in braces")
    return ptx.Vector(tuple(code.value(f"mov.{type}", item) for item in operand.items))


@expansion(
    f"cp async bulk tensor {RANKS} shared::cta|shared::cluster global {{tile}} {SIGNAL} {{{MULTICAST}}} "
    "{L2::cache_hint}",
    f"cp async bulk tensor 3d|4d|5d shared::cta|shared::cluster global im2col {SIGNAL} {{{MULTICAST}}} "
    "{L2::cache_hint}",
)
def load(code: Code) -> None:
    box, mask = _Box(code, 1), code.operand(3 + code.has("im2col")) if code.has(MULTICAST) else None
    with each_receiver(code, mask, code.address(0, "shared"), code.address(2, "shared")) as (to, mbarrier):
        moved = code.value("mov.u32", 0)
        with box.chunks(to, moved) as chunk:
            words = code.values(
                "tensor#load.global", FOUR_WORDS, ptx.Address(chunk.in_global), chunk.inside, box.map
            )
            code.emit("st.shared.v4.b32", ptx.Address(chunk.in_shared), ptx.Vector(words))
        signal(code, mbarrier, moved)


@expansion(
    *(
        f"cp {reduce} async bulk tensor {mode} global shared::cta bulk_group {{L2::cache_hint}}"
        for mode in (f"{RANKS} {{tile}}", "3d|4d|5d im2col_no_offs")
        for reduce in ("", f"reduce {REDUCTIONS}")
    )
)
def store(code: Code) -> None:
    """Like the hardware, it writes the whole of a chunk in which a row of the tensor ends."""
    box = _Box(code, 0)
    with (
        box.chunks(code.address(1, "shared")) as chunk,
        code.when(code.value("setp.ne.u32", chunk.inside, 0)),
    ):
        if code.has("reduce"):
            _reduce(code, box, chunk)
        else:
            words = code.values("ld.shared.v4.b32", FOUR_WORDS, ptx.Address(chunk.in_shared))
            code.emit("st.global.v4.b32", ptx.Address(chunk.in_global), ptx.Vector(words))


def _reduce(code: Code, box: _Box, chunk: _Chunk) -> None:
    (operation,), (word, low, width, _), done = code.chosen(REDUCTIONS), tensor_map.TYPE, code.names.label()
    own_type = code.value("shl.b32", 1, code.value("bfe.u32", box.map.items[word], low, width))
    for name, types in _REDUCIBLE[operation].items():
        bits = ptx.TYPE_BITS[name.rpartition(".")[2]]
        with code.when(
            code.value("setp.ne.u32", code.value("and.b32", own_type, sum(1 << t for t in types)), 0)
        ):
            with code.repeat(CHUNK, bits // 8) as offset:
                value = code.value(
                    f"ld.shared.b{bits}", ptx.Address(code.value("add.u32", chunk.in_shared, offset))
                )
                place = code.value("mad.wide.u32", offset, 1, chunk.in_global, type="b64")
                code.emit(f"red.global.{operation}.{name}", ptx.Address(place), value)
            code.statements.append(branch(code.origin, done))
    code.emit("trap")
    code.statements.append(done)


@expansion(f"cp async bulk prefetch tensor {RANKS} L2 global {{tile|im2col}} {{L2::cache_hint}}")
def prefetch(code: Code) -> None:
    pass


_REPLACE = "tensormap replace tile {global|shared::cta} b1024"
_BY_AXIS = {"box_dim": tensor_map.BOX, "global_dim": tensor_map.SIZES, "element_stride": tensor_map.STEPS}
_CHOICES = {
    "interleave_layout": (tensor_map.INTERLEAVE, 3),
    "swizzle_mode": (tensor_map.SWIZZLE, 4),
    "fill_mode": (tensor_map.NAN_FILL, 2),
}


@expansion(
    f"{_REPLACE} global_address|global_stride b64",
    f"{_REPLACE} rank|elemtype|{'|'.join([*_BY_AXIS, *_CHOICES])} b32",
)
def replace(code: Code) -> None:
    space = "".join(code.chosen("global|shared::cta"))
    pointer = code.address(0, space)

    def put(field: Field, bits: Source) -> None:
        place = ptx.Address(pointer, 4 * field.word)
        word = code.value("bfi.b32", bits, code.value(f"ld.{space}.b32", place), field.low, field.width)
        code.emit(f"st.{space}.b32", place, word)

    if code.has("global_address"):
        code.emit(f"st.{space}.b64", ptx.Address(pointer), code.operand(1))
    elif code.has("global_stride"):
        chunks = code.value("div.u64", code.operand(2), CHUNK)
        fields = tensor_map.STRIDES[code.integer(1, *range(len(tensor_map.STRIDES)))]
        for field, half in zip(fields, code.values("mov.b64", "b32 b32", chunks), strict=True):
            put(field, half)
    elif code.has("rank"):
        put(tensor_map.RANK, code.operand(1))
    elif code.has("elemtype"):
        type = Type(code.integer(1, *range(len(Type))))
        put(tensor_map.TYPE, int(type.stored))
        if type != type.stored:
            put(tensor_map.ROUND_TO_TF32, 1)
    elif names := code.chosen("|".join(_BY_AXIS)):
        field = _BY_AXIS[names[0]][code.integer(1, *range(tensor_map.MAX_RANK))]
        put(field, code.value("sub.u32", code.operand(2), field.bias))
    else:
        field, count = _CHOICES[code.chosen("|".join(_CHOICES))[0]]
        put(field, code.integer(1, *range(count)))


@expansion(
    "tensormap cp_fenceproxy global shared::cta tensormap::generic release cta|cluster|gpu|sys sync aligned"
)
def publish(code: Code) -> None:
    """Each lane copies a word."""
    code.integer(2, tensor_map.SIZE)
    to, source = (
        code.value("mad.wide.u32", LANE, 4, code.address(index, space), type="b64")
        for index, space in enumerate(("global", "shared"))
    )
    code.emit("bar.warp.sync", -1)
    code.emit("st.global.b32", ptx.Address(to), code.value("ld.shared.b32", ptx.Address(source)))
    code.emit("bar.warp.sync", -1)
    code.emit(".".join(["fence.release", *code.chosen("cta|cluster|gpu|sys")]))
