"""Two results of one trace: what a change to the translator mended, and what it broke."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from zluda_trace.replay.compare.junit import CALL_DIVERGENCE
from zluda_trace.replay.compare.verdicts import DIVERGENT, MATCHING, verdict_counts
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import options_of
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.images.demangle import demangle

_AGREES = "agrees"
"""Of a call that was made again and did not diverge."""
_GOOD = (*MATCHING, _AGREES)
_BAD = (*DIVERGENT, CALL_DIVERGENCE)


@dataclass(frozen=True)
class Change:
    call: int
    node: int | None
    name: str
    before: str | None
    after: str | None
    """None if that replay left it out."""
    reason: str
    """The later result's, or else the earlier one's."""


@dataclass
class Changes:
    mended: list[Change] = field(default_factory=list)
    broken: list[Change] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)
    """Another verdict, which is neither."""
    uncompared: list[Change] = field(default_factory=list)
    unchanged: int = 0
    still_divergent: int = 0

    @property
    def exit_status(self) -> int:
        compared = self.mended or self.changed or self.unchanged
        return 1 if self.broken else 3 if self.uncompared or not compared else 0

    def add(self, change: Change) -> None:
        before, after = change.before, change.after
        self.still_divergent += before in _BAD and after in _BAD
        if before == after:
            self.unchanged += 1
        elif before is None or after is None:
            self.uncompared.append(change)
        elif after in _GOOD and before not in _GOOD:
            self.mended.append(change)
        elif (before in _GOOD and after not in _GOOD) or (before == "unstable" and after in _BAD):
            self.broken.append(change)
        else:
            self.changed.append(change)


class _Row(NamedTuple):
    call: int
    node: int | None
    name: str
    verdict: str
    reason: str


def is_result(path: Path) -> bool:
    with suppress(TraceError), Trace(path) as trace:
        return trace.is_result
    return False


def changes_between(earlier: Path, later: Path) -> Changes:
    with Trace(earlier) as before, Trace(later) as after:
        for result in (before, after):
            if not result.is_result:
                raise ReplayError(f"{result.path} is a recording, not a replay's result")
            if not result.complete:
                raise ReplayError(f"{result.path}: the replay that wrote it did not finish")
            verdict_counts(result)  # It refuses a verdict that does not exist.
        if before.meta.get("parent") != after.meta.get("parent"):
            names = " and ".join(str(result.meta.get("parent_name")) for result in (before, after))
            raise ReplayError(f"{earlier} and {later} are results of two recordings (then named {names})")
        sides = [(dict(_rows(result)), options_of(result) or Options()) for result in (before, after)]
    known, changes = sides[0][0] | sides[1][0], Changes()
    for key, row in sorted(known.items(), key=lambda item: (item[1].call, item[0])):
        old, new = (
            rows[key].verdict if key in rows else _AGREES if key < 0 and options.covers(row.call) else None
            for rows, options in sides
        )
        reason = row.reason or sides[0][0].get(key, row).reason
        changes.add(Change(row.call, row.node, demangle(row.name), old, new, reason))
    return changes


def _rows(result: Trace) -> Iterator[tuple[int, _Row]]:
    """By an operation's step, or by minus the number of a call that diverged or was not made."""
    for each in result.scan(r.Verdict):
        yield each.id, _Row(each.call, each.node, each.name, each.verdict, each.reason)
    for call in result.scan(r.Divergence):
        verdict = "untranslated" if call.unsupported else CALL_DIVERGENCE
        yield -call.id, _Row(call.id, None, call.name, verdict, call.reason)
