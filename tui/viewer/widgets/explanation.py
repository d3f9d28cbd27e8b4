"""What `explain` found, as a few lines above the PTX."""

from collections.abc import Iterator
from typing import Any

from textual.content import Content

from zluda_trace.tui.viewer.theme import BAD, DIM, GOOD, POINTER, WARNING, joined, plain, styled
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraph

_LABEL = 11


def explanation_text(found: dict[str, Any]) -> Iterator[Paragraph]:
    """`found` is what `explain --json` prints."""
    if found["line"] is None:
        yield styled("No instruction is named: ", f"bold {WARNING}"), plain(f"{found['reason']}.")
        for each in found.get("candidates", ()):
            fault = f"  if {each['fault']}" if each["fault"] else ""
            yield styled(f"line {each['line']}".ljust(_LABEL), DIM), plain(each["instruction"] + fault)
    else:
        yield (
            styled(f"▶ line {found['line']}".ljust(_LABEL - 1) + " ", f"bold {BAD}"),
            plain(f"{found['reason']}."),
        )
        yield from ((styled(label.ljust(_LABEL), DIM), text) for label, text in _facts(found) if text)
    yield from ((styled("note".ljust(_LABEL), DIM), plain(note)) for note in found["notes"])


def _facts(found: dict[str, Any]) -> Iterator[tuple[str, Content]]:
    where = [f"{name} {tuple(found[name])}" for name in ("block", "thread") if found[name]]
    where += ["{file}:{line}".format_map(found["source"])] if found["source"] else []
    yield "where", joined(*where, between=", ")
    yield "operands", _values([(operand["name"], operand["value"], "") for operand in found["operands"]])
    for side, machine, style in (("reference", found["reference"], GOOD), ("suspect", found["backend"], BAD)):
        values = [(r["name"], r[side], style * (r["reference"] != r["suspect"])) for r in found["results"]]
        patched = ", patched" if side == "suspect" and found["patch_line"] else ""
        yield side, joined(_values(values), styled(f"  on {machine}{patched}", DIM)) if values else Content()


def _values(values: list[tuple[str, str, str]]) -> Content:
    pairs = [joined(styled(name, POINTER), " = ", styled(value, style)) for name, value, style in values]
    return joined(*pairs, between=", ")
