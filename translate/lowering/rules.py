"""The table of instructions: which forms exist, and the function that gives each its meaning.

    @rule("add|sub {sat} s32")
    def saturating(op: Op) -> Value: ...

`passes/patterns.py` says what a pattern is.

Every module in `instructions/` (what a thread computes) and `system/` (memory, calls and synchronisation) is
loaded, so a new rule needs no other change. What an instruction reads, writes and waits on is a fact of PTX,
kept in `common/ptx/effects.py` also for instructions that have no rule yet.
"""

import pkgutil
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.passes.patterns import Entry, PatternTable

Meaning = Callable[[Any], Value | None]
"""It takes an `Op`, which stands above this table because it runs rules."""
_M = TypeVar("_M", bound=Meaning)


class Unsupported(Exception):
    """Raised by a rule or a target. The framework adds the line and the text."""


_RULES = PatternTable[Meaning]()


def rule(*patterns: str) -> Callable[[_M], _M]:
    """A value that the function returns goes to the first operand. Of rules that match, the first wins."""

    def register(meaning: _M) -> _M:
        _RULES.add(patterns, meaning)
        return meaning

    return register


@cache
def table() -> PatternTable[Meaning]:
    """All rules, by opcode."""
    for folder in ("system", "instructions"):
        package = import_module(f"{__package__}.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return _RULES


@lru_cache(maxsize=1 << 14)
def find(opcode: str, modifiers: tuple[str, ...]) -> Entry[Meaning]:
    """Raises `Unsupported`."""
    if opcode not in table():
        raise Unsupported(f"unsupported instruction {opcode}")
    if entry := table().first(opcode, modifiers):
        return entry
    raise Unsupported(f"unsupported instruction {'.'.join((opcode, *modifiers))}")
