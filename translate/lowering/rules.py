"""The table of instructions: which forms exist, and the function that gives each its meaning.

    @rule("add|sub {sat} s32")
    def saturating(op: Op) -> Value: ...

A pattern is the opcodes, then one slot for each modifier or type. `a|b` is a choice, and braces make a slot
optional. Types keep their order, and other modifiers may come in any: each takes the first free slot that
accepts it. An instruction with a modifier that no pattern accepts is refused, so none is ever ignored by
accident.

Every module in `instructions/` (what a thread computes) and `system/` (memory, calls and synchronisation) is
loaded, so a new rule needs no other change. What an instruction reads, writes and waits on is a fact of PTX,
kept in `common/ptx/effects.py` also for instructions that have no rule yet.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

from zluda_trace.common.ptx import TYPE_BITS
from zluda_trace.translate.lowering.ir import Value

Meaning = Callable[[Any], Value | None]
"""It takes an `Op`, which stands above this table because it runs rules."""
_M = TypeVar("_M", bound=Meaning)


class Unsupported(Exception):
    """Raised by a rule or a target. The framework adds the line and the text."""


@dataclass(frozen=True)
class Rule:
    pattern: str
    meaning: Meaning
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


_RULES: dict[str, list[Rule]] = {}


def rule(*patterns: str) -> Callable[[_M], _M]:
    """A value that the function returns goes to the first operand. Of rules that match, the first wins."""

    def register(meaning: _M) -> _M:
        for pattern in patterns:
            opcodes, *words = pattern.split()
            slots = tuple((frozenset(word.strip("{}").split("|")), word[0] == "{") for word in words)
            for opcode in opcodes.split("|"):
                _RULES.setdefault(opcode, []).append(Rule(pattern, meaning, slots))
        return meaning

    return register


@cache
def table() -> dict[str, list[Rule]]:
    """All rules, by opcode."""
    for folder in ("system", "instructions"):
        package = import_module(f"{__package__}.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return _RULES


@lru_cache(maxsize=1 << 14)
def find(opcode: str, modifiers: tuple[str, ...]) -> Rule:
    """Raises `Unsupported`."""
    if opcode not in table():
        raise Unsupported(f"unsupported instruction {opcode}")
    for entry in table()[opcode]:
        if entry.accepts(modifiers):
            return entry
    raise Unsupported(f"unsupported instruction {'.'.join((opcode, *modifiers))}")
