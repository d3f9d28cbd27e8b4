"""A bundle's summary, as Markdown to paste into an issue."""

import re
from collections.abc import Iterator, Sequence

from zluda_trace.common.text import one_line
from zluda_trace.replay.share.findings import Findings, Outcome, Row

_MOST_ROWS = 8
_MOST_CHARACTERS = 200
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|@#$]")


def summary(found: Findings) -> str:
    lines = [f"## CUDA trace of {_code(found.program)}", ""]
    lines += [f"- {key}: {_code(value)}" for key, value in found.facts]
    if found.failures:
        lines += ["", "### Calls that failed in the recording", "", *_table(found.failures[:_MOST_ROWS])]
    for each in found.outcomes:
        lines += ["", *_outcome(each)]
    lines += [
        "",
        f"### What {_code(found.name)} holds",
        "",
        *(f"- {_prose(line)}" for line in found.contents),
    ]
    return "\n".join([*lines, "", "### Reproducing it", "", "```", *found.commands, "```", ""])


def _outcome(found: Outcome) -> Iterator[str]:
    yield f"### {found.how} {_code(found.backend)}, {_code(found.device)}" + ", with a patch" * found.patched
    yield from ("", found.counts, "")
    for remark in found.remarks:
        yield from (_prose(remark), "")
    yield from _table([row for rows in found.rows for row in rows[:_MOST_ROWS]])


def _table(rows: Sequence[Row]) -> Iterator[str]:
    if rows:
        yield from ("| Call | Verdict | Name | What happened |", "|---|---|---|---|")
    for row in rows:
        caller = f", called from {_cell(row.caller)}" if row.caller else ""
        yield f"| {row.call} | {row.verdict} | {_cell(row.name)}{caller} | {_cell(row.reason)} |"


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
