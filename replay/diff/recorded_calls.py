"""The calls of two recordings of one program, compared.

What is compared is what the program itself asked and was told: not addresses or handles, not the calls that a
library makes for it, not start-up noise, and not answers that change from run to run.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import func, select

from zluda_trace.replay.diff.align import align
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.display import describe, format_call, status_name
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

_WITH_EFFECT = ("allocate", "transfer", "launch", "compute")
_DEVICE_FACTS = re.compile(r"cu(da)?(DeviceGetAttribute|GetDeviceProperties|DeviceComputeCapability)")
_NAMES_ONE_CARD = re.compile(r"name|uuid|luid|pci|numa|clock|totalGlobalMem|gpuPci", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"0x[0-9a-f]+|[0-9a-f ]+")


@dataclass(frozen=True)
class Made:
    call: r.Call
    name: str
    role: str


class ThreadCalls(NamedTuple):
    """A thread, and the ids between which its calls lie."""

    id: int
    first: int
    last: int


def paired_threads(first: Trace, second: Trace) -> Iterator[tuple[ThreadCalls, ThreadCalls | None]]:
    """Each thread of the first, with the one of the second that did the most similar work."""
    ours, theirs, others = _threads(first), _threads(second), _profiles(second)
    alike: defaultdict[frozenset[tuple[str, int]], list[int]] = defaultdict(list)
    for other in sorted(others, reverse=True):
        alike[frozenset((+others[other]).items())].append(other)
    for thread, profile in _profiles(first).items():

        def distance(other: int, profile: Counter[str] = profile) -> tuple[int, int]:
            return (profile - others[other]).total() + (others[other] - profile).total(), other

        same = alike[frozenset((+profile).items())]
        best = same[-1] if same else min(others, key=distance, default=None)
        yield ours[thread], None if best is None else theirs[best]
        if best is not None:
            alike[frozenset((+others.pop(best)).items())].pop()


def call_differences(
    first: Trace, second: Trace, thread: ThreadCalls, other: ThreadCalls | None
) -> Iterator[r.Divergence]:
    by_runtime = all(
        any(f.library == "runtime" for f in trace.functions.values()) for trace in (first, second)
    )
    theirs = _own_calls(second, other, by_runtime) if other else iter(())
    extra, last = None, None
    for ours, partner in align(
        _own_calls(first, thread, by_runtime), theirs, lambda made: base_name(made.name)
    ):
        if ours is None:
            extra = extra or (partner if partner and partner.role in _WITH_EFFECT else None)
            continue
        last = ours
        if reason := _difference(first, second, ours, partner) or _only_there(extra):
            yield r.Divergence(
                ours.call.id, ours.name, ours.call.status, partner.call.status if partner else None, reason
            )
        extra = None
    if last and (reason := _only_there(extra, "after")) and first.complete:
        yield r.Divergence(last.call.id, last.name, last.call.status, None, reason)


def _only_there(extra: Made | None, when: str = "before") -> str:
    return (
        f"{when} this, only the other recording calls {extra.name} (its call {extra.call.id})"
        if extra
        else ""
    )


def _threads(trace: Trace) -> dict[int, ThreadCalls]:
    calls = table(r.Call).c
    rows = trace.query(select(calls.thread, func.min(calls.id), func.max(calls.id)).group_by(calls.thread))
    return {row[0]: ThreadCalls(*row) for row in rows}


def _profiles(trace: Trace) -> dict[int, Counter[str]]:
    """By thread, the busiest first: how often it called each function and launched each kernel."""
    calls, steps, launches = (table(record).c for record in (r.Call, r.Step, r.Launch))
    profiles: dict[int, Counter[str]] = {}
    called = select(calls.thread, calls.function, func.count()).where(calls.parent.is_(None))
    for thread, function, count in trace.query(called.group_by(calls.thread, calls.function)):
        name = trace.get(r.Function, function).name
        profiles.setdefault(thread, Counter())[base_name(name)] += count * (_role(name) != "noise")
    launched = select(calls.thread, launches.kernel, func.count())
    launched = launched.where(steps.call == calls.id, steps.launch == launches.id)
    for thread, kernel, count in trace.query(launched.group_by(calls.thread, launches.kernel)):
        profiles.setdefault(thread, Counter())[trace.get(r.Kernel, kernel).name] += count
    return dict(sorted(profiles.items(), key=lambda item: -item[1].total()))


def _role(name: str) -> str:
    if _DEVICE_FACTS.fullmatch(base_name(name)):
        return "query"
    known = find(name)
    return known.role if known else "noise"


def _own_calls(trace: Trace, thread: ThreadCalls, by_runtime: bool) -> Iterator[Made]:
    """The calls that the program made; or, unless `by_runtime`, those that the runtime made for it."""
    calls, functions = table(r.Call).c, trace.functions
    roles = {
        key: role
        for key, f in functions.items()
        if (role := _role(f.name)) not in ("noise", "volatile", "range")
    }
    wanted_here = calls.thread == thread.id, calls.id <= thread.last, calls.function.in_(roles)
    for call in trace.scan(r.Call, *wanted_here, start=thread.first):
        function = functions[call.function]
        if by_runtime:
            wanted = call.parent is None
        else:
            above = call.parent and trace.get(r.Call, call.parent)
            under_runtime = above and above.parent is None and trace.function_of(above).library == "runtime"
            wanted = function.library != "runtime" and bool(not above or under_runtime)
        if wanted:
            yield Made(call, function.name, roles[call.function])


def _difference(first: Trace, second: Trace, ours: Made, theirs: Made | None) -> str:
    if theirs is None:
        return "the other recording does not make this call" if ours.role in _WITH_EFFECT else ""
    where = f"(its call {theirs.call.id})"
    if ours.call.status is None:
        return ""
    if ours.call.status != theirs.call.status:
        statuses = status_name(theirs.name, theirs.call.status), status_name(ours.name, ours.call.status)
        return f"the other recording has {statuses[0]} {where}, this one {statuses[1]}"
    arguments = first.arguments_of(ours.call)
    ours_shown = {(s.name, s.output): s for s in describe(ours.name, arguments)}
    if ours.role == "query" and any(
        _NAMES_ONE_CARD.search(s.text) for s in ours_shown.values() if not s.output
    ):
        return ""
    for shown in describe(theirs.name, second.arguments_of(theirs.call)):
        mine = ours_shown.get((shown.name, shown.output))
        if shown.output and ours.role == "compute" and not isinstance(shown.value, int):
            continue  # It is judged with the operation, within its tolerance.
        if mine and "Object" not in shown.type and (found := _unequal(shown.name, mine.value, shown.value)):
            asked = f"{format_call(ours.name, arguments)}: " if shown.output and len(mine.text) < 40 else ""
            return (
                f"{asked}{found[0]} is {found[2]} in the other recording {where}, and {found[1]} in this one"
            )
    return ""


def _unequal(name: str, ours: Any, theirs: Any) -> tuple[str, Any, Any] | None:
    """The first part of two values that differs, where it is no address and names no particular card."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        shared = (key for key in ours if key in theirs and not _NAMES_ONE_CARD.search(key))
        return next(filter(None, (_unequal(f"{name}.{key}", ours[key], theirs[key]) for key in shared)), None)
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = enumerate(zip(ours, theirs, strict=True))
        return next(filter(None, (_unequal(f"{name}[{n}]", a, b) for n, (a, b) in pairs)), None)
    opaque = any(
        value is None or (isinstance(value, str) and _HEXADECIMAL.fullmatch(value))
        for value in (ours, theirs)
    )
    return None if opaque or ours == theirs else (name, ours, theirs)
