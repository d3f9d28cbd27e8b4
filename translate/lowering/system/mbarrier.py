"""`mbarrier` objects. Their 64 bits are opaque in PTX, and here they are four fields that one addition
updates."""

from dataclasses import replace

from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

_COUNT_MASK = (1 << 21) - 1
_EXPECTED, PHASE, _BYTES = 21, 42, 43
"""Where the fields start. The arrivals that are pending come first; the bytes in flight may be negative."""
_WHERE = "{shared|shared::cta|shared::cluster}"
_HOW = f"{{release|acquire|relaxed}} {{cta|cluster}} {_WHERE}"


def _object(op: Op, index: int, order: str) -> Access:
    return replace(op.access(index, "i64"), order=order, scope="cta")


def _advance(old: Value, change: Value) -> Value:
    state = old + change
    complete = (state & (_COUNT_MASK | -1 << _BYTES)).eq(0)
    return complete.select(state ^ 1 << PHASE | state >> _EXPECTED & _COUNT_MASK, state)


def _change(op: Op, index: int, change: Value) -> Value:
    return op.target.atomic(_object(op, index, "acq_rel"), Update("mbarrier", _advance, (change,)))


def _count(op: Op, index: int) -> Value:
    return op.source(index, "u32").resize(64) & _COUNT_MASK


@rule(f"mbarrier init {_WHERE} b64")
def initialise(op: Op) -> None:
    op.target.store(_object(op, 0, "relaxed"), [_count(op, 1) * (1 << _EXPECTED | 1)])


@rule(f"mbarrier inval {_WHERE} b64")
def invalidate(op: Op) -> None:
    pass


@rule(f"mbarrier arrive|arrive_drop {{noComplete|expect_tx}} {_HOW} b64")
def arrive(op: Op) -> Value:
    counted = len(op.operands) > 2 and not op.has("expect_tx")
    count = _count(op, 2) if counted else op.b.const("i64", 1)
    change = count * -(1 << _EXPECTED | 1) if op.has("arrive_drop") else -count
    return _change(op, 1, change + (_count(op, 2) << _BYTES) if op.has("expect_tx") else change)


@rule(f"mbarrier expect_tx|complete_tx {_HOW} b64")
def count_bytes(op: Op) -> None:
    change = _count(op, 1) << _BYTES
    _change(op, 0, change if op.has("expect_tx") else -change)


@rule(f"cp async mbarrier arrive {{noinc}} {_WHERE} b64")
def arrive_after_copies(op: Op) -> None:
    """The copies are done already. Without `noinc` the arrival only cancels one that this instruction
    adds."""
    if op.has("noinc"):
        _change(op, 0, op.b.const("i64", -1))


@rule(f"mbarrier test_wait|try_wait {{parity}} {_HOW} b64")
def has_passed(op: Op) -> Value:
    phase = op.source(2, "u32").resize(64) if op.has("parity") else op.source(2) >> PHASE
    (state,) = op.target.load(_object(op, 1, "acquire"))
    return ((state >> PHASE ^ phase) & 1).ne(0)


@rule("mbarrier pending_count b64")
def pending(op: Op) -> Value:
    return (op.source(1) & _COUNT_MASK).resize(32)
