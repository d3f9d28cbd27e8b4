"""The groups of verdicts, and reading the verdicts of a result."""

from collections.abc import Iterator

from sqlalchemy import func, select

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

MATCHING = ("identical", "close")
DIVERGENT = ("different", "faulted")
UNJUDGED = ("untranslated", "unchecked")


def verdict_counts(result: Trace) -> dict[str, int]:
    """Nearly all are identical as a rule, and those are counted without being sorted."""
    verdict = table(r.Verdict).c.verdict
    others = result.query(select(verdict, func.count()).where(verdict.is_not("identical")).group_by(verdict))
    total = result.query(select(func.count()).select_from(table(r.Verdict)))[0][0]
    counts = dict(map(tuple, others)) | {"identical": total - sum(count for _, count in others)}
    if unknown := counts.keys() - {*r.VERDICTS}:
        raise result.damaged(f"{unknown.pop()!r} is no verdict")
    return {name: counts.get(name, 0) for name in r.VERDICTS}


def divergence_count(result: Trace, *, unsupported: bool = False) -> int:
    c = table(r.Divergence).c
    count: int = result.query(select(func.count()).where(c.unsupported == unsupported))[0][0]
    return count


def first_findings(result: Trace, verdicts: tuple[str, ...]) -> Iterator[r.Verdict | r.Divergence]:
    """The first operation with one of these verdicts; and for `different`, the first call that diverged."""
    judged, diverged = table(r.Verdict).c, table(r.Divergence).c
    yield from result.find(r.Verdict, judged.verdict.in_(verdicts), order=judged.id, limit=1)
    if "different" in verdicts:
        yield from result.find(r.Divergence, diverged.unsupported == 0, order=diverged.id, limit=1)


def listed(verdict: r.Verdict | None, key: str) -> list[object]:
    """A list in a verdict's detail, which a damaged file may lack."""
    found = (verdict.detail or {}).get(key) if verdict else None
    return found if isinstance(found, list) else []


def outputs_of(verdict: r.Verdict | None) -> list[r.Json]:
    return [output for output in listed(verdict, "outputs") if isinstance(output, dict)]
