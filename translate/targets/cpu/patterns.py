"""Vector loads and stores for lanes whose places are known relative to one another.

`indices` says where each lane's first element is, counted in elements from the pointer, and the least is 0.
The caller has checked the whole span, so a load may read between the lanes.
"""

from collections.abc import Sequence

from zluda_trace.translate.lowering.ir import Value, bits, mangle
from zluda_trace.translate.targets.cpu.lanes import advance, concatenate, permute, read, write

_FEW = 4
"""So many distinct places are loaded one by one."""
_SPARSEST = 4
"""One vector access may span this many times the elements that its lanes use."""


def is_compact(indices: Sequence[int], count: int) -> bool:
    return max(indices) - min(indices) + count <= _SPARSEST * len(indices) * count


def load(at: Value, type: str, count: int, indices: Sequence[int]) -> list[Value]:
    """One vector for each of a lane's `count` elements."""
    b, distinct, size = at.b, sorted(set(indices)), bits(type) // 8
    if len(distinct) == 1:
        return [b.widen(read(advance(at, n * size), type), len(indices)) for n in range(count)]
    if len(distinct) <= _FEW:
        order = [distinct.index(index) for index in indices]
        return [permute(_collect(at, type, [index + n for index in distinct]), order) for n in range(count)]
    if is_compact(indices, count):
        whole = read(at, type, distinct[-1] + count)
        if indices == list(range(whole.lanes)):
            return [whole]
        return [permute(whole, [index + n for index in indices]) for n in range(count)]
    return [b.gather(type, _pointers(at, size, indices, n)) for n in range(count)]


def store(at: Value, values: Sequence[Value], indices: Sequence[int], active: Value | None) -> None:
    """No two lanes have one place. With no `active` mask, all lanes store and leave no gap."""
    count, lanes = len(values), len(indices)
    if not is_compact(indices, count):
        assert active is not None
        for n, value in enumerate(values):
            name = f"llvm.masked.scatter.{mangle(value.type, lanes)}.v{lanes}p0"
            at.b.call(name, "void", value, _pointers(at, value.bits // 8, indices, n), active)
        return
    if count == 1 and indices == list(range(lanes)):
        write(at, values[0], active)
        return
    sources = {index + n: (n, lane) for lane, index in enumerate(indices) for n in range(count)}
    length = max(indices) + count
    laid_out = [sources.get(position, (0, lanes)) for position in range(length + -length % 8)]
    whole = permute(concatenate(values), [n * lanes + lane % lanes for n, lane in laid_out])
    write(at, whole, None if active is None else permute(active, [lane for _, lane in laid_out]))


def _pointers(at: Value, size: int, indices: Sequence[int], element: int) -> Value:
    return advance(at, at.b.vector("i32", [(index + element) * size for index in indices]))


def _collect(at: Value, type: str, indices: Sequence[int]) -> Value:
    elements = (read(advance(at, index * bits(type) // 8), type) for index in indices)
    return at.b.pack(type, len(indices), elements)
