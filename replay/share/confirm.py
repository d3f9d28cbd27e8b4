"""Replaying a copy of a trace, to see that its operations have the verdicts that they have in the trace."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.replay.compare.verdicts import MATCHING, UNJUDGED, outputs_of
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import UNNAMED_DRIVER
from zluda_trace.replay.engine.supervisor import replay
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.copying import WITHHELD
from zluda_trace.replay.steps import label
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable

MOST_SECONDS = 20.0
"""For one operation in the copy. In the trace it gets half as long, so that a near miss is no change."""
_CPU = DeviceChoice("cpu")

Verdicts = dict[int, r.Verdict]
"""By step."""


@dataclass(frozen=True)
class _Chosen(Options):
    calls: frozenset[int] = frozenset()

    def selects(self, call: int, name: str) -> bool:
        return call in self.calls


@dataclass
class Confirmation:
    """The operations are known by their last steps."""

    how: str
    same: set[int] = field(default_factory=set)
    changed: dict[int, str] = field(default_factory=dict)
    unknown: dict[int, str] = field(default_factory=dict)
    """Why no replay could tell."""
    other_than_result: int = 0
    """How many of the same have another verdict in the result, which another device or run gave."""

    def sentences(self) -> Iterator[str]:
        if count := len(self.same):
            verdicts = (
                "1 operation has the verdict" if count == 1 else f"{count} operations have the verdicts"
            )
            yield f"Confirmed by a replay {self.how}: {verdicts} of the original trace."
        if self.other_than_result:
            yield f"For {self.other_than_result} of them, that is not the verdict in the result."
        for why, count in Counter(self.unknown.values()).items():
            yield f"Not confirmed {self.how}, for {count} operation{'s' * (count != 1)}: {why}."
        yield from (f"Replayed {self.how}, {change}." for change in self.changed.values())


class CopyCheck:
    """Replays copies of `trace` with these options: on their device if it is here, and else on the CPU."""

    def __init__(self, trace: Trace, options: Options, result: Trace | None = None) -> None:
        """`result` is what the options gave before."""
        self._trace, self._result = trace, result
        self.options = replace(options, device=_CPU) if options.device.driver == UNNAMED_DRIVER else options
        self._backend = self.options.device.backend
        self._original: dict[frozenset[int], Verdicts] = {}

    def run(self, path: Path, operations: Sequence[Operation]) -> Confirmation:
        try:
            with Trace(path) as copy:
                return self._compare(copy, operations)
        except (TranslateError, ReplayError) as error:
            if isinstance(error, DeviceUnavailable) and self.options.device != _CPU:
                self.options, self._backend = replace(self.options, device=_CPU), _CPU.backend
                return self.run(path, operations)
            return Confirmation(self._how, unknown={each.last.id: str(error) for each in operations})

    def verdicts_in(self, path: Path, operation: Operation) -> list[r.Verdict]:
        with Trace(path) as copy:
            return _within(self._replay(copy, self._calls([operation]), MOST_SECONDS), operation)

    @property
    def is_reference(self) -> bool:
        """Whether it ran the recorded code on the CPU. `auto` is decided by the first run."""
        return self._backend == _CPU.backend and not self.options.patch

    @property
    def _how(self) -> str:
        return f"on {self._backend}" + " with the patch" * bool(self.options.patch)

    def _compare(self, copy: Trace, operations: Sequence[Operation]) -> Confirmation:
        calls = self._calls(operations)
        copied = self._replay(copy, calls, MOST_SECONDS) if calls else {}
        found = Confirmation(self._how)
        for operation in operations:
            key, ours = operation.last.id, _within(copied, operation)
            if ours and all(map(self._is_expected, ours)):
                found.same.add(key)
                continue
            if calls not in self._original:
                self._original[calls] = self._replay(self._trace, calls, MOST_SECONDS / 2)
            theirs = _within(self._original[calls], operation)
            changes = [(was, now) for was in theirs if not is_alike(was, now := copied.get(was.id))]
            if why := _why_unknown(theirs, ours, changed=bool(changes)):
                found.unknown[key] = why
            elif changes:
                was, now = changes[0]
                found.changed[key] = f"call {label(was)} is {_said(now)}, where the trace has it {_said(was)}"
            else:
                found.same.add(key)
                stored = [(each, self._stored(each)) for each in ours]
                found.other_than_result += any(old and old.verdict != new.verdict for new, old in stored)
        return found

    def _stored(self, verdict: r.Verdict) -> r.Verdict | None:
        return next(iter(self._result.find_by(r.Verdict, "id", verdict.id)), None) if self._result else None

    def _is_expected(self, verdict: r.Verdict) -> bool:
        """Whether there is no need to replay the trace itself."""
        if not (stored := self._stored(verdict)):
            return verdict.verdict in MATCHING
        return stored.verdict == verdict.verdict not in UNJUDGED and is_alike(stored, verdict)

    def _calls(self, operations: Sequence[Operation]) -> frozenset[int]:
        steps = table(r.Step).c
        return frozenset(
            step.call
            for each in operations
            for step in self._trace.find(
                r.Step, steps.id.between(each.first, each.last.id), steps.kind.in_(r.OPERATIONS)
            )
        )

    def _replay(self, trace: Trace, calls: frozenset[int], seconds: float) -> Verdicts:
        options = replace(
            _Chosen(**vars(self.options), calls=calls),
            first_call=min(calls),
            last_call=max(calls),
            repeat=1,
            timeout=min(self.options.timeout, seconds),
        )
        with (
            tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder,
            Trace(replay(trace, options, Path(folder) / "result.db")) as result,
        ):
            self._backend = result.meta["backend"]
            return {verdict.id: verdict for verdict in result.scan(r.Verdict)}


class CopyChecks:
    """Some checks, and the recorded code on the CPU, which `explain` compares with."""

    def __init__(self, trace: Trace, asked: Sequence[CopyCheck]) -> None:
        self.asked = asked
        self.patches = [patch for each in asked if (patch := each.options.patch)]
        self._reference = CopyCheck(trace, Options(_CPU))

    def run(self, path: Path, operations: Sequence[Operation]) -> list[Confirmation]:
        found = [each.run(path, operations) for each in self.asked]
        if any(each.is_reference for each in self.asked):
            return found
        return [*found, self._reference.run(path, operations)]


def is_alike(was: r.Verdict, now: r.Verdict | None) -> bool:
    """As alike as two replays of one trace are."""
    if now is None:
        return False
    verdicts = {was.verdict, now.verdict}
    if "unstable" in verdicts or (verdicts == {*MATCHING} and (_hints(was) or _hints(now))):
        return not verdicts & {"faulted", *UNJUDGED}
    if verdicts == {"different"} and not (_hints(was) or _hints(now)):
        return _wrong(was) == _wrong(now)
    return len(verdicts) == 1 and _fault(was).get("kind") == _fault(now).get("kind")


def _why_unknown(theirs: list[r.Verdict], ours: list[r.Verdict], *, changed: bool) -> str:
    if not theirs:
        return "the trace gives it no verdict of its own"
    if any(_fault(each).get("kind") == "timeout" for each in theirs):
        return "it runs for too long"
    if unjudged := next((each for each in theirs if each.verdict in UNJUDGED), None):
        return (
            ""
            if changed and unjudged.verdict == "unchecked"
            else f"it is {unjudged.verdict} in the trace too"
        )
    return "its code is NVIDIA's, and is left out" if any(WITHHELD in each.reason for each in ours) else ""


def _within(verdicts: Verdicts, operation: Operation) -> list[r.Verdict]:
    return [verdicts[step] for step in range(operation.first, operation.last.id + 1) if step in verdicts]


def _said(verdict: r.Verdict | None) -> str:
    return f"{verdict.verdict}{f' ({verdict.reason})' * bool(verdict.reason)}" if verdict else "not judged"


def _hints(verdict: r.Verdict) -> bool:
    """They name what may make it vary."""
    return bool((verdict.detail or {}).get("hints"))


def _fault(verdict: r.Verdict) -> r.Json:
    return fault if isinstance(fault := (verdict.detail or {}).get("fault"), dict) else {}


def _wrong(verdict: r.Verdict) -> object:
    keys = ("allocation", "offset", "differing", "first_index")
    return [[output.get(key) for key in keys] for output in outputs_of(verdict)]
