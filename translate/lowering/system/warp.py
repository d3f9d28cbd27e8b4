"""Barriers, and instructions in which the lanes of a warp exchange values."""

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported, rule
from zluda_trace.translate.lowering.target import Barrier


def members(op: Op, index: int) -> Value:
    """The forms from before `.sync` take whichever lanes are active."""
    return op.source(index, "b32") if op.has("sync") else op.target.active()


@rule("shfl {sync} up|down|bfly|idx b32")
def shuffle(op: Op) -> None:
    lane, delta, control = op.target.special("laneid"), op.source(2) & 31, op.source(3)
    segment = control >> 8 & 31
    first = lane & segment
    last = first | control & 31 & ~segment
    if op.has("up"):
        source = lane - delta
        valid = source.sge(last)
    else:
        source = (
            lane + delta if op.has("down") else lane ^ delta if op.has("bfly") else first | delta & ~segment
        )
        valid = source.sle(last)
    op.write_pair(op.target.shuffle(op.source(1), valid.select(source, lane), members(op, 4)), valid)


@rule("vote {sync} all|any|uni pred", "vote {sync} ballot b32")
def vote(op: Op) -> Value:
    predicate, lanes = op.source(1, "pred"), members(op, 2)
    if op.has("all"):
        return op.target.ballot(~predicate, lanes).eq(0)
    votes = op.target.ballot(predicate, lanes)
    if op.has("uni"):
        return votes.eq(0) | op.target.ballot(~predicate, lanes).eq(0)
    return votes.ne(0) if op.has("any") else votes


@rule("activemask b32")
def active_mask(op: Op) -> Value:
    return op.target.active()


@rule("match any|all sync b32|b64")
def match(op: Op) -> Value | None:
    lanes = members(op, 2)
    same, *others = (op.target.match(word, lanes) for word in op.source(1).split(32))
    for other in others:
        same &= other
    if op.has("any"):
        return same
    unanimous = same.eq(op.target.ballot(op.b.const("i1", 1), lanes))
    op.write_pair(unanimous.select(same, 0), unanimous)
    return None


@rule("redux sync add|min|max u32|s32", "redux sync and|or|xor b32")
def reduce(op: Op) -> Value:
    name = op.choice("add|and|or|xor") or op.type[0] + op.choice("min|max")
    return op.target.fold(name, op.source(1), members(op, 2))


@rule("elect sync")
def elect(op: Op) -> None:
    present = op.target.ballot(op.b.const("i1", 1), members(op, 1))
    leader = op.b.intrinsic("cttz", present, extra="i1 false")
    op.write_pair(leader, leader.eq(op.target.special("laneid")))


@rule("bar warp sync")
def sync_warp(op: Op) -> None:
    op.target.sync_warp(op.source(0, "b32"))


def _barrier(op: Op, first: int, counted: bool, vote: Value | None = None) -> Value | None:
    number = op.operand(first)
    if isinstance(number, ptx.Immediate) and not 0 <= number.value < 16:
        raise Unsupported("barriers are numbered 0 to 15")
    threads = op.source(first + 1, "u32") if counted else None
    return op.target.barrier(Barrier(op.read(number, "u32"), threads, not op.has("arrive"), vote))


@rule("bar|barrier {cta} sync|arrive {aligned}")
def barrier(op: Op) -> None:
    _barrier(op, 0, op.has("arrive") or len(op.operands) > 1)


@rule("barrier cluster arrive|wait {release|relaxed|acquire} {aligned}")
def cluster_barrier(op: Op) -> None:
    op.target.cluster_barrier(op.has("wait"))


@rule("bar|barrier {cta} red popc {aligned} u32", "bar|barrier {cta} red and|or {aligned} pred")
def barrier_vote(op: Op) -> Value:
    predicate = op.source(-1, "pred")
    count = _barrier(op, 1, len(op.operands) > 3, ~predicate if op.has("and") else predicate)
    assert count is not None
    return count if op.has("popc") else count.eq(0) if op.has("and") else count.ne(0)
