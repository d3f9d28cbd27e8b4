"""Patterns of instructions, as rules and expansions name the forms that they take.

A pattern is the opcodes, then one slot for each modifier or type. `a|b` is a choice, and braces make a slot
optional. Types keep their order, and other modifiers may come in any: each takes the first free slot that
accepts it. An instruction with a modifier that no pattern accepts is refused, so none is ever ignored by
accident.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from zluda_trace.common.ptx import TYPE_BITS

_Meaning = TypeVar("_Meaning")


@dataclass(frozen=True)
class Entry(Generic[_Meaning]):
    pattern: str
    meaning: _Meaning
    slots: tuple[tuple[frozenset[str], bool], ...]
    """What each accepts, and whether it may stay empty."""

    def accepts(self, modifiers: tuple[str, ...]) -> bool:
        free, last_type = dict(enumerate(self.slots)), -1
        for modifier in modifiers:
            first = last_type + 1 if modifier in TYPE_BITS else 0
            index = next(
                (n for n, (accepted, _) in free.items() if n >= first and modifier in accepted), None
            )
            if index is None:
                return False
            del free[index]
            last_type = index if modifier in TYPE_BITS else last_type
        return all(optional for _, optional in free.values())


class PatternTable(dict[str, list[Entry[_Meaning]]]):
    """By opcode."""

    def add(self, patterns: Iterable[str], meaning: _Meaning) -> None:
        for pattern in patterns:
            opcodes, *words = pattern.split()
            slots = tuple((frozenset(word.strip("{}").split("|")), word[0] == "{") for word in words)
            for opcode in opcodes.split("|"):
                self.setdefault(opcode, []).append(Entry(pattern, meaning, slots))

    def first(self, opcode: str, modifiers: tuple[str, ...]) -> Entry[_Meaning] | None:
        return next((entry for entry in self.get(opcode, ()) if entry.accepts(modifiers)), None)
