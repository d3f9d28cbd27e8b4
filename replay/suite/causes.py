"""Why one report fails, in words that are the same for every report with that cause."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.progress import no_progress
from zluda_trace.common.ptx import TYPE_BITS
from zluda_trace.common.ptx.errors import Blocker, TranslateError, Untranslated
from zluda_trace.replay.compare.report import Report, readable_name, report
from zluda_trace.replay.compare.verdicts import DIVERGENT, listed
from zluda_trace.replay.diff.pair import open_result, result_places
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import options_of
from zluda_trace.replay.engine.supervisor import replay
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.explain import explain
from zluda_trace.replay.failures import Failures
from zluda_trace.replay.preflight.check_trace import check_trace
from zluda_trace.replay.preflight.devices import device_for
from zluda_trace.replay.preflight.kernels import causes_of
from zluda_trace.replay.preflight.recorded import is_log
from zluda_trace.replay.steps import label
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.importers import open_trace

_MOST_EXPLAINED = 8
"""Kernels of one result."""
_MOST_READ = 4096
_NOT_SUPPORTED = re.compile(r"NOT_SUPPORTED|NotSupported")
_REFUSED_BY_ZLUDA = re.compile(
    r'(Unrecognized statement|Unrecognized directive|Unsupported special register) "(.*)'
)


class Cause(NamedTuple):
    kind: str
    text: str
    example: str = ""
    """What is particular to this report."""


class Examined(NamedTuple):
    causes: list[Cause]
    judged: bool
    """Whether a replay matched all of its work, where there is no cause."""


def examine(path: Path, options: Options) -> Examined:
    """Raises `TraceError` or `ReplayError`. Nothing is written beside the report."""
    with open_trace(path) as trace, tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        causes, judged, backend = [*_recorded_failures(trace)], False, None
        if options.device.driver is None:
            causes += _blockers(trace, options.device.backend)
        if not is_log(trace):
            with Trace(replay(trace, options, Path(folder) / "result.db")) as result:
                found = report(trace, result)
                causes += _divergences(found, options)
                if options.device.driver or not causes:  # Otherwise the blockers have said it better.
                    causes += _untranslated(found)
                judged, backend = found.exit_status() == 0, found.backend
        for place in result_places(trace):
            with open_result(trace, *place) as result:
                theirs, found = options_of(result), report(trace, result)
                if not theirs or theirs.patch or theirs.device.driver or found.backend != backend:
                    causes += *_divergences(found, _runnable(theirs, options)), *_untranslated(found)
    return Examined(list({cause.text: cause for cause in reversed(causes)}.values())[::-1], judged)


def _runnable(theirs: Options | None, ours: Options) -> Options | None:
    """The options that repeat another machine's result here, if any can."""
    if theirs and theirs.device.driver:
        return replace(theirs, device=ours.device) if ours.device.driver else None
    return theirs


def _missing_call(text: str, example: str) -> Cause:
    """`text` holds the function's name. All of a function's versions are one cause."""
    function = next(filter(None, map(find, re.findall(r"\w+", text))), None)
    return Cause("call", f"missing call: {function.base if function else text}", example)


def _refusal(error: str) -> Cause:
    """Of a line that ZLUDA's compiler has logged. A declaration's name and type are no part of the cause."""
    if not (found := _REFUSED_BY_ZLUDA.match(error)):
        return Cause("instruction", f"ZLUDA's compiler says: {error}")
    text = re.sub(r"\\[nrt]", " ", found[2])
    if found[1].endswith("directive"):
        words = re.findall(r"\.\w+|\bgeneric\b", text)
        words = [word for word in dict.fromkeys(words) if word[1:] not in (*TYPE_BITS, "align", "visible")]
    else:
        words = re.findall(r"[%\w.:]+", re.sub(r"^\s*@\S+", "", text))[:1]
    return Cause("instruction", f"ZLUDA's compiler refuses {' '.join(words)}", error)


def _recorded_failures(trace: Trace) -> Iterator[Cause]:
    failures = Failures(trace)
    errors = (module.detail.get("refused") for module in trace.scan(r.Module))
    refused = [_refusal(str(error)) for each in errors if isinstance(each, list) for error in each]
    yield from refused
    for failure in failures.serious:
        if refused and failure.lost_code:
            continue
        if _NOT_SUPPORTED.search(failure.status or ""):
            yield _missing_call(failure.function, failure.sentence)
        else:
            yield Cause("failure", f"{failure.function} fails with {failure.status}", failure.sentence)
    for failure in failures.in_flight[-1:]:
        yield Cause("failure", f"{failure.function} never returns", failure.sentence)


def _blockers(trace: Trace, backend: str) -> Iterator[Cause]:
    for blocker in check_trace(trace, device_for(backend), no_progress).blockers:
        if blocker.kind == "call":
            yield _missing_call(blocker.what, blocker.what)
        elif blocker.kind != "unchecked" and not (blocker.kind == "module" and blocker.calls):
            yield Cause(blocker.kind, blocker.what, next(iter(blocker.kernels), ""))


def _untranslated(found: Report) -> Iterator[Cause]:
    yield from (_missing_call(each.name, each.reason) for each in found.unsupported_calls)
    for verdict in islice(found.operations("untranslated"), _MOST_READ):
        if found.trace.get(r.Step, verdict.id).kind == "library":
            yield _missing_call(verdict.name, verdict.reason)
            continue
        rows = (row for row in listed(verdict, "blockers") if isinstance(row, dict))
        blockers = [Blocker(str(row.get("reason")), text=str(row.get("text") or "")) for row in rows]
        for cause in causes_of(Untranslated(*blockers or [Blocker(verdict.reason)])):
            yield Cause(cause.kind, cause.what, readable_name(found.trace, verdict))


def _divergences(found: Report, options: Options | None) -> Iterator[Cause]:
    for call in islice(found.divergent_calls(), _MOST_READ):
        yield Cause("call", f"{call.name} answers differently", f"call {call.id}: {call.reason}")
    firsts: dict[str, r.Verdict] = {}
    for verdict in islice(
        found.operations(*DIVERGENT), 1 if found.result.meta.get("chained") else _MOST_READ
    ):
        firsts.setdefault(verdict.name, verdict)
    for number, verdict in enumerate(firsts.values()):
        name = readable_name(found.trace, verdict)
        if bugs := [each for each in listed(verdict, "findings") if isinstance(each, dict)]:
            yield Cause(
                "program", f"a bug in the program: {bugs[0].get('kind')}", f"call {label(verdict)}, {name}"
            )
            continue
        guilty = _guilty_opcode(found, verdict, options) if options and number < _MOST_EXPLAINED else None
        example = f"call {label(verdict)} on {found.backend}: {verdict.reason}"
        yield guilty or Cause("divergence", f"{name} is {verdict.verdict}", example)


def _guilty_opcode(found: Report, verdict: r.Verdict, options: Options) -> Cause | None:
    try:
        explained = explain(found.trace, options, label(verdict))
    except (TranslateError, ReplayError):  # Most often, the result's back end is not here.
        return None
    if not explained.instruction:
        return None
    opcode = next(word for word in explained.instruction.rstrip(";").split() if not word.startswith("@"))
    what = "fault at" if explained.verdict == "faulted" else "wrong result of"
    where = f"call {label(verdict)}, {explained.demangled or explained.kernel}, line {explained.line}"
    return Cause("opcode", f"{what} {opcode}", f"{where}: {explained.instruction}")
