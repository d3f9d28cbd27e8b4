"""Naming and finding the steps and operations of a trace."""

import re
from typing import Protocol

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table


def names_of(trace: Trace, step: r.Step) -> tuple[str, str]:
    """The kernel's name, mangled and not; or the library function's, twice."""
    if step.kind == "launch":
        kernel = trace.kernel_of(step)
        return kernel.name, kernel.demangled or kernel.name
    name = trace.function_of(trace.get(r.Call, step.issued_by)).name
    return name, name


def function_of_step(trace: Trace, step: int) -> str:
    """The function whose call made it, with no version in its name."""
    return base_name(trace.function_of(trace.get(r.Call, trace.get(r.Step, step).call)).name)


def blank_verdict(
    trace: Trace, step: r.Step, verdict: str, reason: str = "", detail: r.Json | None = None
) -> r.Verdict:
    return r.Verdict(step.id, step.call, step.node, names_of(trace, step)[0], verdict, reason, detail)


class Numbered(Protocol):
    @property
    def call(self) -> int: ...
    @property
    def node(self) -> int | None: ...


def label(operation: Numbered) -> str:
    """As `--call` takes it: `412`, or `412.3` for a node of a graph."""
    return f"{operation.call}.{operation.node}" if operation.node else str(operation.call)


def find_operation(trace: Trace, wanted: str | int) -> r.Step:
    """The operation of this call. A runtime call stands for the launch that it makes."""
    if not (found := re.fullmatch(r"#?(\d{1,15})(?:\.(\d{1,9}))?", str(wanted).strip())):
        raise ReplayError(
            f"{wanted!r} is not a call: give its number, such as 412, or 412.3 for a graph's node"
        )
    number, node = int(found[1]), found[2] and int(found[2])
    below = [step for step in steps_under(trace, number) if step.kind in r.OPERATIONS]
    steps = [step for step in below if step.call == number] or below
    chosen = [step for step in steps if not node or step.node == node]
    if len(chosen) == 1:
        return chosen[0]
    name = trace.function_of(trace.get(r.Call, number)).name
    if not steps:
        raise ReplayError(f"call {number} is {name}, which launches no kernel and is no library computation")
    labels = ", ".join(map(label, steps[:8])) + (", ..." if len(steps) > 8 else "")
    raise ReplayError(f"call {number} is {name}, whose operations are {labels}: name one of them")


def steps_under(trace: Trace, number: int) -> list[r.Step]:
    """The steps of a call, and of the calls that it makes."""
    if not (found := trace.find_by(r.Call, "id", number)):
        raise ReplayError(f"there is no call {number}: the trace ends with call {trace.last_id(r.Call)}")
    inside, steps = {number}, trace.steps_of(number)
    for later in trace.scan(r.Call, table(r.Call).c.thread == found[0].thread, start=number + 1):
        if later.parent not in inside:
            break
        inside.add(later.id)
        steps += trace.steps_of(later.id)
    return sorted(steps)


def step_before(trace: Trace, call: int) -> int:
    """The last step of the calls before this one, or 0."""
    sql = "SELECT id FROM steps WHERE call < ? ORDER BY call DESC, id DESC LIMIT 1"
    rows = trace.query_sql(sql, call)
    return rows[0][0] if rows and isinstance(rows[0][0], int) else 0
