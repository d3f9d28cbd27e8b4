"""Taking one operation, or a range of calls, out of a trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from zluda_trace.replay.engine.finder import judged_steps
from zluda_trace.replay.engine.operations import Operation, starting_at
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.confirm import Confirmation, CopyChecks
from zluda_trace.replay.share.copying import Copy
from zluda_trace.replay.share.needs import Scope
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.steps import names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.format.writer import TraceWriter

LACKS_INPUTS = "the trace has only hashes for some of the inputs, so the excerpt may not replay"
SPARE_BYTES = 64 << 20
"""An operation that cannot be replayed here keeps all live memory, if there is no more than this."""
MOST_SAMPLED = 64
_MOST_SCANNED = 100_000


@dataclass(frozen=True)
class Selection:
    operations: list[Operation]
    calls: range = range(0)
    """Calls that are kept whole, with the steps between the operations."""


@dataclass(frozen=True)
class Excerpt:
    copy: Copy
    confirmations: list[Confirmation]

    @property
    def confirmed(self) -> bool:
        tried = self.confirmations
        return bool(tried) and all(each.same and not (each.unknown or each.changed) for each in tried)

    def sentences(self) -> Iterator[str]:
        """A replay's reasons may name files and hosts."""
        return (self.copy.privacy.reason(line) for each in self.confirmations for line in each.sentences())


def operation_of(trace: Trace, step: r.Step) -> Operation:
    if step.kind == "library":
        return Operation((step,), step.start)
    first = (step.detail or {}).get("overlapped")
    return starting_at(trace, trace.get(r.Step, first) if isinstance(first, int) else step)


def select_steps(trace: Trace, steps: Sequence[r.Step]) -> Selection:
    operations = {(operation := operation_of(trace, step)).last.id: operation for step in steps}
    return Selection([operations[key] for key in sorted(operations)])


def select_calls(trace: Trace, first: int, last: int | None) -> Selection:
    end = trace.last_id(r.Call)
    if first > end:
        raise ReplayError(f"there is no call {first}: the trace ends with call {end}")
    steps = table(r.Step).c
    calls = range(first, min(end, last or end) + 1)
    chosen = list(trace.scan(r.Step, steps.kind.in_(r.OPERATIONS), steps.call.between(first, calls[-1])))
    inner = {n for step in chosen if step.kind == "library" for n in range(step.start, step.id)}
    return replace(select_steps(trace, [step for step in chosen if step.id not in inner]), calls=calls)


def select_sample(trace: Trace, wanted: Sequence[r.Step]) -> Selection:
    """All operations, if they are few. Else these, and the first of each kernel or function."""
    steps = list(islice(judged_steps(trace), _MOST_SCANNED))
    if len(steps) > MOST_SAMPLED:
        firsts = {names_of(trace, step): step for step in reversed(steps)}
        steps = sorted(firsts.values())[:MOST_SAMPLED]
    return select_steps(trace, [*wanted, *steps])


def write_excerpt(
    trace: Trace,
    selection: Selection,
    path: Path,
    privacy: Privacy,
    checks: CopyChecks | None,
    spare_bytes: int = SPARE_BYTES,
) -> Excerpt:
    """Write a trace with just these operations. Each gets more memory until the checks find no change."""
    operations = {operation.last.id: operation for operation in selection.operations}
    patches = checks.patches if checks else []
    scopes = dict.fromkeys(operations, Scope.POINTED_TO)
    while True:
        with TraceWriter(path) as writer:
            copy = Copy(trace, writer, privacy)
            copy.excerpt(selection.operations, scopes, patches, selection.calls)
            writer.close(complete=True)
        found = Excerpt(copy, checks.run(path, selection.operations) if checks else [])
        changed = {key: change for each in found.confirmations for key, change in each.changed.items()}
        wider = {key: Scope(scopes[key] + 1) for key in changed if scopes[key] < Scope.LIVE}
        for key, operation in operations.items():
            unseen = checks and all(key in each.unknown for each in found.confirmations)
            if unseen and scopes[key] == Scope.POINTED_TO:
                wider[key] = Scope.LIVE if _live_bytes(trace, operation) <= spare_bytes else Scope.TOUCHED
        if not wider:
            if changed and not copy.lacks_inputs:
                raise ReplayError(
                    f"even with all of its memory, in the excerpt {next(iter(changed.values()))}"
                )
            return found
        scopes |= wider
        path.unlink()


def _live_bytes(trace: Trace, operation: Operation) -> int:
    return sum(each.size for each in trace.live(r.Allocation, operation.last.id, operation.last.process))
