"""Moves, loads, stores and address conversions.

Most cache hints mean nothing here. `common/ptx/effects.py` has those that make an access coherent.
"""

from dataclasses import replace

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import space_of
from zluda_trace.translate.lowering.access import SCOPES, SPACES, Access
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule

TYPES = "|".join(ptx.TYPE_BITS)
VECTORS = "v2|v4|v8"
HINTS = (
    "{ca|cg|cs|lu|cv|wb|wt} "
    "{L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate} "
    "{L2::evict_normal|L2::evict_first|L2::evict_last} {L2::cache_hint} {L2::64B|L2::128B|L2::256B}"
)
_ACCESS = f"{{{SPACES}}} {HINTS} {{{VECTORS}}} {TYPES}"


def vector_length(op: Op) -> int:
    return int(op.choice(VECTORS, "v1")[1])


@rule(f"mov {{{VECTORS}}} {TYPES}")
def move(op: Op) -> Value | None:
    count = vector_length(op)
    if count == 1:
        return op.sources(1)[0]
    whole = op.operand(1)
    sources: list[ptx.Operand | Value]
    if isinstance(whole, ptx.Special):
        sources = [*(ptx.Special(f"{whole.name}.{axis}") for axis in "xyz"), ptx.Immediate(0)]
    else:
        sources = list(op.items(1, count))
    for destination, source in zip(op.items(0, count), sources, strict=False):
        op.write(destination, op.read(source, op.type))
    return None


def _access(op: Op, index: int) -> Access:
    return op.access(index, f"i{max(ptx.TYPE_BITS[op.type], 8)}", vector_length(op))


@rule(
    f"ld {{weak|volatile|relaxed|acquire}} {{mmio}} {{{SCOPES}}} {{nc}} {_ACCESS}",
    f"ldu {{global}} {{{VECTORS}}} {TYPES}",
)
def load(op: Op) -> None:
    access = _access(op, 1)
    destinations = op.items(0, access.count) if access.count > 1 else [op.operand(0)]
    for last in destinations[:0:-1]:
        if isinstance(last, ptx.Register) and last.key in op.target.flow.routine.read:
            break
        access.unread += 1
    for destination, value in zip(destinations, op.target.load(access), strict=True):
        op.write(destination, value.ne(0) if op.type == "pred" else value, op.signed)


@rule(f"st {{weak|volatile|relaxed|release}} {{mmio}} {{{SCOPES}}} {_ACCESS}")
def store(op: Op) -> None:
    access = _access(op, 0)
    if access.space in ("const", "param"):
        raise Unsupported(f"a kernel cannot write to its .{access.space} space")
    sources = op.items(1, access.count) if access.count > 1 else [op.operand(1)]
    op.target.store(access, [op.read(source, op.type).resize(int(access.type[1:])) for source in sources])


@rule(f"cvta {{to}} {SPACES} u32|u64")
def convert_address(op: Op) -> Value:
    space, source = space_of(op.modifiers), op.operand(1)
    if isinstance(source, ptx.VariableRef):
        if op.has("to") or space not in (source.variable.space, op.target.plan.space_of(source.variable)):
            raise Unsupported(f"{source.variable.name} is not in that space")
        space = op.target.plan.space_of(source.variable)
    address = op.source(1).resize(64)
    if space in op.target.windows:
        address = (op.target.from_generic if op.has("to") else op.target.to_generic)(space, address)
    return address.resize(ptx.TYPE_BITS[op.type])


@rule("mapa {shared::cluster} u32|u64")
def in_other_block(op: Op) -> Value:
    return op.target.in_block(op.source(1), op.source(2, "u32"))


@rule("getctarank {shared::cluster} u32|u64")
def owning_block(op: Op) -> Value:
    return op.target.rank_of(op.source(1))


@rule(f"isspacep {SPACES}")
def is_in_space(op: Op) -> Value:
    """Constant variables are in global memory here, so no address is in `.const`."""
    space, address = space_of(op.modifiers), op.source(1, "b64")
    if space == "global":
        return ~(op.target.in_space("shared", address) | op.target.in_space("local", address))
    return op.target.in_space(space, address) if space in op.target.windows else op.b.const("i1", 0)


@rule(
    "prefetch|prefetchu {global|local|const|param} {L1|L2|L2::evict_last|L2::evict_normal|tensormap}",
    "applypriority {global} L2::evict_normal",
    "discard {global} L2",
    "cp async bulk prefetch L2 global {L2::cache_hint}",
    "cp async {bulk} commit_group|wait_group|wait_all {read}",
    "griddepcontrol launch_dependents|wait",
    "setmaxnreg inc|dec sync aligned u32",
    "pmevent {mask}",
)
def nothing(op: Op) -> None:
    """Hints; and waits for copies and launches that are never asynchronous here."""


@rule(
    "createpolicy {fractional|range|cvt} {global} {L2|L2::evict_last|L2::evict_normal|L2::evict_first|"
    "L2::evict_unchanged} {L2::evict_first|L2::evict_unchanged} b64"
)
def cache_policy(op: Op) -> Value:
    return op.b.const("i64", 0)


@rule("cp async ca|cg shared|shared::cta global {L2::cache_hint} {L2::64B|L2::128B|L2::256B}")
def copy_async(op: Op) -> None:
    """Copies at once. Bytes past the source's size are zeros, and are not read."""
    size = op.integer(2)
    if size not in (4, 8, 16):
        raise Unsupported("cp.async copies 4, 8 or 16 bytes")
    source = op.access(1, "i32", size // 4, "global")
    limit = op.operands[3] if len(op.operands) - op.has("L2::cache_hint") > 3 else None
    if limit is None:
        words = op.target.load(source)
    elif isinstance(limit, ptx.Register) and limit.type == "pred":
        words = op.target.load(replace(source, where=~op.read(limit, "pred")))
    else:
        words = load_first(op, source, op.read(limit, "u32"))
    op.target.store(op.access(0, "i32", size // 4, "shared"), words)


def load_first(op: Op, source: Access, length: Value) -> list[Value]:
    """All of `source`, or else the binary digits of `length`, one load each."""
    address = op.base_of(source).resize(64)
    words = op.target.load(replace(source, where=length.uge(source.size)))
    for size in (size for size in (8, 4, 2, 1) if size < source.size):
        start, wanted = length & -2 * size, (length & size).ne(0) & length.ult(source.size)
        part = Access("global", address + start.resize(64), source.offset, f"i{size * 8}", where=wanted)
        loaded = op.target.load(part)[0].resize(max(size * 8, 32)).split(32)
        for n, piece in enumerate(loaded):
            place, bits = (start >> 2) + n, piece << (start & 3) * 8
            words = [word | place.eq(index).select(bits, 0) for index, word in enumerate(words)]
    return words


@rule("alloca {local} u32|u64")
def allocate(op: Op) -> Value:
    align = op.integer(2) if len(op.operands) > 2 else 8
    if align & align - 1 or not 0 < align <= ptx.syntax.MAX_ALIGNMENT:
        raise Unsupported("the alignment must be a power of two")
    return op.target.allocate(op.source(1).resize(64), align)


@rule("stacksave u32|u64")
def save_stack(op: Op) -> Value:
    return op.target.save_stack()


@rule("stackrestore u32|u64")
def restore_stack(op: Op) -> None:
    op.target.restore_stack(op.source(0).resize(64))
