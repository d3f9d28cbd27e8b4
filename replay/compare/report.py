"""What a result comes to: the counts, the first divergence, and the exit status."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from sqlalchemy import func, select

from zluda_trace.replay.callers import caller_json
from zluda_trace.replay.compare.verdicts import (
    DIVERGENT,
    MATCHING,
    UNJUDGED,
    divergence_count,
    first_findings,
    verdict_counts,
)
from zluda_trace.replay.failures import FailedCall, Failures
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_of, was_served
from zluda_trace.tracer.format.occasions import gaps_of, occasions_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table

MOST_LISTED = 1000


@dataclass(frozen=True)
class Finding:
    """Operations that were not judged for one reason, or unsupported calls of one function."""

    name: str
    verdict: str
    reason: str
    count: int
    first_call: int


@dataclass(frozen=True)
class Report:
    trace: Trace
    result: Trace
    verdicts: dict[str, int]
    call_divergences: int
    unsupported_calls: list[Finding]
    first_divergence: r.Json | None

    @cached_property
    def remarks(self) -> list[str]:
        """What a reader must know to weigh the verdicts."""
        return list(_remarks(self.trace, self.result))

    @property
    def gaps(self) -> list[str]:
        """The GPU work that the recorder knows it missed."""
        return gaps_of(self.trace.meta)

    @cached_property
    def recorded_failures(self) -> list[FailedCall]:
        """The first of each failure that is not routine, and the calls in flight."""
        failures = Failures(self.trace)
        return sorted(failures.serious + failures.in_flight)

    @property
    def backend(self) -> str:
        return str(self.result.meta.get("backend"))

    def exit_status(self, allow_untranslated: bool = False) -> int:
        if self.call_divergences or any(self.verdicts[verdict] for verdict in DIVERGENT):
            return 1
        unjudged = sum(self.verdicts[verdict] for verdict in UNJUDGED)
        if sum(self.verdicts.values()) == unjudged:
            return 3
        lost_code = any(failure.lost_code for failure in self.recorded_failures)
        lacking = unjudged or self.unsupported_calls or self.gaps or lost_code
        return 3 if lacking and not allow_untranslated else 0

    def operations(self, *verdicts: str) -> Iterator[r.Verdict]:
        """Those with one of these verdicts, or all."""
        return self.result.scan(r.Verdict, table(r.Verdict).c.verdict.in_(verdicts or r.VERDICTS))

    def divergent_calls(self) -> Iterator[r.Divergence]:
        return self.result.scan(r.Divergence, table(r.Divergence).c.unsupported == 0)

    def unjudged(self) -> list[Finding]:
        """By reason, the commonest first."""
        c = table(r.Verdict).c
        grouped = select(c.verdict, c.reason, func.count(), func.count(c.name.distinct()), func.min(c.id))
        found = []
        for verdict, reason, count, names, first in self.result.query(
            grouped.where(c.verdict.in_(UNJUDGED)).group_by(c.verdict, c.reason)
        ):
            example = self.result.get(r.Verdict, first)
            name = readable_name(self.trace, example) if names == 1 else f"{names} kernels"
            found.append(Finding(name, verdict, str(reason), count, example.call))
        return _ranked(found)

    def to_json(self) -> r.Json:
        listed = islice(self.operations(*r.VERDICTS[1:]), MOST_LISTED)
        return {
            "backend": self.backend,
            "device": self.result.meta.get("device"),
            "verdicts": self.verdicts,
            "call_divergences": self.call_divergences,
            "first_divergence": self.first_divergence,
            "trace_complete": self.trace.complete,
            "layer": layer_of(self.trace.meta),
            "gaps": self.gaps,
            "remarks": self.remarks,
            "recorded_failures": [
                {"call": found.call, "function": found.function, "status": found.status}
                | caller_json(self.trace, found.call)
                for found in self.recorded_failures
            ],
            "operations": [operation_json(self.trace, verdict) for verdict in listed],
            "calls": list(map(_call_json, islice(self.divergent_calls(), MOST_LISTED))),
            "unsupported_calls": [
                {
                    "function": found.name,
                    "reason": found.reason,
                    "count": found.count,
                    "call": found.first_call,
                }
                for found in self.unsupported_calls
            ],
        }


def report(trace: Trace, result: Trace) -> Report:
    counts = verdict_counts(result)
    firsts = [
        operation_json(trace, row) if isinstance(row, r.Verdict) else _call_json(row)
        for row in first_findings(result, DIVERGENT)
    ]
    first = min(firsts, key=lambda first: first["call"], default=None)
    return Report(trace, result, counts, divergence_count(result), _unsupported(result), first)


def readable_name(trace: Trace, verdict: r.Verdict) -> str:
    step = trace.get(r.Step, verdict.id)
    return (trace.kernel_of(step).demangled if step.kind == "launch" else "") or verdict.name


def operation_json(trace: Trace, verdict: r.Verdict) -> r.Json:
    detail = {key: value for key, value in (verdict.detail or {}).items() if key != "declared"}
    with trace.reading():
        output = dict((detail.get("outputs") or [{}])[0])
    return {
        "call": verdict.call,
        "node": verdict.node,
        "kernel": verdict.name,
        "demangled": readable_name(trace, verdict),
        "verdict": verdict.verdict,
        "reason": verdict.reason,
        "buffer": output.get("name"),
        "address": output.get("address"),
        "index": output.get("first_index"),
        **(
            {}
            if verdict.verdict in MATCHING
            else caller_json(trace, verdict.call, readable_name(trace, verdict))
        ),
        **{key: value for key, value in detail.items() if key not in ("call", "kernel", "verdict")},
    }


def _call_json(divergence: r.Divergence) -> r.Json:
    return {
        "call": divergence.id,
        "kernel": None,
        "function": divergence.name,
        "reason": divergence.reason,
        "recorded": divergence.recorded,
        "replayed": divergence.replayed,
    }


def _unsupported(result: Trace) -> list[Finding]:
    c = table(r.Divergence).c
    grouped = select(c.name, c.reason, func.count(), func.min(c.id)).where(c.unsupported != 0)
    rows = result.query(grouped.group_by(c.name, c.reason))
    return _ranked([Finding(str(name), "untranslated", str(why), *numbers) for name, why, *numbers in rows])


def _ranked(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (-finding.count, finding.first_call))


def _layer_remark(layer: str, result: r.Json) -> str:
    recorded = f"The trace was recorded under {layer}"
    if result.get("recording"):
        return f"{recorded}, and is no native reference."
    if result.get("foreign"):
        return f"{recorded}. A match on a layer shows that the run repeats, not that it is right."
    return f"{recorded}: the recording is the suspect, and {result.get('backend')} is the reference."


def _remarks(trace: Trace, result: Trace) -> Iterator[str]:
    meta = result.meta
    if layer := layer_of(trace.meta):
        yield _layer_remark(layer, meta)
    elif was_served(trace.meta):
        backend = trace.meta.get("backend")
        if backend == meta.get("backend") and not meta.get("foreign"):
            yield (
                f"The trace was recorded on {backend} too, through zluda-trace: this compares {backend} with "
                "itself. A match shows that the run repeats, not that it is right."
            )
        else:
            yield f"The trace was recorded on {backend}, through zluda-trace, and is no native reference."
    if len(gpus := trace.query_sql("SELECT DISTINCT device FROM modules")) > 1 and not meta.get("recording"):
        yield f"The program launched kernels on {len(gpus)} GPUs. Each launch is judged alone, on one device."
    for occasion in occasions_of(trace.meta):
        if occasion.blames_work:
            yield f"When it was recorded, {occasion.sentence}."
    if not trace.complete:
        yield "The recording was cut short: this is all that it holds."
    if _lacks_pytorch_ptx(trace, result):
        yield (
            "This PyTorch has no PTX for its own kernels, as PyPI's builds have none. "
            "Record conda-forge's instead: micromamba install -c conda-forge 'pytorch=*=cuda*'"
        )
    device = meta.get("device")
    details = device.get("details") if isinstance(device, dict) else None
    if isinstance(details, dict) and details.get("addresses") == "relocated":
        yield "The driver has other addresses, so memory was relocated. A launch that minds is unchecked."


def _lacks_pytorch_ptx(trace: Trace, result: Trace) -> bool:
    modules = (module for module in trace.scan(r.Module) if module.ptx is None)
    is_pytorch = any("torch_cuda" in str(module.detail.get("origin")) for module in modules)
    return is_pytorch and verdict_counts(result)["untranslated"] > 0
