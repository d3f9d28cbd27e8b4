"""A bundle's findings as one HTML page, which runs no script and loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from zluda_trace.common.text import one_line
from zluda_trace.replay.share.findings import Findings, Row

_MOST_CHARACTERS = 1000


def page(found: Findings) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.substitute(program=_text(found.program), body="\n".join(_body(found)))


def _body(found: Findings) -> Iterator[str]:
    yield _list(f"{key}: {value}" for key, value in found.facts)
    if found.failures:
        yield from ("<h2>Calls that failed in the recording</h2>", *_table(found.failures))
    for each in found.outcomes:
        yield _element("h2", f"{each.how} {each.backend}, {each.device}" + ", with a patch" * each.patched)
        yield from (_element("p", sentence) for sentence in (each.counts, *each.remarks))
        yield from _table([row for rows in each.rows for row in rows])
    yield from (_element("h2", f"What {found.name} holds"), _list(found.contents))
    yield from ("<h2>Reproducing it</h2>", _lines(found.commands))


def _table(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        return
    yield "<table><tr><th>Call</th><th>Verdict</th><th>Name</th><th>What happened</th></tr>"
    for row in rows:
        said = "".join(_element("p", line) for line in (row.reason, *row.details) if line)
        if row.stack:
            said += (
                f"<details>{_element('summary', f'called from {row.caller}')}{_lines(row.stack)}</details>"
            )
        cells = _text(row.call), _element("strong", row.verdict), _element("code", row.name), said
        yield "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
    yield "</table>"


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(_element("li", item) for item in items) + "</ul>"


def _lines(lines: Iterable[str]) -> str:
    return "<pre>" + "\n".join(map(_text, lines)) + "</pre>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{_text(text)}</{tag}>"


def _text(text: str) -> str:
    return escape(one_line(text[:_MOST_CHARACTERS]) + "…" * (len(text) > _MOST_CHARACTERS))
