"""A launch's footprint, by running its kernel's slice once for all threads, on intervals.

Thread and block numbers range over the launch's shape, and whatever is loaded from memory is unknown. Loops
are followed turn by turn, since that keeps a counter and a moving pointer in step. After `_TURNS` they are
widened.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from zluda_trace.common import ptx
from zluda_trace.tracer.footprints import MOST_BYTES, Ranges
from zluda_trace.tracer.footprints.intervals import TYPES, Interval, Value, add, hull, where, widened, wrapped
from zluda_trace.tracer.footprints.slices import (
    Assign,
    Branch,
    Condition,
    Parameter,
    Slice,
    Source,
    Store,
    Unbounded,
)

_TURNS = 128
_MOST_STATEMENTS = 30_000
_PREDICATE, _ADDRESS = TYPES["pred"], TYPES["u64"]

State = dict[str, Interval]
"""The registers that are not unknown."""


class KernelFootprint:
    def __init__(self, kernel: ptx.Function) -> None:
        """Raises `Unbounded` if no launch of it has a bound."""
        if kernel.module.address_size != 64 or "blocksareclusters" in kernel.signature.directives:
            raise Unbounded
        self._slice = Slice(kernel)
        self._required_block = kernel.signature.directives.get("reqntid")
        self._fields = {
            source
            for block in self._slice.blocks
            for statement in block
            if isinstance(statement, Assign)
            for source in statement.sources
            if isinstance(source, Parameter)
        }
        mask = bytearray(kernel.signature.param_bytes)
        for offset, type in self._fields:
            mask[offset : offset + type.bits // 8] = b"\xff" * (type.bits // 8)
        self.mask = bytes(mask)

    def ranges(self, arguments: bytes, shape: tuple[int, ...]) -> Ranges | None:
        if len(arguments) < len(self.mask):
            return None
        if self._required_block and shape[3:] != (*self._required_block, 1, 1)[:3]:
            return None  # it fails, or the driver chooses the block
        fixed: dict[Source, Interval] = {"%%laneid": (0, 31)}
        for name, sizes in (("ctaid", shape[:3]), ("tid", shape[3:])):
            for axis, size in zip("xyz", sizes, strict=True):
                fixed[f"%%{name}.{axis}"], fixed[f"%%n{name}.{axis}"] = (0, max(size, 1) - 1), (size, size)
        for field in self._fields:
            data = arguments[field.offset : field.offset + field.type.bits // 8]
            fixed[field] = (number := int.from_bytes(data, "little", signed=field.type.signed)), number
        with suppress(Unbounded):
            return _merged(_Run(self._slice, fixed).stored.values())
        return None


class _Run:
    def __init__(self, code: Slice, fixed: dict[Source, Interval]) -> None:
        self.stored: dict[int, Interval] = {}
        """The first and the last byte of each store."""
        self._code, self._fixed = code, fixed
        self._pending: dict[int, State] = {0: {}}
        self._at_loops: dict[int, State] = {}
        self._turns: Counter[int] = Counter()
        done = 0
        while self._pending:
            index = min(self._pending)
            self._run_block(index, self._pending.pop(index))
            if (done := done + 1 + len(code.blocks[index])) > _MOST_STATEMENTS:
                raise Unbounded

    def _run_block(self, index: int, state: State) -> None:
        for statement in self._code.blocks[index]:
            guard = statement.guard
            met = self._where(state, guard, True) if guard else state
            if isinstance(statement, Assign):
                if met is not None:
                    self._assign(statement, met, state)
            elif isinstance(statement, Store):
                if met is not None:
                    self._store(statement, met)
            else:
                if met is not None and statement.target is not None:
                    self._branch(statement, self._code.labels[statement.target], index, state, met)
                if not guard or (rest := self._where(state, guard, False)) is None:
                    return
                state = rest
        if index + 1 < len(self._code.blocks):
            self._reach(index + 1, state)

    def _value(self, state: State, source: Source) -> Value:
        if isinstance(source, int):
            return source, source
        return (state.get(source) if isinstance(source, str) else None) or self._fixed.get(source)

    def _assign(self, assign: Assign, met: State, state: State) -> None:
        value = wrapped(
            assign.operation(*(self._value(met, source) for source in assign.sources)), assign.bits
        )
        if assign.guard and self._where(state, assign.guard, False) is not None:
            value = hull(value, state.get(assign.register))
        _set(state, assign.register, value)

    def _store(self, store: Store, state: State) -> None:
        first, last = _ADDRESS.read(add(state.get(store.base), (store.offset, store.offset + store.size - 1)))
        before = self.stored.get(id(store), (first, last))
        first, last = self.stored[id(store)] = min(first, before[0]), max(last, before[1])
        if last - first > MOST_BYTES:
            raise Unbounded

    def _branch(self, branch: Branch, target: int, index: int, state: State, met: State) -> None:
        if target <= index:
            self._turns[target] += 1
            old = self._at_loops.get(target)
            if old is not None and self._turns[target] > _TURNS:
                # Widening comes first, so that the loop's own test bounds its counter again.
                wide = {
                    key: widened(old[key], state[key], self._code.bits[key]) for key in old.keys() & state
                }
                met = {key: value for key, value in wide.items() if value}
                met = _joined(old, (branch.guard and self._where(met, branch.guard, True)) or met)
            if met == old:
                return
            self._at_loops[target] = met
        self._reach(target, dict(met))

    def _reach(self, index: int, state: State) -> None:
        self._pending[index] = _joined(self._pending[index], state) if index in self._pending else state

    def _where(self, state: State, condition: Condition, is_met: bool) -> State | None:
        """A new state, of the threads for which it is met or is not. None if there are none."""
        wanted = int(condition.holds == is_met)
        if wanted not in _PREDICATE.read(state.get(condition.predicate)):
            return None
        state = dict(state)
        if condition.predicate in self._code.bits:
            state[condition.predicate] = -wanted, -wanted
        for name, type, sources in condition.if_true if is_met else condition.if_false:
            if not (left := where(name, *(type.read(self._value(state, source)) for source in sources))):
                return None
            for source, value in zip(sources, left, strict=True):
                if isinstance(source, str) and self._code.bits.get(source) == type.bits:
                    _narrow(state, source, wrapped(value, type.bits))
        return state


def _set(state: State, register: str, value: Value) -> None:
    if value:
        state[register] = value
    else:
        state.pop(register, None)


def _narrow(state: State, register: str, value: Value) -> None:
    """Both hold, so the shorter will do."""
    old = state.get(register)
    if value and (not old or value[1] - value[0] < old[1] - old[0]):
        state[register] = value


def _joined(a: State, b: State) -> State:
    return {key: (min(x[0], y[0]), max(x[1], y[1])) for key, x in a.items() if (y := b.get(key))}


def _merged(intervals: Iterable[Interval]) -> Ranges:
    ranges: Ranges = []
    for first, last in sorted(intervals):
        if ranges and first <= sum(ranges[-1]):
            start, size = ranges.pop()
            first, last = start, max(last, start + size - 1)
        ranges.append((first, last + 1 - first))
    return ranges
