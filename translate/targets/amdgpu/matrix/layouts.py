"""Where the words of a fragment are, and moving them from one such layout to another.

A word's place is a few bits: `m0` to `m4` of the row, `n0` to `n3` of the column, `k0` and up of the word
along k, and on a wave of 64 `w` of the warp. A layout says which of them the bits of a lane's number and of a
register's number are.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.targets.amdgpu.target import AmdgpuTarget

Number = TypeVar("Number", int, Value)


def bit_names(axis: str, size: int) -> tuple[str, ...]:
    return tuple(f"{axis}{n}" for n in range(size.bit_length() - 1))


class Layout(NamedTuple):
    lanes: tuple[str, ...]
    """Lowest bit first. Lanes that differ only in a bit with no name hold the same."""
    registers: tuple[str, ...]

    @classmethod
    def of(cls, lanes: Sequence[str], names: Sequence[str]) -> "Layout":
        """Of a matrix with these bits. Those that are not in `lanes` number the registers, in their order."""
        return cls(
            tuple(name if name in names else "" for name in lanes),
            tuple(name for name in names if name not in lanes),
        )

    @property
    def size(self) -> int:
        return 1 << len(self.registers)

    def of_lane(self, lane: Number, names: Sequence[str]) -> Number:
        """The number whose bits are `names`, with only those set that the lane decides."""
        number = lane & 0
        for position, name in enumerate(names):
            if name and name in self.lanes:
                number |= (lane >> self.lanes.index(name) & 1) << position
        return number

    def of_register(self, register: int, names: Sequence[str]) -> int:
        """Likewise, those that the register decides."""
        own = {name: register >> position & 1 for position, name in enumerate(self.registers)}
        return sum(own.get(name, 0) << position for position, name in enumerate(names))


def relayout(target: AmdgpuTarget, words: Sequence[Value], old: Layout, new: Layout) -> list[Value]:
    """A lane can offer only one register to an exchange. So where a bit goes from the registers to the lanes
    and another the opposite way, each lane swaps its registers before and after, and none is exchanged
    twice."""
    if words[0].constant is not None and all(word.constant == words[0].constant for word in words):
        return [words[0]] * new.size
    lane = target.wave_lane()
    to_registers = (name for name in new.registers if name in old.lanes)
    partners = dict(zip(to_registers, (name for name in old.registers if name in new.lanes), strict=False))
    for name, partner in partners.items():
        words = _swapped(words, old.registers.index(partner), old.of_lane(lane, [name]))
    source = new.of_lane(lane, [partners.get(name, name) for name in old.lanes])
    backwards = {partner: name for name, partner in partners.items()}
    chosen_by = [backwards.get(name, name) for name in old.registers]
    own_bits = {n: new.of_lane(lane, [name]) for n, name in enumerate(chosen_by) if name in new.lanes}

    def fetch(register: int, holder: Value, undecided: Mapping[int, Value]) -> Value:
        if not undecided:
            return target.read_wave_lane(words[register], holder)
        (position, bit), *rest = undecided.items()
        low, high = (fetch(register | n << position, holder, dict(rest)) for n in range(2))
        return bit.ne(0).select(high, low)

    moved = [
        fetch(new.of_register(n, chosen_by), source ^ new.of_register(n, old.lanes), own_bits)
        for n in range(new.size)
    ]
    for name, partner in partners.items():
        moved = _swapped(moved, new.registers.index(name), new.of_lane(lane, [partner]))
    return moved


def _swapped(words: Sequence[Value], position: int, bit: Value) -> list[Value]:
    swaps = bit.ne(0)
    return [swaps.select(words[n ^ 1 << position], word) for n, word in enumerate(words)]
