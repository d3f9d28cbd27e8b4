"""A thread's history in words, for `step` and for the viewer."""

from collections.abc import Sequence
from itertools import groupby, takewhile

from zluda_trace.replay.explain.history import ThreadStep, Value

_ADDRESS_LIKE = 1 << 32


def value_text(value: Value | None) -> str:
    if value is None or isinstance(value, bool):
        return "-" if value is None else str(value).lower()
    return f"{value:#x}" if isinstance(value, int) and value >= _ADDRESS_LIKE else str(value)


def differs(step: ThreadStep) -> bool:
    """Whether the reference has other results."""
    return step.reference is not None and step.reference != step.results


def outcome_text(step: ThreadStep) -> str:
    parts = [f"{name} = {value_text(value)}" for name, value in step.results.items()]
    if step.address is not None:
        stored = ", ".join(map(value_text, step.stored))
        parts.append(f"[{step.address:#x}] ← {stored}" if stored else f"at {step.address:#x}")
    if differs(step):
        theirs = ", ".join(map(value_text, (step.reference or {}).values()))
        parts.append(f"≠ {theirs or 'no result'} on the reference")
    return "  ".join(parts if step.executed else ["not executed", *parts])


def lanes_text(values: Sequence[Value | None]) -> str:
    """Neighbours that agree are given once, with their count."""
    runs = ((text, len(list(run))) for text, run in groupby(map(value_text, values)))
    return "  ".join(text + f" ×{count}" * (count > 1) for text, count in runs)


def registers_at(steps: Sequence[ThreadStep], index: int) -> dict[str, Value]:
    """Those of the function that a step is in, once it is over. The last written comes first."""
    registers: dict[str, Value] = {}
    for step in takewhile(lambda step: step.depth >= steps[index].depth, steps[index::-1]):
        for name, value in step.results.items() if step.depth == steps[index].depth else ():
            registers.setdefault(name, value)
    return registers


def store_nearest(steps: Sequence[ThreadStep], line: int | None, address: int) -> int | None:
    """The last execution of that line whose address is nearest to this one, from below."""
    found = [
        (step.address, index)
        for index, step in enumerate(steps)
        if step.line == line and step.address is not None and step.address <= address
    ]
    return max(found)[1] if found else None
