"""A bundle's summary, as Markdown to paste into an issue."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice

from zluda_trace.replay.compare.operations import label
from zluda_trace.replay.compare.report import DIVERGENT, Report, readable_name
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.tracer.format.reader import Trace

_MOST_ROWS = 8
_MOST_CHARACTERS = 200


def summary(
    trace: Trace, reports: Sequence[tuple[Report, Report]], contents: list[str], name: str, privacy: Privacy
) -> str:
    """Each pair is a report on the whole recording, and one on `trace`, the copy that the bundle holds."""
    command = trace.meta.get("command")
    program = shlex.join(map(str, command)) if isinstance(command, list) else "a program"
    lines = [
        f"## CUDA trace of {_code(program)}",
        "",
    ]
    lines += [f"- {key}: {_code(value)}" for key, value in _facts(trace.meta.get("machine"))]
    for whole, kept in reports:
        lines += ["", *_result(whole, kept, privacy)]
    lines += [
        "",
        f"### What {_code(name)} holds",
        "",
        *(f"- {line}" for line in contents),
        "",
        "### Reproducing it",
        "",
        "```",
    ]
    name = shlex.quote(name)
    lines += [f"zluda-trace {'diff' if reports else 'info'} {name}", f"zluda-trace view {name}"]
    if not privacy.no_data:
        patch = any(kept.result.meta.get("patch") for _, kept in reports)
        backend = next((kept.backend for _, kept in reports if kept.backend.isalpha()), "auto")
        lines += [f"unzip {name} patch.ptx"] * patch
        lines += [
            f"zluda-trace {verb} {name} --backend {backend}{' --patch patch.ptx' * patch}"
            for verb in ("replay", "explain")
        ]
    return "\n".join([*lines, "```", ""])


def _result(whole: Report, kept: Report, privacy: Privacy) -> Iterator[str]:
    meta = kept.result.meta
    device = meta["device"].get("name") if isinstance(meta.get("device"), dict) else None
    counts = ", ".join(f"{count} {verdict}" for verdict, count in whole.verdicts.items() if count)
    yield f"### Replayed on {_code(kept.backend)}, {_code(device)}" + ", with a patch" * bool(
        meta.get("patch")
    )
    yield from ("", f"{counts or 'Nothing was judged'}; {whole.call_divergences} calls diverged.", "")
    rows = [
        (label(v), v.verdict, readable_name(kept.trace, v), v.reason)
        for v in islice(kept.operations(*DIVERGENT), _MOST_ROWS)
    ]
    calls = map(privacy.divergence, islice(whole.divergent_calls(), _MOST_ROWS))
    rows += [(str(call.id), "diverged", call.name, call.reason) for call in calls]
    unjudged = [
        found for found in (*whole.unjudged(), *whole.unsupported_calls) if found.verdict == "untranslated"
    ]
    rows += [
        (f"{f.first_call} ({f.count} times)", f.verdict, f.name, privacy.text(f.reason))
        for f in unjudged[:_MOST_ROWS]
    ]
    if rows:
        yield from ("| Call | Verdict | Name | What happened |", "|---|---|---|---|")
        yield from (
            f"| {call} | {verdict} | {_code(name)} | {_code(reason)} |"
            for call, verdict, name, reason in rows
        )


def _facts(machine: object) -> Iterator[tuple[str, str]]:
    for key, value in machine.items() if isinstance(machine, dict) else ():
        if key in ("gpus", "driver", "toolkit", "os") and value:
            items = value if isinstance(value, list) else [value]
            yield (
                key,
                "; ".join(str(i.get("name", i) if isinstance(i, dict) else i) for i in items),
            )


def _code(value: object) -> str:
    """Text from a trace, as code that can break out of neither its span nor its table cell."""
    text = re.sub(r"[`|]|[^\S ]|[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", str(value))
    return f"`{text[:_MOST_CHARACTERS] + '…' * (len(text) > _MOST_CHARACTERS) or ' '}`"
