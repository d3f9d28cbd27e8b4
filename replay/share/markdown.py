"""A bundle's summary, as Markdown to paste into an issue."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from zluda_trace.common.text import one_line, shell_command
from zluda_trace.replay.compare.report import Report, readable_name
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.stored_options import launch_arguments, replay_arguments
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.steps import label
from zluda_trace.tracer.format.reader import Trace

_MOST_ROWS = 8
_MOST_CHARACTERS = 200
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|@#$]")


class Replayed(NamedTuple):
    whole: Report
    """On the whole recording."""
    kept: Report
    """On the copy that the bundle holds."""
    options: Options | None
    patch_file: str


def summary(
    trace: Trace, results: Sequence[Replayed], contents: list[str], name: str, privacy: Privacy
) -> str:
    """`trace` is the copy that the bundle holds."""
    command = trace.meta.get("command")
    program = shell_command(command) if isinstance(command, list) else "a program"
    lines = [f"## CUDA trace of {_code(program)}", ""]
    lines += [f"- {key}: {_code(value)}" for key, value in _facts(trace.meta.get("machine"))]
    for each in results:
        lines += ["", *_result(each.whole, each.kept, privacy)]
    lines += ["", f"### What {_code(name)} holds", "", *(f"- {_prose(line)}" for line in contents)]
    commands = map(shell_command, _commands("./" * name.startswith("-") + name, results, privacy))
    return "\n".join([*lines, "", "### Reproducing it", "", "```", *dict.fromkeys(commands), "```", ""])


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


def _result(whole: Report, kept: Report, privacy: Privacy) -> Iterator[str]:
    meta = kept.result.meta
    device = meta["device"].get("name") if isinstance(meta.get("device"), dict) else None
    counts = ", ".join(f"{count} {verdict}" for verdict, count in whole.verdicts.items() if count)
    yield f"### Replayed on {_code(kept.backend)}, {_code(device)}" + ", with a patch" * bool(
        meta.get("patch")
    )
    yield from ("", f"{counts or 'Nothing was judged'}; {whole.call_divergences} calls diverged.", "")
    for remark in whole.remarks:
        yield from (_prose(privacy.text(remark)), "")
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
            f"| {call} | {verdict} | {_cell(name)} | {_cell(reason)} |"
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
    """Text from a trace, as code that cannot break out of its span."""
    text = one_line(value)
    text = text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"


def _cell(value: object) -> str:
    """A bar ends a table's cell even in code, and not all renderers let a backslash stop it."""
    return _code(str(value).replace("|", "¦"))


def _prose(sentence: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(sentence))
