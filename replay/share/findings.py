"""What a bundle says of itself, for its Markdown and for its HTML page. All of this text is a stranger's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from zluda_trace.common.text import shell_command
from zluda_trace.replay.callers import calling_frame, place_of, stack_of
from zluda_trace.replay.compare.judge import measures
from zluda_trace.replay.compare.report import Report, readable_name
from zluda_trace.replay.compare.verdicts import DIVERGENT, outputs_of
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import launch_arguments, replay_arguments
from zluda_trace.replay.failures import Failures
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.steps import label
from zluda_trace.tracer.format.reader import Trace

_MOST_ROWS = 100
"""Of each kind."""


class Replayed(NamedTuple):
    whole: Report
    """On the whole recording."""
    kept: Report
    """On the copy that the bundle holds."""
    options: Options | None
    patch_file: str


class Row(NamedTuple):
    call: str
    verdict: str
    name: str
    reason: str
    caller: str = ""
    details: Sequence[str] = ()
    stack: Sequence[str] = ()


@dataclass(frozen=True)
class Outcome:
    """Of one result."""

    backend: str
    device: str
    patched: bool
    how: str
    counts: str
    remarks: list[str]
    rows: list[list[Row]]
    """Divergent operations, divergent calls, and what was not translated."""


@dataclass(frozen=True)
class Findings:
    program: str
    facts: list[tuple[str, str]]
    failures: list[Row]
    outcomes: list[Outcome]
    name: str
    contents: list[str]
    commands: list[str]


def findings_of(
    trace: Trace, results: Sequence[Replayed], contents: list[str], name: str, privacy: Privacy
) -> Findings:
    """`trace` is the copy that the bundle holds, and `name` the bundle's."""
    command = trace.meta.get("command")
    commands = map(shell_command, _commands("./" * name.startswith("-") + name, results, privacy))
    failures = Failures(trace)
    return Findings(
        shell_command(command) if isinstance(command, list) else "a program",
        [
            *[("recorded", str(trace.meta.get("created")))] * ("source" not in trace.meta),
            *_facts(trace.meta.get("machine")),
        ],
        [
            _located(
                Row(str(each.call), "failed", each.function, each.status or "never returned"),
                trace,
                each.call,
            )
            for each in sorted(failures.serious + failures.in_flight)[:_MOST_ROWS]
        ],
        [_outcome(each.whole, each.kept, privacy) for each in results],
        name,
        contents,
        list(dict.fromkeys(commands)),
    )


def _located(row: Row, trace: Trace, call: int) -> Row:
    frame = calling_frame(trace, call, row.name)
    stack = [f"{place_of(each)}  {each.function or ''}" for each in stack_of(trace, call)]
    return row._replace(caller=place_of(frame) if frame else "", stack=stack)


def _outcome(whole: Report, kept: Report, privacy: Privacy) -> Outcome:
    meta, operations = kept.result.meta, []
    for verdict in islice(kept.operations(*DIVERGENT), _MOST_ROWS):
        with kept.result.reading():
            details = [] if privacy.no_data else [measures(output) for output in outputs_of(verdict)[:3]]
        row = Row(
            label(verdict), verdict.verdict, readable_name(kept.trace, verdict), verdict.reason, "", details
        )
        operations.append(_located(row, kept.trace, verdict.call))
    calls = map(privacy.divergence, islice(whole.divergent_calls(), _MOST_ROWS))
    unjudged = [
        each for each in (*whole.unjudged(), *whole.unsupported_calls) if each.verdict == "untranslated"
    ]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in whole.verdicts.items() if count)
    return Outcome(
        kept.backend,
        str(meta["device"].get("name") if isinstance(meta.get("device"), dict) else None),
        bool(meta.get("patch")),
        "Against another recording on" if meta.get("recording") else "Replayed on",
        f"{counts or 'Nothing was judged'}; {whole.call_divergences} calls diverged.",
        list(map(privacy.text, whole.remarks)),
        [
            operations,
            [Row(str(call.id), "diverged", call.name, call.reason) for call in calls],
            [
                Row(f"{f.first_call} ({f.count} times)", f.verdict, f.name, privacy.text(f.reason))
                for f in unjudged[:_MOST_ROWS]
            ],
        ],
    )


def _commands(name: str, results: Sequence[Replayed], privacy: Privacy) -> Iterator[list[str]]:
    yield ["zluda-trace", "diff" if results else "info", name]
    yield ["zluda-trace", "view", name]
    if privacy.no_data:
        return
    replays = [(each.options, each.patch_file) for each in results if each.options]
    for options, patch_file in replays or [(Options(), "")]:
        if patch_file:
            yield [
                "unzip",
                re.sub(r"[\[*?]", r"[\g<0>]", name),
                patch_file,
            ]  # It takes the name for a pattern.
        yield ["zluda-trace", "replay", name, *replay_arguments(options, patch_file)]
        alone = ["--ignore-result"] * (len(results) > 1)
        yield ["zluda-trace", "explain", name, *alone, *launch_arguments(options, patch_file)]


def _facts(machine: object) -> Iterator[tuple[str, str]]:
    for key, value in machine.items() if isinstance(machine, dict) else ():
        if key in ("gpus", "driver", "toolkit", "os") and value:
            items = value if isinstance(value, list) else [value]
            yield (
                key,
                "; ".join(str(i.get("name", i) if isinstance(i, dict) else i) for i in items),
            )
