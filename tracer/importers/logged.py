"""The text in which ZLUDA's logs give arguments, such as `dptr: 0x7f00, config: { gridDimX: 1, ... }`."""

import re

from zluda_trace.tracer.format.arguments import Arguments

SOURCE = "zluda-log"
"""The `source` of a trace that was made from a log."""
LOGGED = "(logged)"
"""The slot that keeps a converted call's arguments as the log gave them."""
_TOKEN = re.compile(r'"[^"]*"|[][{}(),]')


def split_items(text: str) -> list[str]:
    """The pieces between the commas that are outside brackets and strings."""
    items, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if token[0] == "," and depth == 0:
            items.append(text[start : token.start()])
            start = token.end()
    return [stripped for item in [*items, text[start:]] if (stripped := item.strip())]


def split_fields(text: str) -> list[tuple[str, str]]:
    """Names and values. A value with no name is given its position."""
    fields = []
    for position, item in enumerate(split_items(text)):
        name, colon, value = item.partition(":")
        fields.append((name, value.strip()) if colon and name.isidentifier() else (str(position), item))
    return fields


def struct_fields(text: str) -> list[tuple[str, str]]:
    """Those between the outermost braces."""
    return split_fields(text.partition("{")[2].rpartition("}")[0])


def logged_arguments(arguments: Arguments) -> list[tuple[str, str]] | None:
    """None if the call did not come from a log."""
    text = arguments.inputs.get(LOGGED)
    return None if text is None else split_fields(text.decode(errors="replace"))
